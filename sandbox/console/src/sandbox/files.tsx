import type { VNode } from 'preact'
import { useState } from 'preact/hooks'

import { call, sendInside } from '../api/inside'
import { path } from '../api/rest'
import type { Entry } from '../api/types'
import { useSession } from '../session'
import { Empty, Loaded, Output, Table } from '../ui/parts'
import { usePoll } from '../ui/poll'
import { bytes, plain } from '../ui/text'

const maxShown = 256 << 10
const maxEntries = 2000

const isDirectory = (entry: Entry): boolean => entry.type === 'FILE_TYPE_DIRECTORY'

/** Returns the beginning of a file. A sandbox may send more than it has said, or never stop. */
async function readStart(id: string, file: string, signal: AbortSignal): Promise<{ text: string; whole: boolean }> {
  const response = await sendInside(id, path`/files?path=${file}`, { signal })
  const reader = (response.body ?? new Blob().stream()).pipeThrough(new TextDecoderStream()).getReader()
  let text = ''
  while (text.length <= maxShown) {
    const { value } = await reader.read()
    if (value === undefined) {
      return { text, whole: true }
    }
    text += value
  }
  await reader.cancel()
  return { text: text.slice(0, maxShown), whole: false }
}

async function download(id: string, file: string): Promise<void> {
  const response = await sendInside(id, path`/files?path=${file}`, {})
  // With any other type, a browser might open the file as a page of the console's origin.
  const url = URL.createObjectURL(new Blob([await response.blob()], { type: 'application/octet-stream' }))
  Object.assign(document.createElement('a'), { href: url, download: file.split('/').at(-1) }).click()
  URL.revokeObjectURL(url)
}

export function FileView({ id, file }: { id: string; file: string }): VNode {
  const { perform } = useSession()
  const start = usePoll(file, (signal) => readStart(id, file, signal))
  return (
    <>
      <div class="row">
        <button onClick={() => perform('Downloading a file', () => download(id, file))}>Download</button>
        {start.value?.whole === false && <span class="dim">Only the first {bytes(maxShown)} are shown.</span>}
      </div>
      <Loaded from={start}>
        {({ text }) =>
          text.includes('\0') ? (
            <Empty title="This file is not text." />
          ) : (
            <Output label="The file’s contents">{plain(text)}</Output>
          )
        }
      </Loaded>
    </>
  )
}

function Directory({ id, dir, open }: { id: string; dir: string; open: (path: string) => void }): VNode {
  const listing = usePoll(
    dir,
    (signal) => call<{ entries?: Entry[] }>(id, '/filesystem.Filesystem/ListDir', { path: dir, depth: 1 }, signal),
    5,
  )
  const row = (entry: Entry): VNode => (
    <tr key={entry.name}>
      <td>
        <button class="link" onClick={() => open(entry.path)}>
          {plain(entry.name) + (isDirectory(entry) ? '/' : '')}
        </button>
        {entry.symlinkTarget && <span class="dim"> → {plain(entry.symlinkTarget)}</span>}
      </td>
      <td class="short">{isDirectory(entry) || bytes(Number(entry.size ?? 0))}</td>
      <td class="dim">
        <code>{plain(entry.permissions ?? '')}</code>
      </td>
    </tr>
  )
  return (
    <Loaded from={listing}>
      {({ entries = [] }) =>
        entries.length === 0 ? (
          <Empty title="This directory is empty." />
        ) : (
          <>
            {entries.length > maxEntries && (
              <p class="dim">
                Only {maxEntries} of {entries.length} entries are shown.
              </p>
            )}
            <Table label="Files" columns={['Name', 'Size', 'Mode']}>
              {entries
                .toSorted((a, b) => Number(isDirectory(b)) - Number(isDirectory(a)))
                .slice(0, maxEntries)
                .map(row)}
            </Table>
          </>
        )
      }
    </Loaded>
  )
}

function Steps({ to, open }: { to: string; open: (path: string) => void }): VNode {
  const names = to.split('/').filter(Boolean)
  return (
    <nav class="steps" aria-label="Path">
      {['', ...names].map((name, depth) => (
        <button class="link" onClick={() => open('/' + names.slice(0, depth).join('/'))}>
          {plain(name) + (depth < names.length || depth === 0 ? '/' : '')}
        </button>
      ))}
    </nav>
  )
}

export function Files({ id }: { id: string }): VNode {
  const [place, open] = useState('.')
  const stat = usePoll(place, (signal) =>
    call<{ entry: Entry }>(id, '/filesystem.Filesystem/Stat', { path: place }, signal),
  )
  return (
    <>
      <Steps to={stat.value?.entry.path ?? place} open={open} />
      <Loaded from={stat}>
        {({ entry }) =>
          isDirectory(entry) ? (
            <Directory id={id} dir={entry.path} open={open} />
          ) : (
            <FileView id={id} file={entry.path} />
          )
        }
      </Loaded>
    </>
  )
}
