import type { VNode } from 'preact'
import { useState } from 'preact/hooks'

import { askToCreate } from '../actions'
import type { Sandbox } from '../api/types'
import { type Ended, useSession } from '../session'
import { Badge, Empty, ShareBar, Table } from '../ui/parts'
import { link } from '../ui/route'
import { age, counted, plain, sandboxName } from '../ui/text'

const states = ['running', 'pending', 'suspended', 'failed']

export const metadataOf = (s: Sandbox): string[] =>
  Object.entries(s.metadata ?? {}).map(([key, value]) => plain(`${key}=${value}`))

function matches(s: Sandbox, words: string[]): boolean {
  const text = [s.sandboxID, s.name, s.templateID, s.status, s.reason, s.parent, ...metadataOf(s)]
    .join(' ')
    .toLowerCase()
  return words.every((word) => text.includes(word))
}

function Row({ sandbox: s, scale }: { sandbox: Sandbox; scale: number }): VNode {
  return (
    <tr>
      <td>
        <a href={link('sandboxes', s.sandboxID)}>{sandboxName(s)}</a>
        {s.name && <small class="dim">{s.sandboxID}</small>}
      </td>
      <td>
        <Badge state={s.status} />
        {s.reason && <small>{plain(s.reason)}</small>}
      </td>
      <td>{s.templateID}</td>
      <td class="short">{age(s.startedAt)}</td>
      <td>{s.memory && <ShareBar share={s.memory} scale={scale} />}</td>
      <td class="dim clipped">{metadataOf(s).join(', ')}</td>
    </tr>
  )
}

function EndedList({ ended }: { ended: Ended[] }): VNode {
  return (
    <>
      <h2>Ended since you opened the console</h2>
      <Table label="Ended sandboxes" columns={['Sandbox', 'Why']}>
        {ended.map(({ sandbox, cause }) => (
          <tr key={sandbox.sandboxID}>
            <td>{sandboxName(sandbox)}</td>
            <td>{plain(cause)}</td>
          </tr>
        ))}
      </Table>
    </>
  )
}

export function Sandboxes(): VNode {
  const session = useSession()
  const [search, setSearch] = useState('')
  const [state, setState] = useState('')
  const all = session.sandboxes
  const words = search.toLowerCase().split(/\s+/)
  const shown = all.filter((s) => (!state || s.status === state) && matches(s, words))
  const scale = all.reduce(
    (most, { memory }) => Math.max(most, memory ? memory.privateBytes + memory.sharedBytes : 0),
    0,
  )
  return (
    <>
      <div class="title">
        <h1>Sandboxes</h1>
        <button class="primary" onClick={() => askToCreate(session)}>
          New sandbox
        </button>
      </div>
      {all.length === 0 ? (
        <Empty title="This namespace has no sandboxes.">
          <p>
            Start one with “New sandbox”, with <code>edera sandbox create</code>, or with <code>Sandbox.create()</code>{' '}
            in Python. It will appear here at once.
          </p>
        </Empty>
      ) : (
        <div class="row">
          <input
            type="search"
            aria-label="Search"
            placeholder="Search names, templates and metadata"
            value={search}
            onInput={(event) => setSearch(event.currentTarget.value)}
          />
          <select aria-label="State" value={state} onChange={(event) => setState(event.currentTarget.value)}>
            <option value="">All states</option>
            {states.map((each) => (
              <option value={each}>
                {each} ({all.filter((s) => s.status === each).length})
              </option>
            ))}
          </select>
          <span class="dim">{counted(shown.length, 'sandbox', 'sandboxes')}</span>
        </div>
      )}
      {shown.length > 0 && (
        <Table label="Sandboxes" columns={['Sandbox', 'State', 'Template', 'Age', 'Memory', 'Metadata']}>
          {shown.map((s) => (
            <Row key={s.sandboxID} sandbox={s} scale={scale} />
          ))}
        </Table>
      )}
      {all.length > 0 && shown.length === 0 && (
        <Empty title="No sandbox matches.">Try fewer words, or all states.</Empty>
      )}
      {session.ended.length > 0 && <EndedList ended={session.ended} />}
    </>
  )
}
