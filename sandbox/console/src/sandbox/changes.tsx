import type { VNode } from 'preact'
import { useState } from 'preact/hooks'

import { snapshotsFor } from '../actions'
import { sendInside } from '../api/inside'
import { path } from '../api/rest'
import type { Sandbox } from '../api/types'
import { useSession } from '../session'
import { Badge, Empty, Loaded, Table } from '../ui/parts'
import { usePoll } from '../ui/poll'
import { plain, snapshotName } from '../ui/text'
import { FileView } from './files'

interface Change {
  path: string
  kind: 'added' | 'modified' | 'deleted'
  type: string
}

const maxShown = 2000

export function Changes({ sandbox }: { sandbox: Sandbox }): VNode {
  const id = sandbox.sandboxID
  const snapshots = snapshotsFor(useSession(), sandbox)
  const [since, setSince] = useState('')
  const [dir, setDir] = useState('')
  const [opened, open] = useState<string>()
  const route = path`/changes?since=${since}&path=${dir}`
  const changes = usePoll(route, async (signal) => {
    const response = await sendInside(id, route, { signal })
    return ((await response.json()) as { changes: Change[] }).changes
  })
  const row = (change: Change): VNode => (
    <tr key={change.path}>
      <td class="short">
        <Badge state={change.kind} />
      </td>
      <td>
        {change.type === 'file' && change.kind !== 'deleted' ? (
          <button
            class="link"
            aria-expanded={opened === change.path}
            onClick={() => open(opened === change.path ? undefined : change.path)}
          >
            {plain(change.path)}
          </button>
        ) : (
          plain(change.path)
        )}
        {opened === change.path && <FileView id={id} file={change.path} />}
      </td>
    </tr>
  )
  return (
    <>
      <div class="row">
        <select aria-label="Since" value={since} onChange={(event) => setSince(event.currentTarget.value)}>
          <option value="">Since its start or last rollback</option>
          {snapshots.map((s) => (
            <option value={s.snapshotID}>Since {snapshotName(s)}</option>
          ))}
        </select>
        <input
          aria-label="Directory"
          placeholder="In the working directory"
          onChange={(event) => setDir(event.currentTarget.value)}
        />
        <button onClick={changes.refresh}>Compare again</button>
      </div>
      <Loaded from={changes}>
        {(all) =>
          all.length === 0 ? (
            <Empty title="No file has changed here.">Enter / to compare the whole filesystem.</Empty>
          ) : (
            <>
              {all.length > maxShown && (
                <p class="dim">
                  Only {maxShown} of {all.length} changes are shown. Name a directory to see others.
                </p>
              )}
              <Table label="Changes" columns={['Change', 'Path']}>
                {all.slice(0, maxShown).map(row)}
              </Table>
            </>
          )
        }
      </Loaded>
    </>
  )
}
