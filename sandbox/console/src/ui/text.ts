import type { Sandbox, Snapshot } from '../api/types'

/** Control characters, and those that are invisible or turn the text around, except the joiner of emoji. */
const hidden = /(?![\n\t\u200d])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu

/** Shows the characters of a stranger's text that would otherwise act, or hide something. */
export function plain(text: string): string {
  return text.replaceAll('\r\n', '\n').replace(hidden, (character) => {
    const digits = (character.codePointAt(0) ?? 0).toString(16)
    return digits.length <= 2 ? '\\x' + digits.padStart(2, '0') : '\\u' + digits.padStart(4, '0')
  })
}

export function messageOf(error: unknown): string {
  const text = plain(error instanceof Error ? error.message : String(error))
  return text.charAt(0).toUpperCase() + text.slice(1)
}

export function bytes(count: number): string {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB']
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), units.length - 1)
  const scaled = count / 1024 ** power
  return `${Number(scaled.toFixed(scaled < 10 ? 1 : 0))} ${units[power]}`
}

function duration(milliseconds: number): string {
  const seconds = Math.max(Math.round(milliseconds / 1000), 0)
  if (seconds < 120) return `${seconds} s`
  if (seconds < 2 * 3600) return `${Math.round(seconds / 60)} min`
  if (seconds < 48 * 3600) return `${Math.round(seconds / 3600)} h`
  return `${Math.round(seconds / 86400)} d`
}

export const age = (time: string): string => duration(Date.now() - Date.parse(time))

export const timeUntil = (time: string): string => duration(Date.parse(time) - Date.now())

export const counted = (count: number, one: string, many: string): string => `${count} ${count === 1 ? one : many}`

export const sandboxName = (s: Sandbox): string => plain(s.name ?? s.sandboxID)

export const snapshotName = (s: Snapshot): string => plain(s.names[0] ?? s.snapshotID)
