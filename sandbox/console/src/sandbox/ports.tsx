import type { VNode } from 'preact'
import { useState } from 'preact/hooks'

import { change, get, path } from '../api/rest'
import type { Preview } from '../api/types'
import { useSession } from '../session'
import { Empty, Loaded, Table } from '../ui/parts'
import { usePoll } from '../ui/poll'
import { timeUntil } from '../ui/text'

const lifetimes: [number, string][] = [
  [900, '15 minutes'],
  [3600, 'an hour'],
  [86400, 'a day'],
  [604800, 'a week'],
]

export function Ports({ id }: { id: string }): VNode {
  const { ask, perform } = useSession()
  const listening = usePoll(
    id,
    (signal) => get<{ port: number; public: boolean }[]>(path`/sandboxes/${id}/ports`, signal),
    3,
  )
  const [ttl, setTTL] = useState(3600)
  const [previews, setPreviews] = useState<Record<number, Preview | undefined>>({})

  const make = (port: number): void =>
    perform('Making a preview', async () => {
      const preview = await change<Preview>('POST', path`/sandboxes/${id}/previews`, { port, ttl })
      setPreviews((all) => ({ ...all, [port]: preview }))
    })
  const revoke = async (port: number): Promise<void> => {
    await change('DELETE', path`/sandboxes/${id}/previews/${port}`)
    setPreviews((all) => ({ ...all, [port]: undefined }))
  }
  const askToRevoke = (port: number): void =>
    ask({
      title: `Revoke the previews of port ${port}?`,
      verb: 'Revoke',
      destroys: true,
      body: <p>Every link that has been made for this port stops working, whoever has made it.</p>,
      submit: () => perform('Revoking previews', () => revoke(port)),
    })
  const submit = (event: Event, form: HTMLFormElement): void => {
    event.preventDefault()
    make(Number(new FormData(form).get('port')))
  }

  const row = (port: number): VNode => {
    const preview = previews[port]
    const found = listening.value?.find((each) => each.port === port)
    return (
      <tr key={port}>
        <td>{port}</td>
        <td>{!found ? 'nothing listens' : found.public ? 'public' : 'private'}</td>
        <td>
          {preview && Date.parse(preview.expiresAt) > Date.now() ? (
            <>
              <a href={preview.url} target="_blank" rel="noopener noreferrer">
                Open the preview
              </a>
              <small class="dim">Anybody with this link can use the port for {timeUntil(preview.expiresAt)}.</small>
            </>
          ) : (
            <button onClick={() => make(port)}>Make a preview</button>
          )}
        </td>
        <td class="short">
          <button class="danger" onClick={() => askToRevoke(port)}>
            Revoke links
          </button>
        </td>
      </tr>
    )
  }
  const table = (found: { port: number }[]): VNode => {
    const ports = [...new Set([...found.map(({ port }) => port), ...Object.keys(previews).map(Number)])].sort(
      (a, b) => a - b,
    )
    return ports.length === 0 ? (
      <Empty title="Nothing listens on a port.">Start a server in the terminal, and it will be listed here.</Empty>
    ) : (
      <Table label="Ports" columns={['Port', 'Access', 'Preview', '']}>
        {ports.map(row)}
      </Table>
    )
  }
  return (
    <>
      <Loaded from={listening}>{table}</Loaded>
      <form class="row" onSubmit={(event) => submit(event, event.currentTarget)}>
        <select
          aria-label="How long a preview lasts"
          value={ttl}
          onChange={(event) => setTTL(Number(event.currentTarget.value))}
        >
          {lifetimes.map(([seconds, words]) => (
            <option value={seconds}>New previews last {words}</option>
          ))}
        </select>
        <input
          name="port"
          type="number"
          aria-label="Another port"
          placeholder="Another port"
          required
          min={1}
          max={65535}
        />
        <button>Preview that port</button>
      </form>
    </>
  )
}
