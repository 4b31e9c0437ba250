import type { VNode } from 'preact'

import { resume, SandboxActions } from '../actions'
import { get, path } from '../api/rest'
import type { Sandbox } from '../api/types'
import { metadataOf } from '../pages/sandboxes'
import { sizeOf } from '../pages/templates'
import { useSession } from '../session'
import { Badge, Empty, Facts, ShareBar } from '../ui/parts'
import { usePoll } from '../ui/poll'
import { link } from '../ui/route'
import { age, messageOf, sandboxName, timeUntil } from '../ui/text'
import { Changes } from './changes'
import { Commands } from './commands'
import { Files } from './files'
import { Network } from './network'
import { Ports } from './ports'
import { Terminal } from './terminal'
import { Usage, useSamples } from './usage'

const tabs = {
  terminal: 'Terminal',
  commands: 'Commands',
  files: 'Files',
  changes: 'Changes',
  usage: 'Usage',
  ports: 'Ports',
  network: 'Network',
}

function NotRunning({ sandbox: s }: { sandbox: Sandbox }): VNode {
  const session = useSession()
  if (s.status === 'suspended') {
    return (
      <Empty title="This sandbox is suspended.">
        <p>Its processes and files are saved, and looking at it does not wake it.</p>
        <button class="primary" onClick={() => resume(session, s)}>
          Resume it
        </button>
      </Empty>
    )
  }
  return (
    <Empty title={s.status === 'failed' ? 'This sandbox has failed.' : 'This sandbox cannot be used just now.'}>
      {messageOf(s.reason ?? '')}
    </Empty>
  )
}

function Tab({ sandbox, tab }: { sandbox: Sandbox; tab: string }): VNode {
  const samples = useSamples(sandbox)
  const id = sandbox.sandboxID
  // Calls into a sandbox could wake it, or call its suspend off. A reason shows that one has begun.
  const usable = sandbox.status === 'running' && !sandbox.reason
  switch (tab) {
    case 'usage':
      return <Usage samples={samples} />
    case 'ports':
      return <Ports id={id} />
    case 'network':
      return <Network sandbox={sandbox} />
    case 'commands':
      return usable ? <Commands id={id} /> : <NotRunning sandbox={sandbox} />
    case 'files':
      return usable ? <Files id={id} /> : <NotRunning sandbox={sandbox} />
    case 'changes':
      return usable ? <Changes sandbox={sandbox} /> : <NotRunning sandbox={sandbox} />
    default:
      return usable ? <Terminal id={id} /> : <NotRunning sandbox={sandbox} />
  }
}

/** Says why the list lacks a sandbox. A new one is not in it before the next poll. */
function Missing({ id }: { id: string }): VNode {
  const { error } = usePoll(id, (signal) => get(path`/sandboxes/${id}?failed=true`, signal), 5)
  if (error === undefined) {
    return <p class="dim">Loading…</p>
  }
  return (
    <Empty title={messageOf(error)}>
      <a href={link('sandboxes')}>Back to the sandboxes</a>
    </Empty>
  )
}

function idleNote(s: Sandbox): string | false {
  const never = s.endAt.startsWith('9999')
  return (
    s.status === 'running' &&
    !never &&
    `${s.lifecycle.onTimeout === 'kill' ? 'killed' : 'suspended'} in ${timeUntil(s.endAt)}`
  )
}

export function SandboxPage({ id, tab = 'terminal' }: { id: string; tab?: string }): VNode {
  const { sandboxes } = useSession()
  const s = sandboxes.find((each) => each.sandboxID === id) ?? sandboxes.find((each) => each.name === id)
  if (!s) {
    return <Missing id={id} />
  }
  return (
    <>
      <div class="title">
        <h1>{sandboxName(s)}</h1>
        <Badge state={s.status} />
        <SandboxActions sandbox={s} />
      </div>
      <Facts
        of={[
          ['Id', s.name && s.sandboxID],
          ['Template', <a href={link('templates', s.templateID)}>{s.templateID}</a>],
          ['Size', sizeOf(s)],
          ['Memory', s.memory && <ShareBar share={s.memory} />],
          ['Age', age(s.startedAt)],
          ['Timeout', idleNote(s)],
          ['Lineage', <a href={link('lineage', s.sandboxID)}>{s.parent ? `a child of ${s.parent}` : 'Show'}</a>],
          ['Metadata', metadataOf(s).join(', ')],
        ]}
      />
      <nav class="tabs" aria-label="Views of the sandbox">
        {Object.entries(tabs).map(([name, title]) => (
          <a href={link('sandboxes', id, name)} aria-current={name === tab ? 'page' : undefined}>
            {title}
          </a>
        ))}
      </nav>
      <Tab sandbox={s} tab={tab} />
    </>
  )
}
