// These are the tool calls that a model would make, so that the MCP examples need none.

import assert from 'node:assert/strict'

// call takes a tool's name and its arguments, and returns the JSON of the tool's result.
export async function playModel(call) {
  async function finish(tool, input) {
    let result = await call(tool, input)
    while (result.pending) result = await call('wait', { handle: result.handle })
    return result
  }

  const sandbox = `example-${crypto.randomUUID()}`
  await finish('create_sandbox', { name: sandbox })
  try {
    await finish('write_file', { sandbox, path: 'answer.sh', content: 'echo $((6 * 7))' })
    const { stdout } = await finish('run_command', { sandbox, command: 'sh answer.sh' })
    assert.equal(stdout, '42\n')
    console.log('the sandbox says', stdout.trim())
  } finally {
    await finish('delete_sandbox', { sandbox })
  }
}
