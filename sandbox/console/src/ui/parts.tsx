import type { ComponentChildren, VNode } from 'preact'

import type { Share } from '../api/types'
import type { Polled } from './poll'
import { bytes, messageOf } from './text'

export function Badge({ state }: { state: string }): VNode {
  return (
    <span class="badge" data-state={state}>
      {state}
    </span>
  )
}

export function Empty({ title, children }: { title: string; children?: ComponentChildren }): VNode {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children}
    </div>
  )
}

export function Failure({ error, retry }: { error: unknown; retry?: () => void }): VNode {
  return (
    <div class="failure" role="alert">
      <span>{messageOf(error)}</span>
      {retry && (
        <button type="button" onClick={retry}>
          Try again
        </button>
      )}
    </div>
  )
}

/** Shows a value once it has come, and above it why it may be out of date. */
export function Loaded<Value>({
  from,
  children,
}: {
  from: Polled<Value>
  children: (value: Value) => ComponentChildren
}): VNode {
  return (
    <>
      {from.error !== undefined && <Failure error={from.error} retry={from.refresh} />}
      {from.value !== undefined ? children(from.value) : from.error === undefined && <p class="dim">Loading…</p>}
    </>
  )
}

/** A bar that divides some bytes into the private and the shared ones. Its whole width stands for `scale`. */
export function ShareBar({ share, scale }: { share: Share; scale?: number }): VNode {
  const whole = Math.max(scale ?? 0, share.privateBytes + share.sharedBytes, 1)
  const width = (part: number): { width: string } => ({ width: `${(100 * part) / whole}%` })
  return (
    <span class="share">
      <span class="bar" aria-hidden="true">
        <i class="private" style={width(share.privateBytes)} />
        <i class="shared" style={width(share.sharedBytes)} />
      </span>
      {bytes(share.privateBytes)} private{share.sharedBytes > 0 && `, ${bytes(share.sharedBytes)} shared`}
    </span>
  )
}

/** A list of names and values, without those that have no value. */
export function Facts({ of }: { of: [string, ComponentChildren][] }): VNode {
  return (
    <dl class="facts">
      {of.map(
        ([name, value]) =>
          value && (
            <div>
              <dt>{name}</dt>
              <dd>{value}</dd>
            </div>
          ),
      )}
    </dl>
  )
}

export function Table({
  label,
  columns,
  children,
}: {
  label: string
  columns: string[]
  children: ComponentChildren
}): VNode {
  return (
    <table aria-label={label}>
      <thead>
        <tr>
          {columns.map((column) => (
            <th scope="col">{column}</th>
          ))}
        </tr>
      </thead>
      <tbody>{children}</tbody>
    </table>
  )
}

/** Text that may be long, in a box that the keyboard can scroll. */
export function Output({ label, children }: { label: string; children: ComponentChildren }): VNode {
  return (
    <pre tabIndex={0} role="region" aria-label={label}>
      {children}
    </pre>
  )
}
