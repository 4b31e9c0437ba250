import { storedKey } from './key'

/** An error of the gateway. Its status is 0 if there was no answer, or if it came within a stream. */
export class ApiError extends Error {
  constructor(
    message: string,
    readonly status = 0,
  ) {
    super(message)
  }
}

/** Builds a path in which each value is one segment, or one value of the query. */
export function path(parts: TemplateStringsArray, ...values: (string | number)[]): string {
  return String.raw({ raw: parts }, ...values.map((value) => encodeURIComponent(value)))
}

export interface Options {
  method?: string
  headers?: Record<string, string>
  body?: BodyInit
  signal?: AbortSignal
}

/** Makes a request, and returns its response if that has succeeded. */
export async function send(route: string, options: Options): Promise<Response> {
  const headers = { 'X-API-Key': storedKey() ?? '', ...options.headers }
  // The API is one level above the console, also behind a proxy that adds a prefix.
  const response = await fetch('..' + route, { ...options, headers, cache: 'no-store' }).catch((error: unknown) => {
    throw options.signal?.aborted ? error : new ApiError('The gateway cannot be reached.')
  })
  if (response.ok) {
    return response
  }
  const body = (await response.json().catch(() => ({}))) as { message?: string }
  throw new ApiError(body.message ?? `The gateway has answered with the status ${response.status}.`, response.status)
}

export async function get<Answer>(route: string, signal?: AbortSignal): Promise<Answer> {
  const response = await send(route, { signal })
  return (await response.json()) as Answer
}

export async function change<Answer = void>(method: string, route: string, body?: object): Promise<Answer> {
  const headers = { 'Content-Type': 'application/json' }
  const response = await send(route, { method, headers, body: JSON.stringify(body) })
  return (response.status === 204 ? undefined : await response.json()) as Answer
}
