import type { VNode } from 'preact'

import { change, get, path } from '../api/rest'
import type { Denial, Sandbox, Template } from '../api/types'
import { useSession } from '../session'
import { Badge, Empty, Loaded, Table } from '../ui/parts'
import { usePoll } from '../ui/poll'
import { plain } from '../ui/text'

export function Network({ sandbox: s }: { sandbox: Sandbox }): VNode {
  const { ask, perform } = useSession()
  const id = s.sandboxID
  const denials = usePoll(id, (signal) => get<Denial[]>(path`/sandboxes/${id}/denials`, signal), 3)
  const template = usePoll(s.templateID, (signal) => get<Template>(path`/templates/${s.templateID}`, signal))
  const policy = template.value?.capabilities
  const names = [...new Set([...s.capabilities, ...(policy?.default ?? []), ...(policy?.allowed ?? [])])].sort()

  const grantButton = (name: string): VNode => (
    <button
      onClick={() => perform(`Granting ${name}`, () => change('PUT', path`/sandboxes/${id}/capabilities/${name}`))}
    >
      Grant {name}
    </button>
  )
  const askToRevoke = (name: string): void =>
    ask({
      title: `Revoke ${name}?`,
      verb: 'Revoke',
      destroys: true,
      body: <p>The connections that it has allowed are cut.</p>,
      submit: () => perform(`Revoking ${name}`, () => change('DELETE', path`/sandboxes/${id}/capabilities/${name}`)),
    })
  const capabilityRow = (grant: string): VNode => {
    const granted = s.capabilities.includes(grant)
    // A grant may be narrowed, as in NAME@HOST, and is revoked by its name.
    const name = grant.replace(/@.*/, '')
    return (
      <tr key={grant}>
        <td>{plain(grant)}</td>
        <td>
          <Badge state={granted ? 'granted' : 'allowed'} />
        </td>
        <td class="short">
          {granted ? (
            <button class="danger" onClick={() => askToRevoke(name)}>
              Revoke {name}
            </button>
          ) : (
            grantButton(name)
          )}
        </td>
      </tr>
    )
  }
  const denialRow = (d: Denial): VNode => (
    <tr key={`${d.kind} ${d.target} ${d.reason}`}>
      <td>
        <code>{plain(d.target)}</code>
        <small class="dim">{plain(`${d.kind}: ${d.reason}`)}</small>
      </td>
      <td class="short">{d.count}×</td>
      <td>
        {d.grantable?.map(grantButton) ?? <span class="dim">The template has no further capability for this.</span>}
      </td>
    </tr>
  )
  return (
    <>
      <h2>Capabilities</h2>
      {names.length === 0 ? (
        <Empty title="This sandbox can reach nothing.">
          Its template allows no capability. An admin can add some to it.
        </Empty>
      ) : (
        <Table label="Capabilities" columns={['Capability', 'State', '']}>
          {names.map(capabilityRow)}
        </Table>
      )}
      <h2>Denials</h2>
      <Loaded from={denials}>
        {(all) =>
          all.length === 0 ? (
            <Empty title="Nothing has been refused.">The list begins anew when a sandbox starts or resumes.</Empty>
          ) : (
            <Table label="Denials" columns={['Refused', 'Times', 'Remedy']}>
              {all.toReversed().map(denialRow)}
            </Table>
          )
        }
      </Loaded>
    </>
  )
}
