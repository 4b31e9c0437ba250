// The changes that a user can make to sandboxes and snapshots, each with the question that comes before it.

import type { VNode } from 'preact'

import { change, get, path } from './api/rest'
import type { Sandbox, Snapshot, Template } from './api/types'
import { familyOf, sourceOf } from './lineage/forest'
import { type Session, useSession } from './session'
import { Field } from './ui/dialog'
import { go } from './ui/route'
import { age, counted, sandboxName, snapshotName } from './ui/text'

/** As in the SDK, an idle sandbox is suspended, and wakes on its next use. */
const keptWhenIdle = { autoPause: true, wakeAfterTimeout: true, renewOnUse: true }

function NameField(): VNode {
  return (
    <Field label="Name" hint="optional">
      <input
        name="name"
        maxLength={63}
        pattern="[A-Za-z0-9][\w.\-]*"
        title="Letters, digits and ._-"
        autocomplete="off"
      />
    </Field>
  )
}

function CountField({ most }: { most: number }): VNode {
  return (
    <Field label="Copies">
      <input name="count" type="number" required min={1} max={most} defaultValue="1" />
    </Field>
  )
}

export function askToCreate({ ask, perform }: Session, chosen = 'base'): void {
  const create = (field: (name: string) => string): void =>
    perform('Starting a sandbox', async () => {
      const from = location.hash
      const request = { ...keptWhenIdle, templateID: field('template'), name: field('name') }
      const made = await change<Sandbox>('POST', '/v2/sandboxes', request)
      // A user who has gone on to something else is left there.
      if (location.hash === from) {
        go('sandboxes', made.sandboxID)
      }
    })
  perform('Listing the templates', async () => {
    const templates = await get<Template[]>('/templates')
    if (templates.length === 0) {
      throw new Error('This namespace has none. An admin adds one with "edera template apply", or with kubectl.')
    }
    const body = (
      <>
        <Field label="Template">
          <select name="template">
            {templates.map(({ templateID }) => (
              <option selected={templateID === chosen}>{templateID}</option>
            ))}
          </select>
        </Field>
        <NameField />
        <p class="dim">An idle sandbox is suspended, and stays until you kill it.</p>
      </>
    )
    ask({ title: 'New sandbox', verb: 'Start', body, submit: create })
  })
}

const connect = (id: string): Promise<unknown> => change('POST', path`/sandboxes/${id}/connect`)

/** The API forks, saves and rolls back only a sandbox that runs. */
async function awaken(s: Sandbox | undefined): Promise<void> {
  if (s?.status === 'suspended') {
    await connect(s.sandboxID)
  }
}

function Awakening({ of }: { of: Sandbox[] }): VNode | null {
  return of.some((s) => s.status === 'suspended') ? <p class="dim">A suspended sandbox is resumed first.</p> : null
}

const hasState = (s: Sandbox): boolean => s.status === 'running' || s.status === 'suspended'

function throwIfAny(failures: string[], of: number): void {
  if (failures.length > 0) {
    throw new Error(
      `${failures.length} of ${counted(of, 'copy', 'copies')} could not start. The first says: ${failures[0]}`,
    )
  }
}

function askToFork({ ask, perform, key }: Session, s: Sandbox): void {
  const body = (
    <>
      <p>Each copy goes on from this moment, with the sandbox’s files and running processes.</p>
      <CountField most={key.maxForkCount} />
      <label>
        <input name="keep" type="checkbox" defaultChecked /> Keep the snapshot, so that the copies can be rolled back
      </label>
      <Awakening of={[s]} />
    </>
  )
  const submit = (field: (name: string) => string): void =>
    perform(`Forking ${sandboxName(s)}`, async () => {
      await awaken(s)
      const request = { count: Number(field('count')), snapshot: field('keep') ? {} : undefined }
      const children = await change<{ error?: { message: string } }[]>(
        'POST',
        path`/sandboxes/${s.sandboxID}/fork`,
        request,
      )
      throwIfAny(
        children.flatMap((child) => child.error?.message ?? []),
        children.length,
      )
    })
  ask({ title: `Fork ${sandboxName(s)}`, verb: 'Fork', body, submit })
}

function askToStartFrom({ ask, perform, key }: Session, s: Snapshot): void {
  const body = (
    <>
      <p>Each copy goes on from the moment of this snapshot.</p>
      <CountField most={key.maxForkCount} />
    </>
  )
  const submit = (field: (name: string) => string): void =>
    perform(`Forking ${snapshotName(s)}`, async () => {
      // One at a time, because a browser has only a few connections to the gateway.
      const failures = []
      const count = Number(field('count'))
      for (let i = 0; i < count; i++) {
        try {
          await change('POST', '/v2/sandboxes', { ...keptWhenIdle, templateID: s.snapshotID })
        } catch (error) {
          failures.push((error as Error).message)
        }
      }
      throwIfAny(failures, count)
    })
  ask({ title: `Fork from ${snapshotName(s)}`, verb: 'Fork', body, submit })
}

