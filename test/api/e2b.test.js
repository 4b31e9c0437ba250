import assert from 'node:assert/strict'
import http from 'node:http'
import { after, before, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { CommandExitError, Sandbox, Secret, Volume } from 'e2b'

// Without these the client would go to a public service.
for (const name of ['E2B_API_URL', 'E2B_SANDBOX_URL']) assert.match(process.env[name], /^http:\/\/127\.0\.0\.1:/)

// It only tells a hang from a slow machine.
const patience = 900_000
const slow = { requestTimeoutMs: patience }
const create = (options, template = 'small') => Sandbox.create(template, { ...slow, ...options })
const run = async (sandbox, command, options) => (await sandbox.commands.run(command, { timeoutMs: patience, ...options })).stdout
const reaches = async (sandbox, port) => (await run(sandbox, `wget -qO- http://10.0.2.15:${port}/zen 2>&1 || true`)).search(/standing in|404/) >= 0

async function eventually(condition) {
  for (const deadline = Date.now() + patience; !(await condition()); await sleep(1000)) assert(Date.now() < deadline, `gave up on ${condition}`)
}

function visit(sandbox, port, path, token = sandbox.trafficAccessToken) {
  const headers = { host: sandbox.getHost(port), 'e2b-traffic-access-token': token }
  return new Promise((resolve, reject) => {
    http.get(process.env.E2B_SANDBOX_URL + path, { headers }, async (response) => {
      resolve(`${response.statusCode} ${Buffer.concat(await response.toArray())}`)
    }).on('error', reject)
  })
}

let sandbox
// Some of E2B's clients ask for public ports by themselves. The ports stay private.
const first = { envs: { OWN: 'sandbox' }, metadata: { 'a b': 'c&d%' }, network: { allowPublicTraffic: true }, idempotencyKey: 'first' }
before(async () => { sandbox = await create(first) })
after(() => sandbox.kill())

test('a create that is sent again', async () => {
  assert.equal((await create(first)).sandboxId, sandbox.sandboxId)
  await assert.rejects(create({ ...first, envs: {} }), /different request/)
})

test('info, lists, metrics and timeouts', async () => {
  await sandbox.setTimeout(7200_000)
  const info = await sandbox.getInfo()
  assert.deepEqual([info.templateId, info.state, info.memoryMB, info.metadata], ['small', 'running', 256, { 'a b': 'c&d%' }])
  assert(info.endAt - Date.now() > 3700_000)
  const ids = async (query) => (await Sandbox.list({ query }).nextItems()).map((s) => s.sandboxId)
  assert.deepEqual(await ids({ metadata: { 'a b': 'c&d%' }, state: ['running', 'paused'] }), [sandbox.sandboxId])
  assert.deepEqual(await ids({ state: ['paused'] }), [])
  const [metric] = await sandbox.getMetrics()
  assert(metric.memUsed > 0 && metric.memTotal === 256 << 20 && metric.diskUsed < metric.diskTotal)
  assert.equal(await sandbox.isRunning(), true)
})

test('commands', async () => {
  const heard = []
  assert.equal(await run(sandbox, 'echo $FROM $OWN $X $PWD; echo warning >&2', { envs: { X: 'é' }, cwd: '/tmp', onStderr: (text) => heard.push(text) }),
    'template sandbox é /tmp\n')
  assert.deepEqual(heard, ['warning\n'])
  await assert.rejects(run(sandbox, 'exit 3'), (error) => error instanceof CommandExitError && error.exitCode === 3)
  await assert.rejects(run(sandbox, 'true', { user: 'absent' }), /no user "absent"/)

  const cat = await sandbox.commands.run('cat', { background: true, stdin: true, timeoutMs: 0 })
  assert.deepEqual((await sandbox.commands.list()).map((c) => c.pid), [cat.pid])
  await cat.sendStdin('ping')
  await cat.closeStdin()
  assert.equal((await cat.wait()).stdout, 'ping')
  assert.equal(await sandbox.commands.kill(cat.pid), false)
})

test('a terminal', async () => {
  let screen = ''
  const shell = await sandbox.pty.create({ cols: 80, rows: 24, timeoutMs: 0, onData: (data) => { screen += Buffer.from(data) } })
  await sandbox.pty.resize(shell.pid, { cols: 100, rows: 30 })
  await sandbox.pty.sendInput(shell.pid, Buffer.from('stty size; exit 0\n'))
  await shell.wait()
  assert.match(screen, /30 100/)
})

test('files', async () => {
  const { files } = sandbox
  assert.deepEqual([await files.makeDir('dir'), await files.makeDir('dir')], [true, false])
  const changes = []
  const watch = await files.watchDir('dir', (change) => changes.push(`${change.type} ${change.name}`), { recursive: true, timeoutMs: 0 })
  await files.write([{ path: 'dir/a', data: 'one' }, { path: '/home/sandbox/dir/deep/b', data: '' }])
  const bytes = Uint8Array.from({ length: 300_000 }, (_, i) => i * 7)
  await files.write('dir/c', bytes.buffer, { gzip: true, metadata: { kind: 'bytes' } })
  assert.deepEqual([await files.read('dir/a'), await files.read('dir/deep/b'), await files.read('dir/c', { format: 'bytes' })], ['one', '', bytes])
  assert.deepEqual((await files.getInfo('dir/c')).metadata, { kind: 'bytes' })
  await files.rename('dir/a', 'dir/d')
  await files.remove('dir/c')
  assert.deepEqual((await files.list('dir', { depth: 2 })).map((e) => `${e.type} ${e.name}`), ['file d', 'dir deep', 'file b'])
  await eventually(() => ['create a', 'write a', 'rename a', 'remove c'].every((change) => changes.includes(change)))
  await watch.stop()
  assert.equal(await files.exists('dir/a'), false)
  await assert.rejects(files.read('dir/a'), { name: 'FileNotFoundError' })
  await assert.rejects(files.write('/etc/x', '', { user: '1234' }), /permission denied/)

  await fetch(await sandbox.uploadUrl('signed'), { method: 'POST', body: 'by URL' })
  const url = await sandbox.downloadUrl('signed', { useSignatureExpiration: 3600 })
  assert.equal(await (await fetch(url)).text(), 'by URL')
  assert.equal((await fetch(url.replace('path=signed', 'path=hello'))).status, 401)
})

test('ports', async () => {
  assert.match(await visit(sandbox, 8000, '/'), /^502/)
  await run(sandbox, 'echo served >page; httpd -p 8000')
  assert.equal(await visit(sandbox, 8000, '/page'), '200 served\n')
  assert.match(await visit(sandbox, 8000, '/page', ''), /^403/)
})

test('network rules, and forks that keep them', async () => {
  const ports = async (s) => [await reaches(s, 8801), await reaches(s, 8802)]
  assert.deepEqual(await ports(sandbox), [true, false])
  await sandbox.updateNetwork({ allowInternetAccess: false })
  assert.deepEqual(await ports(sandbox), [false, false])
  await assert.rejects(sandbox.updateNetwork({ allowOut: ['example.test'] }), /403.*no capability of the template/)
  await sandbox.updateNetwork({ denyOut: ['0.0.0.0/0'], allowOut: ['10.0.2.15'] })
  for (const child of await sandbox.fork({ count: 2 })) {
    assert.deepEqual(await ports(child), [true, true])
    assert.equal(await visit(child, 8000, '/page'), '200 served\n')
    assert.deepEqual([await child.kill(), await child.kill(), await child.isRunning()], [true, false, false])
  }
})

test('pause and connect, with a command in the background', async () => {
  const command = await sandbox.commands.run('echo before; sleep inf', { background: true })
  await command.disconnect()
  assert.deepEqual([await sandbox.pause(), await sandbox.pause(), await sandbox.isRunning()], [true, false, false])
  const resumed = await Sandbox.connect(sandbox.sandboxId, slow)
  const again = await resumed.commands.connect(command.pid, { timeoutMs: 0 })
  assert.equal(await again.kill(), true)
  await assert.rejects(again.wait(), (error) => error.stdout === 'before\n' && error.exitCode === 137)
})

test('snapshots, and an idle sandbox that sleeps and wakes', async () => {
  await assert.rejects(sandbox.createSnapshot({ mode: 'filesystem' }), /501.*"memory": false is not supported/)
  const snapshot = await sandbox.createSnapshot({ name: 'warm:default', mode: 'full', ...slow })
  assert.deepEqual(await sandbox.listSnapshots({ name: 'warm' }).nextItems(), [snapshot])
  const idle = await create({ allowInternetAccess: false, lifecycle: { onTimeout: 'pause', autoResume: true } }, snapshot.snapshotId)
  assert.deepEqual([await Sandbox.deleteSnapshot('warm', slow), await Sandbox.deleteSnapshot('warm')], [true, false])
  assert.equal(await reaches(idle, 8801), false)
  assert.deepEqual((await idle.getInfo()).metadata, first.metadata)
  await idle.setTimeout(20_000)
  await eventually(async () => (await idle.getInfo()).state === 'paused')
  await idle.setTimeout(patience)
  assert.equal(await visit(idle, 8000, '/page'), '200 served\n')
  await idle.kill()
})

test('a timeout kills', async () => {
  await sandbox.setTimeout(1000)
  await eventually(async () => !(await sandbox.isRunning()))
  await assert.rejects(sandbox.getInfo(), { name: 'SandboxNotFoundError' })
})

test('what we lack is refused by name', async () => {
  for (const [name, options] of Object.entries({
    mcp: { mcp: {} },
    iam: { iam: { tokens: { a: { audience: 'a', tokenType: 'JWT-SVID' } } } },
    volumeMounts: { volumeMounts: { '/v': 'v' } },
    'without memory': { lifecycle: { onTimeout: { action: 'pause', keepMemory: false } } },
    denyOut: { network: { denyOut: ['192.0.2.1'] } },
    dnsServers: { network: { dnsServers: ['192.0.2.1'] } },
    rules: { network: { rules: { 'a.test': [{ transform: { headers: { a: 'b' } } }] } } },
    egressProxy: { network: { egressProxy: { address: 'proxy.test:1080' } } },
    maskRequestHost: { network: { maskRequestHost: 'a.test' } },
    httpsPorts: { network: { httpsPorts: [443] } },
  })) await assert.rejects(create(options), new RegExp(`501.*${name}.*not supported`))
  await assert.rejects(Volume.create('v'), /volume is not supported/)
  await assert.rejects(Secret.create('s', 'value'), /secret is not supported/)
})
