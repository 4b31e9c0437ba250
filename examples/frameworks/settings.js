// Each example imports this first, because the frameworks read their settings as they load.

process.env.OPENAI_AGENTS_DISABLE_TRACING = '1'
process.env.MASTRA_TELEMETRY_DISABLED = '1'
for (const name of ['LANGSMITH_TRACING', 'LANGSMITH_TRACING_V2', 'LANGCHAIN_TRACING', 'LANGCHAIN_TRACING_V2']) {
  process.env[name] = 'false'
}

const { EDERA_API_URL: url, EDERA_API_KEY: key } = process.env
if (!url || !key) throw new Error('set EDERA_API_URL and EDERA_API_KEY')

// This is all that E2B's client needs. Without the two URLs, it would use E2B's own service.
process.env.E2B_API_URL = url
process.env.E2B_SANDBOX_URL = url
process.env.E2B_API_KEY = key

// This is all that an MCP client needs.
export const mcp = { url: `${url.replace(/\/$/, '')}/mcp`, headers: { Authorization: `Bearer ${key}` } }
