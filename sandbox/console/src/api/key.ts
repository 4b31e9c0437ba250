// The key stays in the browser's storage of this origin. It is never a cookie, so no other page can have it sent.

const item = 'edera-key'

export function storedKey(): string | null {
  return sessionStorage.getItem(item) ?? localStorage.getItem(item)
}

export function storeKey(key: string, lasting: boolean): void {
  forgetKey()
  const storage = lasting ? localStorage : sessionStorage
  storage.setItem(item, key)
}

export function forgetKey(): void {
  sessionStorage.removeItem(item)
  localStorage.removeItem(item)
}

/** Signs in with the key of a link such as /console/#key=KEY, and takes that out of the address. */
export function takeKeyFromAddress(): boolean {
  const key = /^#key=(\w+)$/.exec(location.hash)?.[1]
  if (key) {
    sessionStorage.setItem(item, key)
    history.replaceState(null, '', location.pathname)
  }
  return key !== undefined
}
