import './settings.js'
import assert from 'node:assert/strict'
import { Workspace } from '@mastra/core/workspace'
import { E2BSandbox } from '@mastra/e2b'

// Without a template, Mastra builds one of its own, which installs packages from the internet.
const sandbox = new E2BSandbox({ template: 'base' })

// With a model: new Agent({ id: 'coder', name: 'coder', instructions, model, workspace })
const workspace = new Workspace({ sandbox })
await workspace.init()
try {
  await sandbox.writeFiles([{ path: 'answer.sh', content: 'echo $((6 * 7))' }])
  const { stdout } = await sandbox.executeCommand('sh', ['answer.sh'])
  assert.equal(stdout, '42\n')
  console.log('the sandbox says', stdout.trim())
} finally {
  await workspace.destroy()
}
