// This file is loaded only with the first terminal.

import { FitAddon } from '@xterm/addon-fit'
import { Terminal } from '@xterm/xterm'

/** Opens a terminal that fills an element until `signal` is aborted. */
export function openScreen(element: HTMLElement, signal: AbortSignal): Terminal {
  const screen = new Terminal({
    fontFamily: getComputedStyle(element).fontFamily,
    fontSize: 13,
    scrollback: 5000,
    theme: { background: '#101613', foreground: '#dfe7e2' },
    // A sandbox could otherwise make any text a link to anywhere.
    linkHandler: { activate: () => {} },
  })
  const fit = new FitAddon()
  screen.loadAddon(fit)
  screen.open(element)
  fit.fit()
  // The keyboard needs one way out, since the shell gets Tab itself.
  screen.attachCustomKeyEventHandler((event) => !(event.key === 'Tab' && event.shiftKey))
  const sizes = new ResizeObserver(() => fit.fit())
  sizes.observe(element)
  signal.addEventListener('abort', () => {
    sizes.disconnect()
    screen.dispose()
  })
  return screen
}
