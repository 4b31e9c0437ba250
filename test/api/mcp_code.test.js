import assert from 'node:assert/strict'
import { test } from 'node:test'
import { connect } from './mcp.js'

test('run_code', async (t) => {
  const { finish, call, close } = await connect()
  const hasty = await connect(undefined, '?wait=1')
  t.after(() => Promise.all([close(), hasty.close()]))
  const { sandbox } = await call('create_sandbox', { template: 'code-interpreter-v1', env: { GIVEN: 'é' } })
  const run = (code, more) => finish('run_code', { sandbox, code, ...more })
  const texts = ({ content }) => content.map(({ text }) => text)

  await t.test('text and variables', async () => {
    assert.deepEqual(texts(await run('import os, time\nx = 6\nprint(os.environ["GIVEN"])')), ['é\n'])
    assert.deepEqual(texts(await run('x * 7')), ['42'])
    await assert.rejects(call('run_code', { sandbox, code: '1', language: 'cobol' }), /refused.*cobol/)
  })

  await t.test('an error', async () => {
    const failure = await run('def fail():\n    return {}["k"]\nfail()')
    assert.equal(failure.isError, true)
    assert.equal(failure.structuredContent.error.name, 'KeyError')
    assert.match(texts(failure).at(-1), /return \{\}\["k"\]/)
  })

  await t.test('a table and a plot', async () => {
    const table = await run('import pandas\npandas.DataFrame({"a": [1, 2]})')
    assert.match(texts(table)[0], /a\n0 +1\n1 +2/)
    assert.deepEqual(table.structuredContent.results[0].table, { a: [1, 2] })
    const plot = await run('import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()')
    assert.deepEqual(plot.content.filter(({ type }) => type === 'image').map(({ mimeType }) => mimeType), ['image/png'])
  })

  await t.test('code that outlasts its call', async () => {
    const code = 'while not os.path.exists("/tmp/go"):\n    time.sleep(0.2)\nx + 1'
    const { handle } = (await hasty.once('run_code', { sandbox, code })).structuredContent
    await call('write_file', { sandbox, path: '/tmp/go', content: '' })
    assert.deepEqual(texts(await finish('wait', { handle })), ['7'])
  })

  await t.test('code that is interrupted', async () => {
    assert.equal((await run('time.sleep(3000)', { timeout: 10 })).structuredContent.timed_out, true)
    assert.deepEqual(texts(await run('x')), ['6'])
  })
})
