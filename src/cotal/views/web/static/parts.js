// Small parts that every page uses. Text only ever enters the page as text nodes, and the CSP forbids any other way.

import { Component, h, htm, useEffect, useState } from "./vendor/libraries.js"

export const html = htm.bind(h)

export const href = (page, ...keys) => ["#", page, ...keys.map(encodeURIComponent)].join("/")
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

export function stateOf(who) {
  if (who.stuck) return "starting"
  if (who.process === "stopped") return "stopped"
  return ["stalled", "failed", "held", "paused"].includes(who.health) ? who.health : who.status
}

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

export const Countdown = ({ until }) => useClock(() => {
  const left = until - Date.now()
  return left <= 0 ? "expired" : `expires in ${duration(left)}`
})

export const Segments = ({ label, options, value, onChange }) => html`
  <div class="segments" role="group" aria-label=${label}>
    ${Object.entries(options).map(([key, name]) => html`<button aria-pressed=${key === value} onClick=${() => onChange(key)}>${name}</button>`)}
  </div>`
