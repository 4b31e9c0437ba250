import assert from 'node:assert/strict'
import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import { after, test } from 'node:test'
import { BuildError, Sandbox, Template, waitForURL } from 'e2b'

// Without these the client would go to a public service.
for (const name of ['E2B_API_URL', 'E2B_SANDBOX_URL']) assert.match(process.env[name], /^http:\/\/127\.0\.0\.1:/)

// It only tells a hang from a slow machine.
const slow = { requestTimeoutMs: 900_000 }
const run = async (sandbox, command) => (await sandbox.commands.run(command, { timeoutMs: 900_000 })).stdout

const context = fs.mkdtempSync(path.join(os.tmpdir(), 'context-'))
after(() => fs.rmSync(context, { recursive: true }))
fs.mkdirSync(path.join(context, 'site/deep'), { recursive: true })
fs.writeFileSync(path.join(context, 'site/deep/page'), 'copied\n')
fs.symlinkSync('deep/page', path.join(context, 'site/link'))

const site = () => Template({ fileContextPath: context })
  .fromBaseImage()
  .setWorkdir('/srv/app')
  .setEnvs({ GREETING: 'hello', PATH: '/opt/tools:$PATH' })
  .copy('site', 'www')
  .runCmd('echo "$GREETING from $(whoami) in $PWD" | tee www/built')

async function build(template, name, options) {
  const lines = []
  const info = await Template.build(template, name, { ...slow, ...options, onBuildLogs: (entry) => lines.push(entry.message) })
  return { ...info, lines }
}

test('a build with files and a server', async () => {
  const template = site().setStartCmd('cd www && exec python3 -m http.server 8000', waitForURL('http://127.0.0.1:8000/built'))
  const built = await build(template, 'site', { cpuCount: 2, memoryMB: 512, tags: ['default', 'v1'] })
  assert(built.lines.includes('hello from user in /srv/app'), built.lines.join('\n'))
  const sandbox = await Sandbox.create('site:v1', slow)
  try {
    const info = await sandbox.getInfo()
    assert.deepEqual([info.templateId, info.cpuCount, info.memoryMB], ['site', 2, 512])
    assert.equal(await run(sandbox, 'curl -s 127.0.0.1:8000/link'), 'copied\n')
    assert.equal(await run(sandbox, 'echo $GREETING $PWD $HOME $(nproc) $(stat -c %U . www/deep/page)'), 'hello /srv/app /home/user 2 user user\n')
    assert.match(await run(sandbox, 'echo $PATH'), /\/opt\/tools:.*\/usr\/bin/)
  } finally {
    await sandbox.kill()
  }
})

test('a failed build reuses the steps of an earlier one, and leaves that in place', async () => {
  const lines = []
  const options = { ...slow, cpuCount: 2, memoryMB: 512, onBuildLogs: (entry) => lines.push(entry.message) }
  const failing = Template.build(site().runCmd('cat www/built; exit 3'), 'site', options)
  await assert.rejects(failing, (error) => error instanceof BuildError && /exited with 3.*hello from user/.test(error.message))
  assert.equal(lines.filter((line) => line.startsWith('CACHED')).length, 4, lines.join('\n'))
  assert(await Template.exists('site'))
})

test('tags', async () => {
  const { buildId } = await Template.assignTags('site:v1', 'stable')
  await Template.removeTags('site', 'v1')
  assert.deepEqual((await Template.getTags('site')).map((tag) => [tag.tag, tag.buildId]), [['default', buildId], ['stable', buildId]])
  assert(!(await Template.exists('site:v1')))
})

test('what the template does not allow', async () => {
  await assert.rejects(build(Template().fromPythonImage(), 'refused'), /does not allow the image "python:3"/)
  await assert.rejects(build(Template().fromBaseImage(), 'refused', { memoryMB: 8192 }), /spec.allowed.memory/)
  assert(!(await Template.exists('refused')))
})
