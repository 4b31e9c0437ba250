// The official MCP client with its defaults, used as a model would use it.
import { Client } from '@modelcontextprotocol/sdk/client/index.js'
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js'

export async function connect(key = process.env.EDERA_API_KEY, query = '') {
  const client = new Client({ name: 'test', version: '1' })
  const url = new URL(`${process.env.EDERA_API_URL}/mcp${query}`)
  const requestInit = { headers: { Authorization: `Bearer ${key}` } }
  await client.connect(new StreamableHTTPClientTransport(url, { requestInit }))
  // From now on, the client checks each output against its schema.
  const unused = new Set((await client.listTools()).tools.map((tool) => tool.name))

  function once(name, input, options) {
    unused.delete(name)
    return client.callTool({ name, arguments: input }, undefined, options)
  }

  // finish returns a call's whole result, after as many waits as it takes.
  async function finish(name, input) {
    let result = await once(name, input)
    while (result.isError && /nothing was done/.test(result.content[0].text)) result = await once(name, input)
    while (result.structuredContent?.pending) result = await once('wait', { handle: result.structuredContent.handle })
    return result
  }

  async function call(name, input) {
    const result = await finish(name, input)
    if (result.isError) throw new Error(result.content[0].text)
    return result.structuredContent
  }

  return { once, finish, call, unused, close: () => client.close() }
}
