// The kernel for JavaScript. Its argument is the descriptor of its socket, on which each cell is a line of JSON.
'use strict'
const fs = require('node:fs')
const inspector = require('node:inspector')
const net = require('node:net')
const readline = require('node:readline')
const util = require('node:util')
const vm = require('node:vm')

const channel = new net.Socket({ fd: Number(process.argv.pop()) })
const session = new inspector.Session()
session.connect()
globalThis.require = require('node:module').createRequire(process.cwd() + '/')

// The server collects a cell's output when the cell ends, so none may wait in a buffer.
for (const stream of [process.stdout, process.stderr]) stream._handle.setBlocking(true)
// A callback that fails must not take the variables with it.
process.on('uncaughtException', (error) => console.error('Uncaught', error))

let interrupt = () => {}
process.on('SIGINT', () => interrupt())

// V8's generator cannot be seeded again, so a fork gets one that reads from Linux.
function replaceRandom() {
  const words = new Uint32Array(1 << 14)
  const source = fs.openSync('/dev/urandom')
  let next = words.length
  Math.random = () => {
    if (next === words.length) {
      fs.readSync(source, words)
      next = 0
    }
    return ((words[next++] >>> 11) * 2 ** 32 + words[next++]) / 2 ** 53
  }
}

// setEnv sets variables, or removes those whose value is null. It returns the changes that undo this.
function setEnv(changes) {
  const undo = {}
  for (const [name, value] of Object.entries(changes)) {
    undo[name] = process.env[name] ?? null
    if (value === null) delete process.env[name]
    else process.env[name] = value
  }
  return undo
}

// valueOf returns the value that one of the inspector's remote objects stands for.
function valueOf({ objectId, value, unserializableValue }) {
  const key = Symbol.for('edera.value')
  session.post('Runtime.evaluate', { expression: 'globalThis', objectGroup: 'cell' }, (_, { result }) => {
    session.post('Runtime.callFunctionOn', {
      objectId: result.objectId,
      functionDeclaration: "function (value) { this[Symbol.for('edera.value')] = value }",
      arguments: [{ objectId, value, unserializableValue }],
    })
  })
  const found = globalThis[key]
  delete globalThis[key]
  return found
}

// evaluate runs code as a browser's console does, where await works at the top and a name can be declared again.
function evaluate(code) {
  return new Promise((resolve, reject) => {
    interrupt = () => reject(new Error('the cell was interrupted'))
    const request = { expression: code + '\n//# sourceURL=cell', replMode: true, objectGroup: 'cell' }
    const done = (error, reply) => (error ? reject(error) : resolve(reply))
    const post = () => session.post('Runtime.evaluate', request, done)
    // This lets a signal stop code that never yields.
    vm.runInNewContext('post()', { post }, { breakOnSigint: true })
  })
}

function errorLine(error) {
  const isError = util.types.isNativeError(error)
  const value = isError ? String(error.message) : util.inspect(error)
  const [traceback] = util.inspect(error).split(/\n +at Session\.post /)
  return { type: 'error', name: isError ? String(error.name) : 'Uncaught', value, traceback }
}

function resultLine(value) {
  const line = { type: 'result', is_main_result: true, text: typeof value === 'string' ? value : util.inspect(value) }
  if (Array.isArray(value) || value?.constructor === Object) {
    try {
      line.json = JSON.parse(JSON.stringify(value))
    } catch {
      // It has a cycle or a BigInt, so the text must do.
    }
  }
  return line
}

// run returns the line that ends a cell, if there is one.
async function run({ code, env, env_changes, forked }) {
  if (forked) replaceRandom()
  setEnv(env_changes)
  const undo = setEnv(env)
  try {
    const { result, exceptionDetails } = await evaluate(code)
    const value = valueOf(result)
    if (exceptionDetails) return errorLine(value)
    return value === undefined ? null : resultLine(value)
  } catch (error) {
    return errorLine(error)
  } finally {
    setEnv(undo)
    session.post('Runtime.releaseObjectGroup', { objectGroup: 'cell' })
  }
}

channel.write('\n')
readline.createInterface({ input: channel }).on('line', async (cell) => {
  const line = await run(JSON.parse(cell))
  channel.write(line ? JSON.stringify(line) + '\n\n' : '\n')
})
