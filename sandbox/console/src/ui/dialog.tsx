import type { ComponentChildren, VNode } from 'preact'
import { useId, useLayoutEffect, useRef } from 'preact/hooks'

/** A question for the user. `submit` gets a function that returns the value of a field by its name. */
export interface Question {
  title: string
  verb: string
  /** If this is set, the answer loses something, and the focus starts on Cancel. */
  destroys?: boolean
  body: ComponentChildren
  submit?: (field: (name: string) => string) => void
}

export function Dialog({ question, close }: { question: Question; close: () => void }): VNode {
  const dialog = useRef<HTMLDialogElement>(null)
  const title = useId()
  useLayoutEffect(() => dialog.current?.showModal(), [])
  const submit = (form: HTMLFormElement): void => {
    const data = new FormData(form)
    question.submit?.((name) => ((data.get(name) as string | null) ?? '').trim())
  }
  return (
    <dialog ref={dialog} aria-labelledby={title} onClose={close}>
      <form method="dialog" onSubmit={(event) => submit(event.currentTarget)}>
        <h2 id={title}>{question.title}</h2>
        {question.body}
        <div class="buttons">
          <button type="button" autofocus={question.destroys} onClick={() => dialog.current?.close()}>
            Cancel
          </button>
          <button class={question.destroys ? 'destroys' : 'primary'} disabled={!question.submit}>
            {question.verb}
          </button>
        </div>
      </form>
    </dialog>
  )
}

export function Field({ label, hint, children }: { label: string; hint?: string; children: ComponentChildren }): VNode {
  return (
    <label class="field">
      <span>
        {label} {hint && <small class="dim">{hint}</small>}
      </span>
      {children}
    </label>
  )
}
