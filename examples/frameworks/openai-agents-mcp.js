import { mcp } from './settings.js'
import { getAllMcpTools, MCPServerStreamableHttp, RunContext } from '@openai/agents'
import { playModel } from './script.js'

const server = new MCPServerStreamableHttp({ name: 'edera', url: mcp.url, requestInit: { headers: mcp.headers } })
await server.connect()
try {
  // With a model: new Agent({ name: 'coder', mcpServers: [server] })
  const tools = await getAllMcpTools([server])
  await playModel(async (name, input) => {
    const output = await tools.find((tool) => tool.name === name).invoke(new RunContext(), JSON.stringify(input))
    return JSON.parse(output.text)
  })
} finally {
  await server.close()
}
