import type { VNode } from 'preact'

import { storeKey } from '../api/key'
import { Field } from '../ui/dialog'
import { Failure } from '../ui/parts'

export function SignIn({ why, done }: { why?: string; done: (key: string) => void }): VNode {
  const submit = (event: Event, form: HTMLFormElement): void => {
    event.preventDefault()
    const data = new FormData(form)
    const key = (data.get('key') as string).trim()
    storeKey(key, data.has('lasting'))
    done(key)
  }
  return (
    <main class="signin">
      <form class="card" onSubmit={(event) => submit(event, event.currentTarget)}>
        <h1 class="brand">
          <img src="icon.svg" alt="" /> Edera
        </h1>
        {why && <Failure error={why} />}
        <Field label="API key">
          <input
            name="key"
            type="password"
            required
            pattern="\s*\w+\s*"
            title="A key has only letters, digits and _"
            placeholder="e2b_…"
            ref={(input) => input?.focus()}
          />
        </Field>
        <label>
          <input name="lasting" type="checkbox" /> Stay signed in on this device
        </label>
        <button class="primary">Sign in</button>
        <p class="dim">
          You will see the key’s namespace. An admin makes a key with <code>edera key create</code>.
        </p>
      </form>
    </main>
  )
}
