import assert from 'node:assert/strict'
import { test } from 'node:test'
import { Client } from '@modelcontextprotocol/sdk/client/index.js'
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js'

async function connect(key) {
  const client = new Client({ name: 'test', version: '1' })
  const requestInit = { headers: { Authorization: `Bearer ${key}` } }
  await client.connect(new StreamableHTTPClientTransport(new URL(`${process.env.EDERA_API_URL}/mcp`), { requestInit }))
  return client
}

test('a key is needed', () => assert.rejects(connect('wrong'), /missing or wrong/))

test('every tool', async (t) => {
  const client = await connect(process.env.EDERA_API_KEY)
  t.after(() => client.close())
  const unused = new Set((await client.listTools()).tools.map((tool) => tool.name))
  async function call(name, input) {
    unused.delete(name)
    const result = await client.callTool({ name, arguments: input }, undefined, { timeout: 900_000 })
    if (result.isError) throw new Error(result.content[0].text)
    return result.structuredContent
  }

  const { sandbox } = await call('create_sandbox', { template: 'small' })
  await call('write_file', { sandbox, path: 'a/text', content: 'é' })
  await call('write_file', { sandbox, path: 'bytes', content: '/wA=', base64: true })
  assert.deepEqual(await call('read_file', { sandbox, path: 'bytes' }), { content: '/wA=', base64: true })
  await assert.rejects(call('read_file', { sandbox, path: 'absent' }), /no such file/)
  assert.deepEqual(await call('run_command', { sandbox, command: 'cat a/text; exit 2' }), { exit_code: 2, stdout: 'é', stderr: '' })
  assert.equal((await call('run_command', { sandbox, command: 'sleep inf', timeout: 1 })).timed_out, true)
  const github = { sandbox, command: 'wget -qO- http://10.0.2.15:8802/zen' }
  assert.match((await call('run_command', { ...github, capabilities: ['talk-to-github'] })).stdout, /standing in/)
  assert.notEqual((await call('run_command', github)).exit_code, 0)

  const snapshot = await call('snapshot_sandbox', { sandbox, name: 'kept' })
  const [child] = (await call('fork_sandbox', { sandbox })).sandboxes
  assert.deepEqual(await call('read_file', { sandbox: child, path: 'a/text' }), { content: 'é' })
  await call('delete_sandbox', { sandbox: child })
  await call('write_file', { sandbox, path: 'a/text', content: 'a mistake' })
  await call('rollback_sandbox', { sandbox, snapshot: 'kept' })
  assert.deepEqual(await call('read_file', { sandbox, path: 'a/text' }), { content: 'é' })
  await call('suspend_sandbox', { sandbox })
  assert.deepEqual(await call('list_sandboxes', {}), { sandboxes: [{ sandbox, state: 'suspended', capabilities: ['package-index'] }], snapshots: [snapshot] })
  assert.equal((await call('resume_sandbox', { sandbox })).state, 'running')
  await call('delete_snapshot', { snapshot: 'kept' })
  await call('delete_sandbox', { sandbox })
  await assert.rejects(call('run_command', github), /was killed/)
  assert.deepEqual([...unused], [])
})
