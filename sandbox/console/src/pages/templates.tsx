import type { VNode } from 'preact'
import { useState } from 'preact/hooks'

import { askToCreate } from '../actions'
import { get, path } from '../api/rest'
import type { Build, Template } from '../api/types'
import { useSession } from '../session'
import { Badge, Empty, Facts, Failure, Loaded, Output, Table } from '../ui/parts'
import { usePoll } from '../ui/poll'
import { link } from '../ui/route'
import { age, bytes, counted, plain } from '../ui/text'

export const sizeOf = (t: { cpuCount: number; memoryMB: number }): string =>
  `${counted(t.cpuCount, 'CPU', 'CPUs')}, ${bytes(t.memoryMB * 2 ** 20)}`

function BuildLog({ template, build }: { template: string; build: string }): VNode {
  const status = usePoll(build, (signal) => get<Build>(path`/templates/${template}/builds/${build}/status`, signal), 2)
  return (
    <Loaded from={status}>
      {({ logs, reason }) => (
        <>
          {reason && <Failure error={reason.message} />}
          <Output label="The build’s log">{plain(logs.join('\n')) || 'The build has not logged anything yet.'}</Output>
        </>
      )}
    </Loaded>
  )
}

function Builds({ template: t }: { template: Template }): VNode {
  const [chosen, choose] = useState<string>()
  const build = t.builds?.find((b) => b.buildID === chosen) ?? t.builds?.[0]
  if (!build) {
    return (
      <Empty title="This template has no builds.">
        {t.warm ? 'Its first one is about to begin.' : 'Its sandboxes start straight from its image.'}
      </Empty>
    )
  }
  return (
    <>
      <div class="row">
        <h2>Builds</h2>
        <select aria-label="Build" value={build.buildID} onChange={(event) => choose(event.currentTarget.value)}>
          {t.builds?.map((b) => (
            <option value={b.buildID}>
              {age(b.createdAt)} ago: {b.buildID}
            </option>
          ))}
        </select>
        <Badge state={build.status} />
      </div>
      <BuildLog template={t.templateID} build={build.buildID} />
    </>
  )
}

function OneTemplate({ name }: { name: string }): VNode {
  const session = useSession()
  const template = usePoll(name, (signal) => get<Template>(path`/templates/${name}`, signal), 5)
  return (
    <Loaded from={template}>
      {(t) => (
        <>
          <div class="title">
            <h1>{t.templateID}</h1>
            <button class="primary" onClick={() => askToCreate(session, t.templateID)}>
              New sandbox
            </button>
          </div>
          <Facts
            of={[
              ['Image', plain(t.image)],
              ['Size', sizeOf(t)],
              ['Tags', t.tags.join(', ')],
              ['Granted by default', t.capabilities.default?.join(', ')],
              ['May be granted', t.capabilities.allowed?.join(', ')],
              ['Other images', plain(t.allowed.images?.join(', ') ?? '')],
              ['Most CPUs', t.allowed.cpus],
              ['Most memory', t.allowed.memory],
              ['Builds by keys', t.allowed.builds && 'allowed'],
            ]}
          />
          <Builds template={t} />
        </>
      )}
    </Loaded>
  )
}

function NoTemplates(): VNode {
  return (
    <Empty title="This namespace has no templates.">
      <p>
        Every sandbox needs one. An admin adds it with <code>edera template apply</code>, or with <code>kubectl</code>.
      </p>
    </Empty>
  )
}

function AllTemplates(): VNode {
  const templates = usePoll('templates', (signal) => get<Template[]>('/templates', signal), 5)
  const row = (t: Template): VNode => (
    <tr key={t.templateID}>
      <td>
        <a href={link('templates', t.templateID)}>{t.templateID}</a>
        {t.built && <small class="dim">built by a key</small>}
      </td>
      <td>
        <Badge state={t.buildStatus} />
      </td>
      <td>{t.warm ? 'warm' : 'cold'}</td>
      <td>{sizeOf(t)}</td>
      <td>{plain(t.image)}</td>
    </tr>
  )
  return (
    <>
      <h1>Templates</h1>
      <Loaded from={templates}>
        {(all) =>
          all.length === 0 ? (
            <NoTemplates />
          ) : (
            <Table label="Templates" columns={['Template', 'State', 'Starts', 'Size', 'Image']}>
              {all.map(row)}
            </Table>
          )
        }
      </Loaded>
    </>
  )
}

export function Templates({ chosen }: { chosen?: string }): VNode {
  return chosen ? <OneTemplate name={chosen} /> : <AllTemplates />
}
