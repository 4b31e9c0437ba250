import { useEffect, useState } from 'preact/hooks'

/** Returns the address of a page, such as #/sandboxes/ID/files. */
export const link = (...segments: string[]): string => '#/' + segments.map(encodeURIComponent).join('/')

export function go(...segments: string[]): void {
  location.hash = link(...segments)
}

function current(): string[] {
  try {
    return location.hash.split('/').slice(1).map(decodeURIComponent)
  } catch {
    return []
  }
}

export function useRoute(): string[] {
  const [route, setRoute] = useState(current)
  useEffect(() => {
    const update = (): void => setRoute(current())
    addEventListener('hashchange', update)
    return () => removeEventListener('hashchange', update)
  }, [])
  return route
}
