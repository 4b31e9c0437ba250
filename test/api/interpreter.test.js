import assert from 'node:assert/strict'
import { after, before, test } from 'node:test'
import { Sandbox, TimeoutError } from '@e2b/code-interpreter'

// Without these the client would go to a public service.
for (const name of ['E2B_API_URL', 'E2B_SANDBOX_URL']) assert.match(process.env[name], /^http:\/\/127\.0\.0\.1:/)

// It only tells a hang from a slow machine.
const patience = 900_000
const slow = { requestTimeoutMs: patience, timeoutMs: patience }
const attempt = (sandbox, code, options) => sandbox.runCode(code, { ...slow, ...options })

async function run(sandbox, code, options) {
  const execution = await attempt(sandbox, code, options)
  assert.equal(execution.error, undefined)
  return execution
}

const value = async (sandbox, code, options) => (await run(sandbox, code, options)).text
const printed = async (sandbox, code, options) => (await run(sandbox, code, options)).logs.stdout.join('')

let sandbox
before(async () => { sandbox = await Sandbox.create({ ...slow, envs: { OWN: 'sandbox' } }) })
after(() => sandbox.kill())

test('it starts warm', async () => {
  const execution = await run(sandbox, "import sys; print('hello'); 'pandas' in sys.modules")
  assert.deepEqual([execution.logs.stdout, execution.text, execution.executionCount], [['hello\n'], 'True', 1])
})

test('a plot, a table and an error', async () => {
  const plot = await run(sandbox, 'import matplotlib.pyplot as plt\nplt.plot([1, 3, 2])\nplt.show()')
  assert.equal(Buffer.from(plot.results[0].png, 'base64').subarray(1, 4).toString(), 'PNG')
  assert.deepEqual(plot.logs.stderr, [])

  await sandbox.files.write('numbers.csv', 'n\n1\n2\n')
  const [table] = (await run(sandbox, "import pandas as pd\npd.read_csv('numbers.csv')")).results
  assert.deepEqual(table.data, { n: [1, 2] })
  assert.match(table.html, /<table/)

  const { error } = await attempt(sandbox, '1 / 0')
  assert.equal(error.name, 'ZeroDivisionError')
  assert.match(error.traceback, /1 \/ 0/)
})

test('variables of the environment', async () => {
  const code = "import os; os.environ['OWN']"
  assert.equal(await value(sandbox, code, { envs: { OWN: 'cell' } }), 'cell')
  assert.equal(await value(sandbox, code), 'sandbox')
  const echoed = await printed(sandbox, 'echo $OWN $E2B_SANDBOX_ID', { language: 'bash' })
  assert.equal(echoed, `sandbox ${sandbox.sandboxId}\n`)
})

test('contexts and languages', async () => {
  const context = await sandbox.createCodeContext({ ...slow, language: 'javascript', cwd: '/tmp' })
  assert.equal(await value(sandbox, 'process.cwd()', { context }), '/tmp')
  assert((await sandbox.listCodeContexts()).some(({ id }) => id === context.id))
  await sandbox.removeCodeContext(context)
  await assert.rejects(attempt(sandbox, '1', { context }), /no context/)
  await assert.rejects(attempt(sandbox, '1', { language: 'r' }), /'r' is not supported/)
})

test('a timeout interrupts the cell', async () => {
  await run(sandbox, 'kept = 41')
  await assert.rejects(attempt(sandbox, 'import time; time.sleep(9999)', { timeoutMs: 3000 }), TimeoutError)
  assert.equal(await value(sandbox, 'kept'), '41')
})

test('variables last through a pause', async () => {
  await run(sandbox, 'kept = 42')
  await sandbox.pause(slow)
  await sandbox.connect(slow)
  assert.equal(await value(sandbox, 'kept'), '42')
})

test('forks have the variables, and random numbers of their own unless they were seeded', async () => {
  const draw = '[kept, random.random(), numpy.random.random(), os.environ["E2B_SANDBOX_ID"]]'
  await run(sandbox, 'import os, random, numpy; kept = 43; numpy.random.seed(1)')
  const children = await sandbox.fork({ ...slow, count: 2 })
  const family = [sandbox, ...children]
  const drawn = []
  for (const each of family) drawn.push((await run(each, draw)).results[0].json)
  await Promise.all(children.map((child) => child.kill()))

  const column = (i) => drawn.map((row) => row[i])
  assert.deepEqual(column(0), [43, 43, 43])
  assert.equal(new Set(column(1)).size, 3)
  assert.equal(new Set(column(2)).size, 1)
  assert.deepEqual(column(3), family.map((each) => each.sandboxId))
})

test('a kernel that runs out of memory says so, and is replaced', async () => {
  const { error, logs } = await attempt(sandbox, "print('filling')\nhog = []\nwhile True: hog.append(b'x' * (1 << 24))")
  assert.equal(error.name, 'OutOfMemory')
  assert.deepEqual(logs.stdout, ['filling\n'])
  assert.equal(await value(sandbox, "'hog' in dir()"), 'False')
})
