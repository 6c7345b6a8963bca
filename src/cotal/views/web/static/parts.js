// Small parts that every page uses. Text only ever enters the page as text nodes, and the CSP forbids any other way.

import { call } from "./store.js"
import { Component, h, htm, useEffect, useLayoutEffect, useRef, useState } from "./vendor/libraries.js"

export const html = htm.bind(h)

export const href = (page, key) => (key === undefined ? `#/${page}` : `#/${page}/${encodeURIComponent(key)}`)
export const plural = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`
export const byName = new Intl.Collator(undefined, { numeric: true }).compare

/** A component that is drawn again only when one of its properties is another object. */
export const pure = (View) =>
  class extends Component {
    shouldComponentUpdate(next) {
      return Object.keys(next).some((name) => next[name] !== this.props[name])
    }
    render(props) {
      return h(View, props)
    }
  }

export function duration(ms) {
  const seconds = Math.max(0, ms / 1000)
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "m"]].find(([size]) => seconds >= size) ?? [1, "s"]
  return `${Math.floor(seconds / size)}${unit}`
}

const tickers = new Set()
setInterval(() => document.hidden || tickers.forEach((tick) => tick()), 1000)

/** What `read` gives now, kept current each second. */
export function useClock(read) {
  const [, setValue] = useState(read)
  useEffect(() => {
    const tick = () => setValue(read())
    tickers.add(tick)
    return () => tickers.delete(tick)
  })
  return read()
}

export function Age({ since }) {
  const text = useClock(() => (since ? duration(Date.now() - since) : ""))
  return html`<span class="age">${text}</span>`
}

const timeOfDay = new Intl.DateTimeFormat(undefined, { timeStyle: "short" })
const dayAndTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" })
export const Time = ({ ms }) => html`<time>${(Date.now() - ms < 72e6 ? timeOfDay : dayAndTime).format(ms)}</time>`

export const stateOf = (who) => (["stalled", "failed", "held", "paused"].includes(who.health) ? who.health : who.status)
export const State = ({ state, children }) => html`<span class="state ${state}">${children ?? state}</span>`

export function Avatar({ name }) {
  const letters = [...name]
  const hue = letters.reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 360, 7)
  return html`<span class="avatar" aria-hidden="true" style=${{ "--hue": hue }}>${letters[0]}</span>`
}

export const Empty = ({ title, children }) => html`<div class="empty"><strong>${title}</strong><p>${children}</p></div>`

export const Heading = ({ title, about, children }) => html`
  <header class="heading">
    <div><h1>${title}</h1>${about && html`<p>${about}</p>`}</div>
    <div class="buttons">${children}</div>
  </header>`

let showToast = () => {}

export function Toast() {
  const [toast, setToast] = useState(null)
  showToast = setToast
  useEffect(() => {
    const timer = setTimeout(setToast, toast?.failed ? 10000 : 4000, null)
    return () => clearTimeout(timer)
  }, [toast])
  return html`<div role="status">${toast && html`<p class="toast ${toast.failed && "failed"}">${toast.text}</p>`}</div>`
}

/** Runs one of the controller's actions, shows its outcome, and says whether it worked. */
export const act = (name, args) =>
  call(name, args).then(
    (text) => (showToast({ text }), true),
    (error) => (showToast({ text: error.message, failed: true }), false),
  )

export function Action({ name, args, kind, children }) {
  const [busy, setBusy] = useState(false)
  const run = () => (setBusy(true), act(name, args).then(() => setBusy(false)))
  return html`<button type="button" class=${kind} disabled=${busy} onClick=${run}>${children}</button>`
}

/** A button that opens a form. Its named fields, with `args`, are the arguments of the action. */
export function Asking({ label, kind, ...form }) {
  const [open, setOpen] = useState(false)
  return html`
    <button type="button" class=${kind} onClick=${() => setOpen(true)}>${label}</button>
    ${open && html`<${Dialog} ...${form} kind=${kind} onClose=${() => setOpen(false)} />`}`
}

export function Dialog({ title, name, args, submit, kind, onClose, children }) {
  const dialog = useRef()
  const [{ busy, error }, setState] = useState({})
  useLayoutEffect(() => dialog.current.showModal(), [])
  const onSubmit = (event) => {
    event.preventDefault()
    setState({ busy: true })
    call(name, { ...args, ...Object.fromEntries(new FormData(event.target)) }).then(
      (text) => (showToast({ text }), dialog.current?.close()),
      (error) => setState({ error: error.message }),
    )
  }
  return html`
    <dialog ref=${dialog} onClose=${onClose} aria-label=${title}>
      <form onSubmit=${onSubmit}>
        <h2>${title}</h2>
        ${children}
        ${error && html`<p class="error" role="alert">${error}</p>`}
        <div class="buttons">
          <button type="button" onClick=${() => dialog.current.close()}>Close</button>
          <button class=${kind === "danger" ? kind : "primary"} disabled=${busy}>${submit}</button>
        </div>
      </form>
    </dialog>`
}

/** Enter submits, and Shift+Enter starts a line. */
export function submitOnEnter(event) {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault()
    event.target.form.requestSubmit()
  }
}
