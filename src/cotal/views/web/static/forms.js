// Buttons, dialogs and drafts. No action here happens twice, or hits something that the person has not had time to see.

import { draftOf, keepDraft } from "./keys.js"
import { html } from "./parts.js"
import { call, listen, mesh } from "./store.js"
import { useEffect, useLayoutEffect, useRef, useState } from "./vendor/libraries.js"

const STEADY_MS = 800 // how long a row must have stood still before it takes a click
const REST_MS = 400 // after an action, before its button takes another

// Clicks and keys

function ignoreIfHasty(event) {
  const target = event.target.closest("button, a")
  const repeated = event.detail > 1 && !target?.matches(".repeats")
  const unseen = event.detail > 0 && target?.matches("[aria-disabled=true] button")
  if (target && (repeated || unseen)) {
    event.preventDefault()
    event.stopPropagation()
  }
}
addEventListener("click", ignoreIfHasty, true)
addEventListener("mousedown", ignoreIfHasty, true) // or it would take the focus, and so the next Enter
addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && !event.shiftKey && event.preventDefault(), true)

/** Gives a ref for a list whose rows take no click just after they have appeared or moved. */
export function useSteadyRows() {
  const list = useRef()
  const [places] = useState(() => new WeakMap())
  const before = useRef([])
  useLayoutEffect(() => {
    const rows = [...(list.current?.children ?? [])]
    const same = rows.length === before.current.length && rows.every((row, index) => row === before.current[index])
    if (same && !list.current?.matches(":hover")) return // measuring costs a layout
    before.current = rows
    for (const row of rows) {
      if (places.get(row)?.top === row.offsetTop) continue
      clearTimeout(places.get(row)?.timer)
      row.ariaDisabled = "true"
      places.set(row, { top: row.offsetTop, timer: setTimeout(() => (row.ariaDisabled = null), STEADY_MS) })
    }
  })
  return list
}

// Focus goes to the enclosing section when its element has gone, and never on to another row's button.

let focused = []
addEventListener("focusin", ({ target }) => target.closest("dialog") || (focused = [target, target.closest("section[tabindex]")]))

function rescueFocus() {
  const [element, section] = focused
  if (document.activeElement !== document.body || !element || element.isConnected) return
  ;(section?.isConnected ? section : document.querySelector("main"))?.focus({ preventScroll: true })
}
listen(() => requestAnimationFrame(rescueFocus))

// Drafts. What is typed into a form is kept until it is sent, and forms with the same draft stay alike.

const draftName = (form) => `${mesh().space} ${form.dataset.draft}`
const twinsOf = (form) => [...document.forms].filter((other) => other.dataset.draft === form.dataset.draft)

function restoreDraft(form) {
  const saved = draftOf(draftName(form))
  for (const field of form.querySelectorAll("input, textarea, select")) {
    const values = saved.filter(([name]) => name === field.name).map(([, value]) => value)
    if (["checkbox", "radio"].includes(field.type)) field.checked = values.includes(field.value)
    else if (values.length) field.value = values[0]
  }
}

addEventListener("input", ({ target: { form } }) => {
  if (!form?.dataset.draft) return
  const fields = [...new FormData(form)]
  keepDraft(draftName(form), fields.some(([, value]) => value) ? fields : [])
  for (const twin of twinsOf(form)) if (twin !== form) (twin.reset(), restoreDraft(twin))
})

/** A form that calls `send` with its data and the button, one time at once. Its draft goes when that has worked. */
export function Form({ draft, send, children, ...attributes }) {
  const element = useRef()
  useLayoutEffect(() => draft && restoreDraft(element.current), [draft])
  const onSubmit = async (event) => {
    event.preventDefault()
    const form = element.current
    if (form.ariaBusy) return
    const texts = form.querySelectorAll("textarea")
    const setBusy = (busy) => ((form.ariaBusy = busy ? "true" : null), texts.forEach((text) => (text.readOnly = busy)))
    setBusy(true)
    if (await send(new FormData(form), event.submitter)) {
      keepDraft(draftName(form), [])
      for (const twin of draft ? twinsOf(form) : []) twin.reset()
    }
    setBusy(false)
  }
  return html`<form ref=${element} data-draft=${draft} onSubmit=${onSubmit} ...${attributes}>${children}</form>`
}

/** Enter submits, and Shift+Enter starts a line. */
export function submitOnEnter(event) {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault()
    event.target.form.requestSubmit()
  }
}

// Actions

export let showToast = () => {}

export function Toast() {
  const [toast, setToast] = useState(null)
  showToast = setToast
  useEffect(() => {
    const timer = setTimeout(setToast, toast?.failed || toast?.text.includes("\n") ? 10000 : 4000, null)
    return () => clearTimeout(timer)
  }, [toast])
  return html`<div role="status">${toast && html`<p class="toast ${toast.failed && "failed"}">${toast.text}</p>`}</div>`
}

/** Runs one of the controller's actions, shows its outcome, and says whether it worked. */
export const act = (name, args, onError = (text) => showToast({ text, failed: true })) =>
  call(name, args).then(
    (text) => (showToast({ text }), true),
    (error) => (onError(error.message), false),
  )

export function Action({ name, args, kind, children }) {
  const [busy, setBusy] = useState(false)
  const running = useRef(false)
  const set = (value) => setBusy((running.current = value))
  const run = () => running.current || (set(true), act(name, args).then(() => setTimeout(set, REST_MS, false)))
  return html`<button type="button" class=${kind} aria-disabled=${busy || null} onClick=${run}>${children}</button>`
}

// Dialogs. One is drawn apart from the row that opened it, so it stays as it was opened, whatever becomes of that row.

export let openDialog = () => {}
let dialogs = 0

export function DialogHost() {
  const [dialog, setDialog] = useState(null)
  openDialog = (content) => setDialog(content && html`<div key=${++dialogs} class="contents">${content}</div>`)
  return dialog
}

/** A button that opens its child, which is a dialog. */
export const Opens = ({ label, kind, children }) => html`<button type="button" class=${kind} onClick=${() => openDialog(children)}>${label}</button>`

/**
 * A form whose named fields, with `args`, are the arguments of the action `name`. `args` may also be a function of
 * the form's data and the button. `submit` is a button's label or a list of them, of which the last is the main one.
 */
export function Dialog({ title, name, args, submit = [], kind = "primary", wide, draft, onDone, children }) {
  const dialog = useRef()
  const [error, setError] = useState()
  useLayoutEffect(() => dialog.current.showModal(), [])
  const close = () => dialog.current?.close()
  const send = async (data, button) => {
    const given = typeof args === "function" ? args(data, button?.textContent) : { ...args, ...Object.fromEntries(data) }
    const worked = await act(name, given, (text) => (dialog.current?.open ? setError(text) : showToast({ text, failed: true })))
    if (worked) (close(), onDone?.())
    return worked
  }
  const labels = [submit].flat()
  return html`
    <dialog ref=${dialog} class=${wide && "wide"} aria-label=${title} onClose=${() => (openDialog(null), requestAnimationFrame(rescueFocus))}>
      <${Form} draft=${draft} send=${send}>
        <h2>${title}</h2>
        ${children}
        ${error && html`<p class="error" role="alert">${error}</p>`}
        <div class="buttons">
          <button type="button" onClick=${close}>Close</button>
          ${labels.map((label) => html`<button class=${label === labels.at(-1) ? kind : null}>${label}</button>`)}
        </div>
      <//>
    </dialog>`
}
