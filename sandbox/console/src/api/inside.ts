// The commands and files of a sandbox, in the JSON form of the Connect protocol.

import { ApiError, type Options, send } from './rest'
import type { CommandEvent } from './types'

/** Each message of a stream follows a byte of flags and four bytes of length. */
const prefix = 5
const endOfStream = 2

export function sendInside(sandbox: string, route: string, options: Options): Promise<Response> {
  return send(route, { ...options, headers: { 'E2b-Sandbox-Id': sandbox, ...options.headers } })
}

export async function call<Answer>(
  sandbox: string,
  method: string,
  request: object,
  signal?: AbortSignal,
): Promise<Answer> {
  const headers = { 'Content-Type': 'application/json' }
  const response = await sendInside(sandbox, method, { method: 'POST', headers, body: JSON.stringify(request), signal })
  return (await response.json()) as Answer
}

function frame(request: object): Blob {
  const text = new TextEncoder().encode(JSON.stringify(request))
  const head = new DataView(new ArrayBuffer(prefix))
  head.setUint32(1, text.length)
  return new Blob([head, text])
}

/** Yields the flags and the text of each message of a stream. */
export async function* messages(body: ReadableStream<Uint8Array>): AsyncGenerator<[number, string]> {
  const reader = body.getReader()
  let held = new Uint8Array()
  for (;;) {
    const size = held.length < prefix ? Infinity : prefix + new DataView(held.buffer, held.byteOffset).getUint32(1)
    if (held.length >= size) {
      yield [held[0] ?? 0, new TextDecoder().decode(held.subarray(prefix, size))]
      held = held.subarray(size)
      continue
    }
    const { value } = await reader.read()
    if (!value) {
      return
    }
    const joined = new Uint8Array(held.length + value.length)
    joined.set(held)
    joined.set(value, held.length)
    held = joined
  }
}

/** Yields the events of a command that the method starts or attaches to. */
export async function* events(
  sandbox: string,
  method: string,
  request: object,
  signal: AbortSignal,
): AsyncGenerator<CommandEvent> {
  const headers = { 'Content-Type': 'application/connect+json' }
  const response = await sendInside(sandbox, method, { method: 'POST', headers, body: frame(request), signal })
  for await (const [flags, text] of messages(response.body ?? new Blob().stream())) {
    const message = JSON.parse(text) as { event?: CommandEvent; error?: { message: string } }
    if (message.error) {
      throw new ApiError(message.error.message)
    }
    if (flags & endOfStream) {
      return
    }
    yield message.event ?? {}
  }
  throw new ApiError('The connection to the sandbox has broken off.')
}

export async function runningCommands(sandbox: string, signal: AbortSignal): Promise<{ pid: number; tag?: string }[]> {
  const answer = await call<{ processes?: { pid: number; tag?: string }[] }>(
    sandbox,
    '/process.Process/List',
    {},
    signal,
  )
  return answer.processes ?? []
}
