import assert from 'node:assert/strict'
import events from 'node:events'
import { get } from 'node:http'
import { text } from 'node:stream/consumers'
import { test } from 'node:test'
import { connect } from './mcp.js'

const PNG = 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=='

test('a key is needed', () => assert.rejects(connect('wrong'), /missing or wrong/))

test('every tool', async (t) => {
  const { once, finish, call, unused, close } = await connect()
  const hasty = await connect(undefined, '?wait=1')
  t.after(() => Promise.all([close(), hasty.close()]))

  const { templates } = await call('list_templates', {})
  const small = templates.find(({ template }) => template === 'small')
  assert.deepEqual(small.capabilities, { default: ['package-index'], allowed: ['talk-to-github'] })
  const { sandbox } = await hasty.call('create_sandbox', { template: 'small', name: 'mine', memory: '128Mi' })
  const run = (command, more) => call('run_command', { sandbox: 'mine', command, ...more })

  // This command lasts until the test lets it end, which is after the client's timeout.
  const progress = []
  const slowInput = { sandbox, command: 'sleep 70; until [ -e /tmp/go ]; do sleep 1; done; echo done', timeout: 3600 }
  const slow = once('run_command', slowInput, { onprogress: (p) => progress.push(p) })

  await t.test('files', async () => {
    await call('write_file', { sandbox, path: 'a/text', content: 'é' })
    await call('write_file', { sandbox, path: 'bytes', content: '/wA=', base64: true })
    assert.deepEqual(await call('read_file', { sandbox, path: 'bytes' }), { content: '/wA=', base64: true })
    await assert.rejects(call('read_file', { sandbox, path: 'absent' }), /no such file/)
    const large = await call('write_file', { sandbox, path: '/tmp/large', content: '\n'.repeat(1 << 20) })
    assert.equal(large.size, 1 << 20)
    await call('write_file', { sandbox, path: 'dot.png', content: PNG, base64: true })
    const { content } = await finish('read_file', { sandbox, path: 'dot.png' })
    assert.deepEqual(content, [{ type: 'image', mimeType: 'image/png', data: PNG }])
  })

  await t.test('commands and their logs', async () => {
    assert.deepEqual(await run('cat a/text; exit 2'), { exit_code: 2, stdout: 'é', stderr: '' })
    const { logs } = await call('logs', { sandbox, limit: 2 })
    assert.deepEqual(logs.map(({ source }) => source), ['stdout', 'exit'])
    assert.equal(logs[0].message, 'é')
    assert.equal((await run('sleep inf', { timeout: 1 })).timed_out, true)
    assert.equal((await run('dd if=/dev/zero of=/dev/null bs=400M count=1')).oom_killed, true)
    await assert.rejects(call('run_code', { sandbox, code: '1' }), /code-interpreter-v1/)
  })

  await t.test('commands that are cancelled or killed', async () => {
    const controller = new AbortController()
    const command = 'sleep inf & echo $! >/tmp/pid; wait'
    const cancelled = once('run_command', { sandbox, command }, { signal: controller.signal })
    const started = await run('until [ -s /tmp/pid ]; do sleep 1; done; kill -0 $(cat /tmp/pid)', { timeout: 100 })
    assert.equal(started.exit_code, 0)
    controller.abort()
    await assert.rejects(cancelled)
    assert.equal((await run('while kill -0 $(cat /tmp/pid); do sleep 1; done', { timeout: 100 })).exit_code, 0)

    const { handle } = (await hasty.once('run_command', { sandbox, command: 'sleep inf' })).structuredContent
    assert.equal((await call('kill_command', { handle })).exit_code, 137)
  })

  await t.test('the network', async () => {
    const github = 'wget -qO- http://10.0.2.15:8802/zen'
    assert.match((await run(github, { capabilities: ['talk-to-github'] })).stdout, /standing in/)
    assert.notEqual((await run(github)).exit_code, 0)
    const { denials } = await call('denials', { sandbox })
    assert.ok(denials.some(({ target }) => target.includes('8802')), JSON.stringify(denials))

    await run('httpd -p 8000 -h a')
    const { url, headers } = await call('port_url', { sandbox, port: 8000 })
    assert.equal(await (await fetch(`${url}/text`, { headers })).text(), 'é')
    // Only browsers resolve the names under localhost.
    const preview = new URL((await call('preview_url', { sandbox, port: 8000, ttl: 600 })).url)
    const [response] = await events.once(get(`${url}/text${preview.search}`, { headers: { Host: preview.host } }), 'response')
    assert.equal(await text(response), 'é')
  })

  await t.test('a command that outlasts the client', async () => {
    const { handle } = (await slow).structuredContent
    assert.ok(progress.length > 0)
    await run('touch /tmp/go')
    assert.deepEqual(await call('wait', { handle }), { exit_code: 0, stdout: 'done\n', stderr: '' })
  })

  await t.test('snapshots, forks and rollbacks', async () => {
    const snapshot = await hasty.call('snapshot_sandbox', { sandbox, name: 'kept' })
    const [child] = (await hasty.call('fork_sandbox', { sandbox, child_env: [{ OWN: 'first' }] })).sandboxes
    assert.equal((await call('run_command', { sandbox: child, command: 'cat a/text; echo $OWN' })).stdout, 'éfirst\n')
    await call('delete_sandbox', { sandbox: child })
    const { path } = await call('write_file', { sandbox, path: 'a/text', content: 'a mistake' })
    const mistake = { path, kind: 'modified', type: 'file' }
    assert.deepEqual(await call('changes', { sandbox, since: 'kept' }), { changes: [mistake] })
    await run('cd a; touch $(seq 1000)')
    const { changes, omitted } = await call('changes', { sandbox, since: 'kept', path: 'a' })
    assert.ok(omitted > 0 && changes.length + omitted === 1001, `${changes.length} and ${omitted}`)
    await call('rollback_sandbox', { sandbox, snapshot: 'kept' })
    assert.deepEqual(await call('read_file', { sandbox, path: 'a/text' }), { content: 'é' })
    await call('suspend_sandbox', { sandbox })
    const listed = { sandbox, name: 'mine', state: 'suspended', capabilities: ['package-index'] }
    assert.deepEqual(await call('list_sandboxes', {}), { sandboxes: [listed], snapshots: [snapshot] })
    assert.equal((await hasty.call('resume_sandbox', { sandbox })).state, 'running')
  })

  await call('delete_snapshot', { snapshot: 'kept' })
  await call('delete_sandbox', { sandbox })
  await assert.rejects(call('run_command', { sandbox, command: 'true' }), /was killed/)
  assert.deepEqual([...unused].filter((name) => hasty.unused.has(name)), [])
})
