import type { VNode } from 'preact'
import { useState } from 'preact/hooks'

import { SandboxActions, SnapshotActions } from '../actions'
import type { Sandbox, Snapshot } from '../api/types'
import { useSession } from '../session'
import { Empty, Facts, ShareBar } from '../ui/parts'
import { link } from '../ui/route'
import { age, bytes, plain, timeUntil } from '../ui/text'
import { descendants, forest, hasSandbox, type Point, sandboxKey } from './forest'
import { nameOf, Picture } from './picture'

function AboutSandbox({ sandbox: s }: { sandbox: Sandbox }): VNode {
  return (
    <>
      <SandboxActions sandbox={s} />
      <Facts
        of={[
          ['State', s.reason ? `${s.status}: ${plain(s.reason)}` : s.status],
          ['Template', s.templateID],
          ['Age', age(s.startedAt)],
          ['Memory', s.memory && <ShareBar share={s.memory} />],
          ['On disk', s.disk && <ShareBar share={s.disk} />],
        ]}
      />
      <a href={link('sandboxes', s.sandboxID)}>Open this sandbox</a>
    </>
  )
}

function AboutSnapshot({ snapshot: s }: { snapshot: Snapshot }): VNode {
  return (
    <>
      <SnapshotActions snapshot={s} />
      <Facts
        of={[
          ['Taken', `${age(s.createdAt)} ago`],
          ['Expires', s.expiresAt && `in ${timeUntil(s.expiresAt)}`],
          ['On disk', s.disk && <ShareBar share={s.disk} />],
          ['Counts as', bytes(s.sizeBytes)],
        ]}
      />
    </>
  )
}

function About({ point }: { point?: Point }): VNode {
  if (!point) {
    return <p class="dim">Choose a sandbox or a snapshot, to fork it, roll it back, suspend it or kill it.</p>
  }
  return (
    <>
      <h2>{nameOf(point)}</h2>
      {point.sandbox && <AboutSandbox sandbox={point.sandbox} />}
      {point.snapshot && <AboutSnapshot snapshot={point.snapshot} />}
      {!point.sandbox && !point.snapshot && (
        <p class="dim">This sandbox has ended. What came from it is still there.</p>
      )}
    </>
  )
}

/** Shows the lineage of one sandbox, or all lineages with those that have branched first. */
export function Lineage({ of }: { of?: string }): VNode {
  const session = useSession()
  const [chosen, choose] = useState(of && sandboxKey(of))
  const roots = forest(session)
    .filter((root) => !of || hasSandbox(root, of))
    .sort((a, b) => Math.sign(b.children.length) - Math.sign(a.children.length))
  return (
    <>
      <div class="title">
        <h1>Lineage</h1>
        {of && <a href={link('lineage')}>Show all</a>}
        <span class="legend dim">
          Memory while running, disk once saved:{' '}
          <span>
            <i class="private" /> private <i class="shared" /> shared
          </span>
        </span>
      </div>
      {roots.length === 0 ? (
        <Empty title="There is nothing to draw yet.">
          <p>
            <a href={link('sandboxes')}>Start a sandbox</a> and fork it. Its snapshots and children will branch out
            here.
          </p>
        </Empty>
      ) : (
        <div class="lineage">
          <div class="canvas card">
            {roots.map((root) => (
              <Picture key={root.key} root={root} chosen={chosen} choose={choose} />
            ))}
          </div>
          <aside class="card" aria-label="The chosen point" aria-live="off">
            <About point={roots.flatMap(descendants).find((point) => point.key === chosen)} />
          </aside>
        </div>
      )}
    </>
  )
}
