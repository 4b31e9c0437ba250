import { useEffect, useState } from 'preact/hooks'

export interface Polled<Value> {
  /** The latest value, which stays after a failure. */
  value?: Value
  error?: unknown
  refresh: () => void
}

/**
 * Loads a value, and again some seconds after each answer. A page that is hidden loads nothing,
 * so it keeps no sandbox awake. The value is dropped when `subject` changes.
 */
export function usePoll<Value>(
  subject: string,
  load: (signal: AbortSignal) => Promise<Value>,
  seconds = Infinity,
): Polled<Value> {
  const [state, setState] = useState<{ subject: string; value?: Value; error?: unknown }>()
  const [round, setRound] = useState(0)
  useEffect(() => {
    const stop = new AbortController()
    let timer: number | undefined
    const poll = async (): Promise<void> => {
      if (document.hidden) {
        document.addEventListener('visibilitychange', () => void poll(), { once: true, signal: stop.signal })
        return
      }
      const result = await load(stop.signal).then(
        (value) => ({ value, error: undefined }),
        (error: unknown) => ({ error }),
      )
      if (!stop.signal.aborted) {
        setState((before) => ({ ...(before?.subject === subject && before), subject, ...result }))
        timer = Number.isFinite(seconds) ? setTimeout(() => void poll(), seconds * 1000) : undefined
      }
    }
    void poll()
    return () => {
      stop.abort()
      clearTimeout(timer)
    }
  }, [subject, round, seconds])
  return { ...(state?.subject === subject && state), refresh: () => setRound((n) => n + 1) }
}
