// One user's way through the console. It runs against a fake node, and against Xen.

import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { test } from 'node:test'

import { apiOf, confirm, follow, gateway, openConsole, press, see, settle, type } from './browser.js'

const key = process.env.EDERA_API_KEY
const api = apiOf(key)
// Only a fake node has this address, at which a test makes things happen to it.
const fake = process.env.FAKE_NODE_URL

async function openPreview(page, port) {
  await follow(page, 'Ports')
  const row = page.getByRole('row').filter({ has: page.getByRole('cell', { name: port, exact: true }) })
  await press(row, 'Make a preview')
  const [preview] = await Promise.all([page.context().waitForEvent('page'), follow(row, 'Open the preview')])
  await follow(preview, 'Next')
  return { preview, row, url: await row.getByRole('link').getAttribute('href') }
}

test('a sandbox, its terminal, its children, its preview and its grants', async (t) => {
  const page = await openConsole(t, key)
  let port, otherPort

  await t.test('create a sandbox, and type in its terminal', async () => {
    await see(page, 'This namespace has no sandboxes.')
    assert.equal(page.url(), gateway + '/console/')
    await press(page, 'New sandbox')
    await page.getByLabel('Name').fill('agent')
    await confirm(page, 'Start')
    await type(page, 'word=é$((6 * 7)); echo "<$word>"', /<é42>/)
    await page.reload()
    await type(page, 'echo "[$word]"', /\[é42]/)

    const site = readFileSync(new URL('site.py', import.meta.url), 'utf8')
    await api('POST', '/files?path=site.py', site, { 'E2b-Sandbox-Id': 'agent' })
    ;[, port] = await type(page, 'timeout 3600 python3 site.py port &', /port=(\d+);/)
    ;[, otherPort] = await type(page, 'timeout 3600 python3 site.py other &', /other=(\d+);/)
  })

  await t.test('fork it from the tree, and roll a child back', async () => {
    await follow(page, 'Lineage')
    await page.getByRole('button', { name: 'agent running' }).click()
    await press(page, 'Fork')
    await confirm(page, 'Fork')
    await page.locator('.point.snapshot').getByText('private').waitFor()
    const child = page.locator('.point.sandbox').nth(1)
    await child.getByText('private').waitFor()
    const [{ sandboxID }] = await api('GET', '/v2/sandboxes')
    const inChild = { 'E2b-Sandbox-Id': sandboxID }
    await api('POST', '/files?path=mistake', 'text', inChild)

    await child.click()
    await press(page, 'Roll back')
    await confirm(page, 'Roll back')
    if (!fake) {
      await assert.rejects(api('GET', '/files?path=mistake', undefined, inChild), /not_found/)
      await follow(page, 'Open this sandbox')
      await type(page, 'echo "($word)"', /\(é42\)/)
    }
    await press(page, 'Kill')
    await confirm(page, 'Kill')
    await follow(page, 'Sandboxes')
    await see(page.getByRole('table', { name: 'Ended sandboxes' }), 'it was killed')
    await follow(page, 'agent')
  })

  await t.test('open a preview with a WebSocket', async () => {
    const { preview, row, url } = await openPreview(page, port)
    await see(preview, 'hello, with the cookies <>')
    assert.equal(preview.url(), new URL('/next', url).href)

    const status = await preview.evaluate(async (api) => (await fetch(api + '/v2/sandboxes')).status, gateway)
    assert.equal(status, 401)
    const secrets = () => [document.cookie, sessionStorage.length, localStorage.length, window.opener]
    assert.deepEqual(await preview.evaluate(secrets), ['', 0, 0, null])

    // The first site lets any page read it, so only the gateway stands between it and a neighbour's page.
    const neighbour = await page.context().newPage()
    await neighbour.goto((await api('POST', '/sandboxes/agent/previews', { port: Number(otherPort) })).url)
    await neighbour.getByRole('link', { name: 'Next' }).waitFor()
    const read = async (url) => (await fetch(url, { credentials: 'include' })).text()
    assert.match(await neighbour.evaluate(read, '/next'), /socket\.js/)
    await assert.rejects(neighbour.evaluate(read, preview.url()), /Failed to fetch/)
    await neighbour.close()

    const stranger = await page.context().newPage()
    await stranger.goto(url.replace(/.$/, (last) => (last === 'A' ? 'B' : 'A')))
    await see(stranger, 'altered or revoked')
    await stranger.close()
    await press(row, 'Revoke links')
    await confirm(page, 'Revoke')
    await preview.reload()
    await see(preview, 'altered or revoked')
    await preview.close()
  })

  await t.test('grant what was denied', async () => {
    if (fake) {
      await fetch(`${fake}/deny?target=api.github.test`, { method: 'POST' })
    } else {
      await follow(page, 'Terminal')
      await type(page, 'getent hosts api.github.test; echo "status=$?"', /status=\d/)
    }
    await follow(page, 'Network')
    const denial = page.getByRole('table', { name: 'Denials' }).getByRole('row', { name: 'api.github.test' })
    await press(denial.first(), 'Grant github')
    await page.getByRole('button', { name: 'Revoke github' }).waitFor()
    await settle(page)
    assert.ok((await api('GET', '/sandboxes/agent')).capabilities.includes('github'))
  })

  await t.test('see its commands, files, changes and usage', async () => {
    await follow(page, 'Commands')
    await page.locator('summary').filter({ hasText: 'command -v bash' }).getByText('running').waitFor()
    await follow(page, 'Files')
    await press(page, 'site.py')
    await see(page.getByRole('region'), 'serve_forever')
    if (!fake) {
      await follow(page, 'Changes')
      await page.getByRole('row', { name: /added.*site\.py/ }).waitFor()
      await follow(page, 'Usage')
      await page.getByRole('img', { name: /^Memory, at most [1-9]/ }).waitFor()
    }
    await follow(page, 'Terminal')
    await type(page, 'kill %1 %2; echo "stopped=$?"', /stopped=0/)
    await page.keyboard.type('wait; exit 3\n')
    await see(page, 'The shell has ended: exit status 3.')
  })
})
