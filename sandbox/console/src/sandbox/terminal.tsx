import type { VNode } from 'preact'
import { useEffect, useRef, useState } from 'preact/hooks'

import { messageOf, plain } from '../ui/text'
import { attach } from './shell'

export function Terminal({ id }: { id: string }): VNode {
  const element = useRef<HTMLDivElement>(null)
  const [end, setEnd] = useState<{ text: string; next: string }>()
  const [round, setRound] = useState(0)
  useEffect(() => {
    const stop = new AbortController()
    const run = async (): Promise<void> => {
      const { openScreen } = await import('./xterm')
      if (element.current && !stop.signal.aborted) {
        const screen = openScreen(element.current, stop.signal)
        screen.focus()
        const status = await attach(id, screen, stop.signal)
        setEnd({ text: `The shell has ended: ${plain(status)}.`, next: 'Start another' })
      }
    }
    setEnd(undefined)
    run().catch((error: unknown) => stop.signal.aborted || setEnd({ text: messageOf(error), next: 'Connect again' }))
    return () => stop.abort()
  }, [id, round])
  return (
    <>
      {end && (
        <div class="notice" role="status">
          <span>{end.text}</span>
          <button onClick={() => setRound(round + 1)}>{end.next}</button>
        </div>
      )}
      <div class="screen">
        <div ref={element} />
      </div>
      <p class="dim">The shell goes on when you leave this page. Shift+Tab takes the keyboard out of the terminal.</p>
    </>
  )
}
