import './settings.js'
import assert from 'node:assert/strict'
import { file, Manifest } from '@openai/agents/sandbox'
import { E2BSandboxClient } from '@openai/agents-extensions/sandbox/e2b'

// With a model: run(new SandboxAgent({ name: 'coder', defaultManifest: manifest }), prompt, { sandbox: { client } })
const client = new E2BSandboxClient({ template: 'base' })
const manifest = new Manifest({ entries: { 'answer.sh': file({ content: 'echo $((6 * 7))' }) } })

const session = await client.create(manifest)
try {
  await session.execCommand({ cmd: 'sh answer.sh >answer.txt' })
  const answer = new TextDecoder().decode(await session.readFile({ path: 'answer.txt' }))
  assert.equal(answer, '42\n')
  console.log('the sandbox says', answer.trim())
} finally {
  await session.close()
}