function askToSnapshot({ ask, perform, snapshots }: Session, s: Sandbox): void {
  const submit = (field: (name: string) => string): void =>
    perform(`Saving ${sandboxName(s)}`, async () => {
      const name = field('name')
      // The API would delete the older one.
      if (snapshots.some((other) => other.names.includes(name))) {
        throw new Error(`A snapshot is called ${name} already. Choose another name, or delete that one first.`)
      }
      await awaken(s)
      await change('POST', path`/sandboxes/${s.sandboxID}/snapshots`, { name })
    })
  const body = (
    <>
      <p>This saves the sandbox’s memory and files. It keeps running.</p>
      <NameField />
      <Awakening of={[s]} />
    </>
  )
  ask({ title: `Snapshot ${sandboxName(s)}`, verb: 'Save', body, submit })
}

/** One of the two lists has the choice. The first of each is chosen at first. */
function askToRollBack({ ask, perform }: Session, sandboxes: Sandbox[], snapshots: Snapshot[]): void {
  if (sandboxes.length === 0 || snapshots.length === 0) {
    const lack =
      sandboxes.length === 0
        ? 'No sandbox of this lineage is running or suspended.'
        : 'This lineage has no snapshot. Take one first.'
    ask({ title: 'Roll back', verb: 'Roll back', body: <p>{lack}</p> })
    return
  }
  const body = (
    <>
      <Field label="Sandbox">
        <select name="sandbox">
          {sandboxes.map((s) => (
            <option value={s.sandboxID}>{sandboxName(s)}</option>
          ))}
        </select>
      </Field>
      <Field label="Back to">
        <select name="snapshot">
          {snapshots.map((s) => (
            <option value={s.snapshotID}>
              {snapshotName(s)}, {age(s.createdAt)} ago
            </option>
          ))}
        </select>
      </Field>
      <p>The sandbox’s present memory and files will be lost. It keeps its id, its URLs and its grants.</p>
      <Awakening of={sandboxes} />
    </>
  )
  const submit = (field: (name: string) => string): void =>
    perform('Rolling back', async () => {
      await awaken(sandboxes.find((s) => s.sandboxID === field('sandbox')))
      await change('POST', path`/sandboxes/${field('sandbox')}/rollback`, { snapshotID: field('snapshot') })
    })
  ask({ title: 'Roll back', verb: 'Roll back', destroys: true, body, submit })
}

/** Returns the snapshots of a sandbox's lineage: its own latest, then its source, then the others. */
export function snapshotsFor(session: Session, s: Sandbox): Snapshot[] {
  const family = familyOf(session, s.sandboxID)
  const rank = (each: Snapshot): number => (each.sandboxID === s.sandboxID ? 0 : each === sourceOf(session, s) ? 1 : 2)
  return session.snapshots.filter((each) => family.has(each)).sort((a, b) => rank(a) - rank(b))
}

function askToKill({ ask, perform }: Session, s: Sandbox): void {
  ask({
    title: `Kill ${sandboxName(s)}?`,
    verb: 'Kill',
    destroys: true,
    body: <p>Its memory and files will be lost for good. Its snapshots and its children stay.</p>,
    submit: () => perform(`Killing ${sandboxName(s)}`, () => change('DELETE', path`/sandboxes/${s.sandboxID}`)),
  })
}

function askToDelete({ ask, perform }: Session, s: Snapshot): void {
  ask({
    title: `Delete ${snapshotName(s)}?`,
    verb: 'Delete',
    destroys: true,
    body: (
      <p>Nothing can be forked from it or rolled back to it any more. Sandboxes that have started from it go on.</p>
    ),
    submit: () => perform(`Deleting ${snapshotName(s)}`, () => change('DELETE', path`/templates/${s.snapshotID}`)),
  })
}

export function resume({ perform }: Session, s: Sandbox): void {
  perform(`Resuming ${sandboxName(s)}`, () => connect(s.sandboxID))
}

function suspend({ perform }: Session, s: Sandbox): void {
  perform(`Suspending ${sandboxName(s)}`, () => change('POST', path`/sandboxes/${s.sandboxID}/pause`))
}

export function SandboxActions({ sandbox: s }: { sandbox: Sandbox }): VNode {
  const session = useSession()
  return (
    <div class="buttons" role="group" aria-label="Actions">
      {hasState(s) && (
        <>
          <button onClick={() => askToFork(session, s)}>Fork</button>
          <button onClick={() => askToSnapshot(session, s)}>Snapshot</button>
          <button onClick={() => askToRollBack(session, [s], snapshotsFor(session, s))}>Roll back</button>
        </>
      )}
      {s.status === 'running' && <button onClick={() => suspend(session, s)}>Suspend</button>}
      {s.status === 'suspended' && <button onClick={() => resume(session, s)}>Resume</button>}
      <button class="danger" onClick={() => askToKill(session, s)}>
        Kill
      </button>
    </div>
  )
}

export function SnapshotActions({ snapshot: s }: { snapshot: Snapshot }): VNode {
  const session = useSession()
  const relatives = (): Sandbox[] => {
    const family = familyOf(session, s.sandboxID)
    return session.sandboxes.filter((each) => hasState(each) && family.has(each))
  }
  return (
    <div class="buttons" role="group" aria-label="Actions">
      <button onClick={() => askToStartFrom(session, s)}>Fork</button>
      <button onClick={() => askToRollBack(session, relatives(), [s])}>Roll back to here</button>
      <button class="danger" onClick={() => askToDelete(session, s)}>
        Delete
      </button>
    </div>
  )
}
