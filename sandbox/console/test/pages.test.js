// What needs no zone. Each test has a namespace of its own on a fake node.

import assert from 'node:assert/strict'
import { test } from 'node:test'

import { apiOf, confirm, follow, gateway, openConsole, press, see, settle } from './browser.js'

async function act(what, query = {}) {
  const response = await fetch(`${process.env.FAKE_NODE_URL}/${what}?${new URLSearchParams(query)}`, { method: 'POST' })
  assert.ok(response.ok)
  return response.text()
}

async function tenant() {
  const key = await act('tenant')
  const api = apiOf(key)
  const create = (name, more) => api('POST', '/v2/sandboxes', { name, timeout: 3600, ...more })
  return { key, api, create }
}

const rows = (page) => page.getByRole('table', { name: 'Sandboxes', exact: true }).locator('tbody tr')

test('a key signs in, and sees its namespace alone', async (t) => {
  const [ours, theirs] = [await tenant(), await tenant()]
  await ours.create('ours')
  await theirs.create('theirs')
  const page = await openConsole(t)
  await page.getByLabel('API key').fill('e2b_00')
  await press(page, 'Sign in')
  await see(page.getByRole('alert'), 'does not know that key')
  await page.getByLabel('API key').fill(` ${ours.key} `)
  await press(page, 'Sign in')
  await see(page, 'ours')
  assert.equal(await rows(page).count(), 1)
  assert.deepEqual(await page.context().cookies(), [])
  await follow(page, 'Key')
  await see(page, '1 of 2000')
  await press(page, 'Sign out')
  await page.reload()
  await page.getByLabel('API key').waitFor()
})

test('the list is live, searchable, and says why', async (t) => {
  const { key, api, create } = await tenant()
  await create('first', { metadata: { task: 'Parser' } })
  const page = await openConsole(t, key)
  await see(page, '64 MiB private, 192 MiB shared')
  await create('second')
  await api('POST', '/sandboxes/second/pause')
  await see(rows(page), 'suspended')
  await act('crash', { id: (await create('third')).sandboxID })
  await see(rows(page), "its zone's kernel crashed")

  await page.getByRole('searchbox').fill('task=parser RUNNING')
  await see(page, '1 sandbox')
  await see(rows(page), 'first')
  await page.getByLabel('State').selectOption('failed')
  await see(page, 'No sandbox matches.')

  await page.context().setOffline(true)
  await see(page.getByRole('alert'), 'cannot be reached')
  await page.context().setOffline(false)
  await page.getByRole('alert').waitFor({ state: 'detached' })
})

test('looking at a suspended sandbox does not wake it', async (t) => {
  const { key, api, create } = await tenant()
  await create('idle', { autoPause: true, autoResume: { enabled: true } })
  await api('POST', '/sandboxes/idle/pause')
  const page = await openConsole(t, key)
  await follow(page, 'idle')
  const texts = {
    Commands: 'is suspended',
    Usage: 'no measurements',
    Files: 'is suspended',
    Ports: 'Nothing listens',
    Changes: 'is suspended',
    Network: 'Nothing has been refused',
  }
  for (const [tab, text] of Object.entries(texts)) {
    await follow(page, tab)
    await see(page, text)
  }
  assert.equal((await api('GET', '/sandboxes/idle')).status, 'suspended')
})

test('a suspended sandbox is forked and rolled back from the tree', async (t) => {
  const { key, api, create } = await tenant()
  await create('asleep')
  await api('POST', '/sandboxes/asleep/snapshots', { name: 'good' })
  const page = await openConsole(t, key)
  await follow(page, 'Lineage')
  for (const action of ['Fork', 'Roll back']) {
    await api('POST', '/sandboxes/asleep/pause')
    await page.getByRole('button', { name: 'asleep suspended' }).click()
    await press(page, action)
    await see(page.getByRole('dialog'), 'is resumed first')
    await confirm(page, action)
    await page.getByRole('button', { name: 'asleep running' }).waitFor()
  }
  assert.equal((await api('GET', '/v2/sandboxes')).length, 2)
})

