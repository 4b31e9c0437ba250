import type { Overview, Sandbox, Snapshot } from '../api/types'

/** A point of a lineage. One that has neither a sandbox nor a snapshot stands for a sandbox that has ended. */
export interface Point {
  key: string
  id: string
  sandbox?: Sandbox
  snapshot?: Snapshot
  children: Point[]
}

type Members = Pick<Overview, 'sandboxes' | 'snapshots'>

export const sandboxKey = (id: string): string => 'sandbox/' + id

export const sourceOf = (all: Members, s: Sandbox): Snapshot | undefined =>
  all.snapshots.find((each) => each.snapshotID === s.snapshotID)

const timeOf = (p: Point): number => Date.parse(p.sandbox?.startedAt ?? p.snapshot?.createdAt ?? '') || 0

/** Lists a point and all that descends from it. */
export function descendants(root: Point): Point[] {
  const all = [root]
  for (const point of all) {
    all.push(...point.children)
  }
  return all
}

/** Returns the roots of all lineages. Each snapshot is below its sandbox, and each child below its snapshot. */
export function forest({ sandboxes, snapshots }: Members): Point[] {
  const points = new Map<string, Point>()
  for (const sandbox of sandboxes) {
    const key = sandboxKey(sandbox.sandboxID)
    points.set(key, { key, id: sandbox.sandboxID, sandbox, children: [] })
  }
  for (const snapshot of snapshots) {
    const key = 'snapshot/' + snapshot.snapshotID
    points.set(key, { key, id: snapshot.snapshotID, snapshot, children: [] })
  }
  const sandboxOrEnded = (id: string): Point => {
    const point = points.get(sandboxKey(id)) ?? { key: sandboxKey(id), id, children: [] }
    points.set(point.key, point)
    return point
  }
  const parentOf = ({ sandbox, snapshot }: Point): Point | undefined => {
    const id = sandbox?.parent ?? snapshot?.sandboxID
    return id ? (points.get('snapshot/' + (sandbox?.snapshotID ?? '')) ?? sandboxOrEnded(id)) : undefined
  }

  const parents = new Map<Point, Point>()
  for (const point of [...points.values()].sort((a, b) => timeOf(a) - timeOf(b))) {
    const parent = parentOf(point)
    // In a cluster, a sandbox can take the name of its own ancestor. That must not close a circle.
    let above = parent
    while (above && above !== point) {
      above = parents.get(above)
    }
    if (parent && !above) {
      parents.set(point, parent)
      parent.children.push(point)
    }
  }
  return [...points.values()].filter((point) => !parents.has(point))
}

export const hasSandbox = (root: Point, id: string): boolean =>
  descendants(root).some((point) => point.key === sandboxKey(id))

/** Returns the sandboxes and snapshots of the lineage that has a sandbox. */
export function familyOf(all: Members, id: string): Set<Sandbox | Snapshot | undefined> {
  const points = forest(all)
    .filter((root) => hasSandbox(root, id))
    .flatMap(descendants)
  return new Set(points.map((point) => point.sandbox ?? point.snapshot))
}
