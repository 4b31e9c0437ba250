import '@xterm/xterm/css/xterm.css'
import './style.css'

import { render, type VNode } from 'preact'
import { useEffect, useState } from 'preact/hooks'

import { forgetKey, storedKey, takeKeyFromAddress } from './api/key'
import { ApiError, get } from './api/rest'
import type { Overview } from './api/types'
import { Lineage } from './lineage/page'
import { KeyUse } from './pages/key'
import { Sandboxes } from './pages/sandboxes'
import { SignIn } from './pages/signin'
import { Templates } from './pages/templates'
import { SandboxPage } from './sandbox/page'
import { SessionContext, useEnded } from './session'
import { Dialog, type Question } from './ui/dialog'
import { useJobs } from './ui/jobs'
import { Empty, Loaded } from './ui/parts'
import { usePoll } from './ui/poll'
import { link, useRoute } from './ui/route'

const sections = { sandboxes: 'Sandboxes', lineage: 'Lineage', templates: 'Templates', key: 'Key' }

function Page({ section, id, tab }: { section: string; id?: string; tab?: string }): VNode {
  switch (section) {
    case 'sandboxes':
      return id ? <SandboxPage key={id} id={id} tab={tab} /> : <Sandboxes />
    case 'lineage':
      return <Lineage key={id} of={id} />
    case 'templates':
      return <Templates chosen={id} />
    case 'key':
      return <KeyUse />
    default:
      return <Empty title="There is no such page." />
  }
}

function Console({ signOut }: { signOut: (why?: string) => void }): VNode {
  const [first, id, tab] = useRoute()
  const section = first || 'sandboxes'
  // Only the lineage shows the space of snapshots, which takes a node longer to measure.
  const overview = usePoll(
    'overview',
    (signal) => get<Overview>(`/overview?disk=${location.hash.startsWith('#/lineage')}`, signal),
    2,
  )
  const ended = useEnded(overview.value?.sandboxes)
  const [perform, jobs] = useJobs(overview.refresh)
  const [question, ask] = useState<Question>()
  useEffect(() => {
    if (overview.error instanceof ApiError && overview.error.status === 401) {
      signOut('The gateway does not know that key. It may have been removed.')
    }
  }, [overview.error])
  useEffect(() => {
    document.title = [id, section, 'Edera'].filter(Boolean).join(' · ')
  }, [section, id])
  return (
    <>
      <header>
        <a class="brand" href={link('sandboxes')}>
          <img src="icon.svg" alt="" /> Edera
        </a>
        <nav aria-label="Sections">
          {Object.entries(sections).map(([name, title]) => (
            <a href={link(name)} aria-current={name === section ? 'page' : undefined}>
              {title}
            </a>
          ))}
        </nav>
        <span class="dim">{overview.value && `${overview.value.namespace} / ${overview.value.key.name}`}</span>
        <button onClick={() => signOut()}>Sign out</button>
      </header>
      <main>
        <Loaded from={overview}>
          {(value) => (
            <SessionContext.Provider value={{ ...value, ended, ask, perform }}>
              <Page section={section} id={id} tab={tab} />
              {question && <Dialog question={question} close={() => ask(undefined)} />}
            </SessionContext.Provider>
          )}
        </Loaded>
      </main>
      {jobs}
    </>
  )
}

function App(): VNode {
  const [state, setState] = useState<{ key: string | null; why?: string }>({ key: storedKey() })
  const signOut = (why?: string): void => {
    forgetKey()
    setState({ key: null, why })
  }
  return state.key ? <Console signOut={signOut} /> : <SignIn why={state.why} done={(key) => setState({ key })} />
}

takeKeyFromAddress()
addEventListener('hashchange', () => takeKeyFromAddress() && location.reload())
render(<App />, document.body.appendChild(document.createElement('div')))
