// Prints how long a list of 1,000 sandboxes takes to show, from the end of the API's answer to the next frame.

import { test } from 'node:test'

import { openConsole } from './browser.js'

function measure() {
  const observer = new MutationObserver(() => {
    if (document.querySelectorAll('tbody tr').length === 1000) {
      observer.disconnect()
      const answer = performance.getEntriesByType('resource').find(({ name }) => name.includes('/overview'))
      requestAnimationFrame(() => setTimeout(() => (window.shownAfter = performance.now() - answer.responseEnd)))
    }
  })
  observer.observe(document, { childList: true, subtree: true })
}

test('a list of 1,000 sandboxes', async (t) => {
  const page = await openConsole(t, process.env.EDERA_API_KEY)
  await page.addInitScript(measure)
  const times = []
  for (let run = 0; run < 5; run++) {
    await page.reload()
    const time = await page.waitForFunction(() => window.shownAfter)
    times.push(Math.round(await time.jsonValue()))
  }
  t.diagnostic(`it shows ${times.join(', ')} ms after the answer`)
})
