import { createContext } from 'preact'
import { useContext, useEffect, useRef, useState } from 'preact/hooks'

import { ApiError, get, path } from './api/rest'
import type { Overview, Sandbox } from './api/types'
import type { Question } from './ui/dialog'
import type { Perform } from './ui/jobs'

/** What every page has: the namespace as it is now, and the means to change it. */
export interface Session extends Overview {
  ended: Ended[]
  ask: (question: Question) => void
  perform: Perform
}

export const SessionContext = createContext<Session | null>(null)

export function useSession(): Session {
  const session = useContext(SessionContext)
  if (!session) {
    throw new Error('a page is shown outside a session')
  }
  return session
}

export interface Ended {
  sandbox: Sandbox
  cause: string
}

const maxEnded = 10

/** Returns the latest sandboxes that have left the list while the console was open, and why. */
export function useEnded(sandboxes: Sandbox[] | undefined): Ended[] {
  const [ended, setEnded] = useState<Ended[]>([])
  const before = useRef<Sandbox[]>([])
  useEffect(() => {
    if (!sandboxes) {
      return
    }
    const present = new Set(sandboxes.map((s) => s.sandboxID))
    for (const sandbox of before.current.filter((s) => !present.has(s.sandboxID)).slice(0, maxEnded)) {
      get(path`/sandboxes/${sandbox.sandboxID}?failed=true`).catch((error: unknown) => {
        if (error instanceof ApiError && error.status === 404) {
          const cause = error.message.replace(/^.*? has ended: /, '')
          setEnded((all) => [{ sandbox, cause }, ...all].slice(0, maxEnded))
        }
      })
    }
    before.current = sandboxes
  }, [sandboxes])
  return ended
}
