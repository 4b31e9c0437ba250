import type { VNode } from 'preact'

import { call, runningCommands } from '../api/inside'
import { get, path } from '../api/rest'
import type { LogEntry } from '../api/types'
import { useSession } from '../session'
import { Badge, Empty, Loaded, Output } from '../ui/parts'
import { usePoll } from '../ui/poll'
import { age, plain } from '../ui/text'

interface Command {
  pid: string
  /** The log may no longer have the command's start. */
  start?: LogEntry
  output: LogEntry[]
  exit?: LogEntry
  running: boolean
}

/** Returns the commands of a log, newest first, and then those that run but have left nothing in it. */
function commandsOf(log: LogEntry[], running: Set<string>): Command[] {
  const all: Command[] = []
  const latest = new Map<string, Command>()
  for (const entry of log) {
    const { pid, source } = entry.fields
    let command = latest.get(pid)
    if (!command || source === 'command') {
      command = { pid, output: [], running: false }
      latest.set(pid, command)
      all.unshift(command)
    }
    if (source === 'command') command.start = entry
    else if (source === 'exit') command.exit = entry
    else command.output.push(entry)
  }
  for (const pid of running) {
    const command = latest.get(pid)
    if (command) command.running = true
    else all.push({ pid, output: [], running: true })
  }
  return all
}

async function load(id: string, signal: AbortSignal): Promise<Command[]> {
  const running = await runningCommands(id, signal)
  const { logs } = await get<{ logs: LogEntry[] }>(path`/v2/sandboxes/${id}/logs?limit=100000`, signal)
  return commandsOf(logs, new Set(running.map(({ pid }) => String(pid))))
}

function OneCommand({ id, command: c }: { id: string; command: Command }): VNode {
  const { ask, perform } = useSession()
  const request = { process: { pid: Number(c.pid) }, signal: 'SIGNAL_SIGKILL' }
  const askToKill = (): void =>
    ask({
      title: `Kill the command ${c.pid}?`,
      verb: 'Kill',
      destroys: true,
      body: <p>All the processes that it has started are killed too.</p>,
      submit: () => perform('Killing a command', () => call(id, '/process.Process/SendSignal', request)),
    })
  return (
    <details class="card">
      <summary>
        <code>{c.start ? plain(c.start.message) : `process ${c.pid}`}</code>
        {c.exit ? (
          <span class={c.exit.level === 'error' ? 'bad' : 'dim'}>{plain(c.exit.message)}</span>
        ) : (
          c.running && <Badge state="running" />
        )}
        {c.start && <span class="dim short">{age(c.start.timestamp)} ago</span>}
      </summary>
      <Output label="The command’s output">
        {c.output.map((entry) => (
          <span class={entry.fields.source === 'stderr' ? 'bad' : undefined}>{plain(entry.message)}</span>
        ))}
        {c.output.length === 0 && <span class="dim">The log has no output of this command.</span>}
      </Output>
      {c.running && (
        <button class="danger" onClick={askToKill}>
          Kill this command
        </button>
      )}
    </details>
  )
}

export function Commands({ id }: { id: string }): VNode {
  const commands = usePoll(id, (signal) => load(id, signal), 3)
  return (
    <Loaded from={commands}>
      {(all) =>
        all.length === 0 ? (
          <Empty title="No command has run here yet.">
            Those of the SDK, of MCP and of the terminal will be listed, with their output.
          </Empty>
        ) : (
          all.map((c) => <OneCommand key={`${c.pid} ${c.start?.timestamp}`} id={id} command={c} />)
        )
      }
    </Loaded>
  )
}
