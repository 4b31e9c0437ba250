import type { VNode } from 'preact'

import { useSession } from '../session'
import { Facts } from '../ui/parts'
import { bytes } from '../ui/text'

function Use({
  what,
  used,
  limit,
  show,
  advice,
}: {
  what: string
  used: number
  limit: number
  show: (n: number) => string
  advice: string
}): VNode {
  return (
    <section class="card">
      <h2>{what}</h2>
      <p class="figure">
        {show(used)} <span class="dim">of {show(limit)}</span>
      </p>
      <meter aria-label={what} value={used} max={limit} high={limit * 0.8} optimum={0} />
      <p class="dim">{advice}</p>
    </section>
  )
}

export function KeyUse(): VNode {
  const { key, namespace } = useSession()
  return (
    <>
      <h1>The key {key.name}</h1>
      <div class="cards">
        <Use
          what="Sandboxes"
          used={key.sandboxes}
          limit={key.maxSandboxes}
          show={String}
          advice="Those that this key has made, and that run or are starting. Suspend or kill one to make room."
        />
        <Use
          what="Saved state"
          used={key.snapshotBytes}
          limit={key.maxSnapshotBytes}
          show={bytes}
          advice="This key’s snapshots and suspended sandboxes. Each counts in full, even where they share space."
        />
      </div>
      <Facts
        of={[
          ['Namespace', namespace],
          ['Children of one fork', `up to ${key.maxForkCount}`],
          ['One upload', `up to ${bytes(key.maxUploadBytes)}`],
        ]}
      />
    </>
  )
}
