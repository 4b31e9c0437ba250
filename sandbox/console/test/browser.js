// Drives the console in Chromium. EDERA_API_URL and EDERA_API_KEY name a gateway on loopback.

import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { after } from 'node:test'

import { chromium } from 'playwright-core'

export const gateway = process.env.EDERA_API_URL
assert.equal(new URL(gateway).hostname, '127.0.0.1', 'the tests use only a gateway on loopback')

// This only tells a hang from a slow machine.
const patience = Number(process.env.PATIENCE ?? 120) * 1000

const browser = await chromium.launch({
  executablePath: execFileSync('sh', ['-c', 'command -v chromium'], { encoding: 'utf8' }).trim(),
  args: [
    '--disable-gpu',
    '--no-proxy-server',
    '--ignore-certificate-errors',
    '--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP *.boxes.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
  ],
})
after(() => browser.close())

/** Returns a function that calls the REST API with a key. */
export function apiOf(key) {
  return async (method, path, body, headers = {}) => {
    const response = await fetch(gateway + path, {
      method,
      headers: { 'X-API-Key': key, 'Content-Type': 'application/json', ...headers },
      body: typeof body === 'string' ? body : JSON.stringify(body),
    })
    const text = await response.text()
    assert.ok(response.ok, `${method} ${path} gives ${text}`)
    return text && JSON.parse(text)
  }
}

/** Opens the console. The test fails if a script does, or if the console asks anything of another origin. */
export async function openConsole(t, key, options = {}) {
  const context = await browser.newContext({ viewport: { width: 1360, height: 800 }, ...options })
  context.setDefaultTimeout(patience)
  const page = await context.newPage()
  const faults = []
  page.on('pageerror', (error) => faults.push(error.stack))
  page.on('dialog', (dialog) => faults.push(`a script has said ${dialog.message()}`) && dialog.dismiss())
  page.on('request', (request) => request.url().startsWith(gateway + '/') || faults.push(request.url()))
  page.on('console', (message) => message.text().includes('Content Security Policy') && faults.push(message.text()))
  t.after(async () => {
    await context.close()
    assert.deepEqual(faults, [])
  })
  await page.goto(`${gateway}/console/${key ? '#key=' + key : ''}`)
  return page
}

export const press = (within, name) => within.getByRole('button', { name, exact: true }).click()

export const follow = (within, name) => within.getByRole('link', { name, exact: true }).click()

export const see = (within, text) => within.getByText(text).first().waitFor()

/** Waits until no change is in progress, and fails if one has failed. */
export async function settle(page) {
  await page.locator('.job.busy').waitFor({ state: 'detached' })
  assert.deepEqual(await page.locator('.job').allTextContents(), [])
}

/** Answers the open dialog with its main button, and waits for the change. */
export async function confirm(page, verb) {
  await press(page.getByRole('dialog'), verb)
  await page.locator('dialog').waitFor({ state: 'detached' })
  await settle(page)
}

/** Types a line into the terminal, and returns the first match of a pattern on its screen. */
export async function type(page, line, pattern) {
  await page.locator('.xterm-helper-textarea').focus()
  await page.keyboard.insertText(line)
  await page.keyboard.press('Enter')
  const row = page.locator('.xterm-rows > div').filter({ hasText: pattern }).first()
  return pattern.exec(await row.textContent())
}
