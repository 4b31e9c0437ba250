// Bundles src/ into dist/, which is committed so that building the gateway needs only Go.
// With --check, it fails if dist/ is not what src/ gives.

import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { basename } from 'node:path'

import { build } from 'esbuild'

const { outputFiles } = await build({
  entryPoints: ['src/main.tsx', 'src/index.html', 'src/icon.svg'],
  loader: { '.html': 'copy', '.svg': 'copy' },
  outdir: 'dist',
  bundle: true,
  minify: true,
  // The terminal's library gets a file of its own, which only a terminal loads and which seldom changes.
  splitting: true,
  chunkNames: '[name]-[hash]',
  format: 'esm',
  target: ['chrome120', 'firefox120', 'safari17'],
  legalComments: 'none',
  write: false,
})
const files = new Map(outputFiles.map((file) => [basename(file.path), file.text]))

const libraries = Object.keys(JSON.parse(readFileSync('package.json')).dependencies)
const licence = (name) => `${name}\n\n${readFileSync(`node_modules/${name}/LICENSE`, 'utf8')}`
files.set('licences.txt', libraries.map(licence).join('\n\n'))

if (process.argv.includes('--check')) {
  const present = readdirSync('dist')
  if (
    present.length !== files.size ||
    present.some((name) => files.get(name) !== readFileSync(`dist/${name}`, 'utf8'))
  ) {
    console.error('sandbox/console/dist is out of date: run "make console"')
    process.exit(1)
  }
} else {
  rmSync('dist', { recursive: true, force: true })
  mkdirSync('dist')
  files.forEach((text, name) => writeFileSync(`dist/${name}`, text))
}
