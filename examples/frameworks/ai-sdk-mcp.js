import { mcp } from './settings.js'
import { createMCPClient } from '@ai-sdk/mcp'
import { playModel } from './script.js'

const client = await createMCPClient({ transport: { type: 'http', ...mcp } })
try {
  // With a model: generateText({ model, tools, prompt })
  const tools = await client.tools()
  await playModel(async (name, input) => {
    const output = await tools[name].execute(input, { toolCallId: name, messages: [] })
    return JSON.parse(output.content[0].text)
  })
} finally {
  await client.close()
}
