import type { Terminal } from '@xterm/xterm'

import { call, events, runningCommands } from '../api/inside'

/** A sandbox has one shell for the console. It outlasts the page, as do the servers that it has started. */
const process = { tag: 'console' }

const loginShell = {
  cmd: '/bin/sh',
  args: ['-c', 'exec "$(command -v bash || echo /bin/sh)" -l'],
  envs: { TERM: 'xterm-256color' },
}

const encode = (text: string): string =>
  btoa(Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join(''))

const decode = (text: string): Uint8Array => Uint8Array.from(atob(text), (character) => character.charCodeAt(0))

/** Returns a function that sends keys in their order. What is typed during one request goes with the next. */
function typist(sandbox: string, started: Promise<void>, fail: (error: unknown) => void): (keys: string) => void {
  let waiting = ''
  let sent = started
  const flush = async (): Promise<void> => {
    const keys = waiting
    waiting = ''
    if (keys) {
      await call(sandbox, '/process.Process/SendInput', { process, input: { pty: encode(keys) } })
    }
  }
  return (keys) => {
    waiting += keys
    sent = sent.then(flush).catch(fail)
  }
}

/** Joins a screen to the sandbox's shell, which it starts if necessary. It returns how the shell has ended. */
export async function attach(sandbox: string, screen: Terminal, signal: AbortSignal): Promise<string> {
  const broken = new AbortController()
  const pty = (): object => ({ size: { cols: screen.cols, rows: screen.rows } })
  let begin = (): void => {}
  const started = new Promise<void>((resolve) => (begin = resolve))
  const resize = (): void => {
    // A shell that has ended says so in its stream.
    started.then(() => call(sandbox, '/process.Process/Update', { process, pty: pty() })).catch(() => {})
  }
  screen.onData(typist(sandbox, started, (error) => broken.abort(error)))
  screen.onResize(resize)
  resize()

  const exists = (await runningCommands(sandbox, signal)).some(({ tag }) => tag === process.tag)
  const either = AbortSignal.any([signal, broken.signal])
  const stream = exists
    ? events(sandbox, '/process.Process/Connect', { process }, either)
    : events(sandbox, '/process.Process/Start', { process: loginShell, pty: pty(), ...process }, either)
  let status = ''
  for await (const { data, end } of stream) {
    begin()
    status = end?.status ?? status
    if (data?.pty) {
      // Waiting for the screen holds back a sandbox that writes faster than it can draw.
      await new Promise<void>((drawn) => screen.write(decode(data.pty ?? ''), drawn))
    }
  }
  return status
}
