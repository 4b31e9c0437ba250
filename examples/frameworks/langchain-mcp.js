import { mcp } from './settings.js'
import { MCPAdapter } from '@langchain/mcp-adapters'
import { playModel } from './script.js'

const adapter = new MCPAdapter({ servers: { edera: mcp } })
try {
  // With a model: createAgent({ model, tools })
  const tools = await adapter.listTools()
  await playModel(async (name, input) => {
    const output = await tools.find((tool) => tool.name === `edera_${name}`).invoke(input)
    return JSON.parse(output)
  })
} finally {
  await adapter.close()
}