test('what holds HTML or escape sequences stays text', async (t) => {
  const hostile = '<img src=x onerror=alert(1)>\x1b[2J\u202e'
  const shown = '<img src=x onerror=alert(1)>\\x1b[2J\\u202e'
  const { key, api, create } = await tenant()
  await create('victim', { metadata: { [hostile]: hostile } })
  const inside = { 'E2b-Sandbox-Id': 'victim' }
  await api('POST', `/files?path=${encodeURIComponent(hostile)}`, hostile, inside)
  await act('deny', { target: hostile })
  await act('run', { key, id: 'victim', script: `echo '${hostile}'` })
  const { buildID } = await api('POST', '/v3/templates', { name: 'built' })
  const steps = [{ type: 'RUN', args: [`echo '${hostile}'; exit 1`] }]
  await api('POST', `/v2/templates/built/builds/${buildID}`, { fromTemplate: 'base', steps })

  const page = await openConsole(t, key)
  const check = async (within = page) => {
    await see(within, shown)
    assert.equal(await page.locator('main img').count(), 0)
  }
  await check()
  await follow(page, 'victim')
  await follow(page, 'Network')
  await check(page.getByRole('table', { name: 'Denials' }))
  await follow(page, 'Commands')
  await page.locator('summary').filter({ hasText: shown }).first().click()
  await check(page.getByRole('region'))
  await follow(page, 'Files')
  await press(page, shown)
  await check(page.getByRole('region'))
  await follow(page, 'Templates')
  await follow(page, 'built')
  await see(page.getByRole('alert'), 'exited with 1')
  await check(page.getByRole('region'))
})

test('the keyboard alone forks and kills, and nothing is destroyed unasked', async (t) => {
  const { key, api, create } = await tenant()
  await create('root')
  await api('POST', '/sandboxes/root/snapshots', { name: 'good' })
  const page = await openConsole(t, key)
  const focused = () => page.evaluate(() => document.activeElement.textContent)
  const tabTo = async (text) => {
    for (let presses = 0; !(await focused()).startsWith(text); presses++) {
      assert.ok(presses < 30, `Tab does not lead to ${text}`)
      await page.keyboard.press('Tab')
    }
  }
  const choose = async (text) => {
    await tabTo(text)
    await page.keyboard.press('Enter')
  }
  await see(page, 'root')
  await choose('Lineage')
  await see(page, 'good')
  await tabTo('root')
  await page.keyboard.press('ArrowRight')
  await page.keyboard.press('Enter')
  await page.getByRole('heading', { name: 'good' }).waitFor()
  await choose('Fork')
  await page.getByLabel('Copies').press('Enter')
  await page.locator('.point').nth(2).waitFor()
  await settle(page)

  await choose('Delete')
  await page.getByRole('dialog').waitFor()
  assert.equal(await focused(), 'Cancel')
  await page.keyboard.press('Enter')
  await page.locator('dialog').waitFor({ state: 'detached' })
  assert.equal((await api('GET', '/snapshots')).length, 1)

  await page.getByRole('button', { name: 'root running' }).click()
  await press(page, 'Snapshot')
  await page.getByLabel('Name').fill('good')
  await press(page.getByRole('dialog'), 'Save')
  await see(page.getByRole('alert'), 'is called good already')
  await press(page, 'Dismiss')
  await press(page, 'Kill')
  await confirm(page, 'Kill')
  await page.locator('.point.ended').waitFor()
  assert.equal(await page.locator('.point').count(), 3)
})

test('every page fits a phone, and follows the dark theme', async (t) => {
  const { key, api, create } = await tenant()
  const { sandboxID } = await create('a-name-that-is-long'.repeat(3), { metadata: { note: 'word'.repeat(100) } })
  await api('POST', `/sandboxes/${sandboxID}/fork`, { count: 2, snapshot: {} })
  const page = await openConsole(t, key, { viewport: { width: 360, height: 700 }, colorScheme: 'dark' })
  const tabs = ['commands', 'files', 'changes', 'usage', 'ports', 'network'].map(
    (tab) => `sandboxes/${sandboxID}/${tab}`,
  )
  for (const route of ['sandboxes', 'lineage', 'templates', 'templates/base', 'key', ...tabs]) {
    await page.goto(`${gateway}/console/#/${route}`)
    await page.reload()
    await page.getByRole('heading', { level: 1 }).waitFor()
    await page.getByText('Loading…').first().waitFor({ state: 'detached' })
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, route)
  }
  assert.equal(await page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor), 'rgb(15, 20, 17)')
})
