import { hierarchy, type HierarchyPointNode, tree } from 'd3-hierarchy'
import type { VNode } from 'preact'

import type { Share } from '../api/types'
import { Badge, ShareBar } from '../ui/parts'
import { age, sandboxName, snapshotName } from '../ui/text'
import type { Point } from './forest'

const card = { width: 232, height: 68 }
const step = { across: card.width + 44, down: card.height + 12 }

/** d3 lays a tree out from the top, so its x is our way down, and its y our way across. */
type Placed = HierarchyPointNode<Point>

const shareOf = ({ sandbox, snapshot }: Point): Share | undefined => sandbox?.memory ?? sandbox?.disk ?? snapshot?.disk

export function nameOf({ sandbox, snapshot, id }: Point): string {
  return sandbox ? sandboxName(sandbox) : snapshot ? snapshotName(snapshot) : id
}

function Card({ point, scale }: { point: Point; scale: number }): VNode {
  const { sandbox, snapshot } = point
  const share = shareOf(point)
  const name = nameOf(point)
  return (
    <>
      <span class="head">
        {/* The ids of a fork's children differ only at their ends. */}
        <strong title={name}>
          {name === point.id && name.length > 16 ? `${name.slice(0, 5)}…${name.slice(-4)}` : name}
        </strong>
        <Badge state={sandbox?.status ?? (snapshot ? 'snapshot' : 'ended')} />
      </span>
      {share ? (
        <ShareBar share={share} scale={scale} />
      ) : (
        <small class="dim">{snapshot ? `${age(snapshot.createdAt)} ago` : sandbox?.templateID}</small>
      )}
    </>
  )
}

function neighbour(of: Placed, key: string, all: Placed[]): Placed | null | undefined {
  const column = all.filter((each) => each.depth === of.depth)
  const moves: Record<string, Placed | null | undefined> = {
    ArrowLeft: of.parent,
    ArrowRight: of.children?.[0],
    ArrowUp: column[column.indexOf(of) - 1],
    ArrowDown: column[column.indexOf(of) + 1],
  }
  return moves[key]
}

/** Draws one lineage from left to right. Tab and the arrow keys move between its points. */
export function Picture({
  root,
  chosen,
  choose,
}: {
  root: Point
  chosen?: string
  choose: (key: string) => void
}): VNode {
  const layout = tree<Point>()
    .nodeSize([step.down, step.across])
    .separation(() => 1)
  const placed: Placed[] = []
  layout(hierarchy(root)).eachBefore((each) => placed.push(each))
  const most = (value: (each: Placed) => number): number =>
    placed.reduce((best, each) => Math.max(best, value(each)), 0)
  const above = most((each) => -each.x)
  const size = { width: most((each) => each.y) + card.width, height: above + most((each) => each.x) + card.height }
  const scale = most((each) => (shareOf(each.data)?.privateBytes ?? 0) + (shareOf(each.data)?.sharedBytes ?? 0))

  const edge = (from: Placed, to: Placed): string => {
    const [start, end] = [above + from.x + card.height / 2, above + to.x + card.height / 2]
    const bend = (from.y + card.width + to.y) / 2
    return `M${from.y + card.width},${start} C${bend},${start} ${bend},${end} ${to.y},${end}`
  }
  const move = (event: KeyboardEvent, from: Placed): void => {
    const to = neighbour(from, event.key, placed)
    if (to) {
      event.preventDefault()
      document.getElementById(to.data.key)?.focus()
    }
  }
  return (
    <div
      class="picture"
      role="group"
      aria-label={`The lineage of ${nameOf(root)}`}
      style={{ width: `${size.width}px`, height: `${size.height}px` }}
    >
      <svg {...size} aria-hidden="true">
        {placed.map((each) => each.parent && <path d={edge(each.parent, each)} />)}
      </svg>
      {placed.map((each) => (
        <button
          key={each.data.key}
          id={each.data.key}
          class={`point ${each.data.sandbox ? 'sandbox' : each.data.snapshot ? 'snapshot' : 'ended'}`}
          style={{
            left: `${each.y}px`,
            top: `${above + each.x}px`,
            width: `${card.width}px`,
            height: `${card.height}px`,
          }}
          aria-pressed={each.data.key === chosen}
          onClick={() => choose(each.data.key)}
          onKeyDown={(event) => move(event, each)}
        >
          <Card point={each.data} scale={scale} />
        </button>
      ))}
    </div>
  )
}
