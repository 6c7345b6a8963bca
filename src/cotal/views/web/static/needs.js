// What waits for the operator, with the way to settle each, and the notification that says so.

import { act, Action, Age, href, html, pure, State } from "./parts.js"
import { Reply } from "./posts.js"
import { listen, mesh, rows, tables, useTables } from "./store.js"
import { useRef } from "./vendor/libraries.js"

const LABELS = {
  blocked: "Blocked",
  checkpoint: "Approval",
  mail: "Wrote to you",
  failed: "Failed",
  held: "Loop held",
  stalled: "Stalled",
  stuck: "Stuck mail",
}
const URGENCY = Object.keys(LABELS)
const DRAWN = 100
const NOTIFIED = 3 // of those that come at once

export function Answer({ run, question: { step, schema } }) {
  const answer = (text, kind, label) => html`<${Action} name="answer" args=${{ run, step, text }} kind=${kind}>${label}<//>`
  if (schema === "boolean") return [answer("false", null, "Reject"), answer("true", "primary", "Approve")]
  const onSubmit = (event) => {
    event.preventDefault()
    act("answer", { run, step, text: event.target.elements.text.value || "true" })
  }
  const hint = schema === null || schema === undefined ? null : JSON.stringify(schema)
  return html`
    <form class="answer" onSubmit=${onSubmit}>
      <input name="text" aria-label="Answer" required=${!!hint} title=${hint} placeholder=${hint ?? "Empty approves"} autocomplete="off" />
      <button class="primary">Answer</button>
    </form>`
}

function target(need) {
  if (need.run) return href("run", need.run)
  return need.place ? href("place", need.place) : need.agent ? href("agent", need.agent) : undefined
}

function remedies(need) {
  if (need.question) return html`<${Answer} run=${need.run} question=${need.question} />`
  if (need.kind === "mail") {
    return html`<${Action} name="mark_read" args=${{ mail: need.mail }}>Mark as read<//><${Reply} need=${need} />`
  }
  if (need.kind === "held" || need.kind === "failed") {
    return html`<${Action} name="wake" args=${{ agent: need.agent }}>${need.kind === "held" ? "Let it go on" : "Try again"}<//>`
  }
  return need.agent && html`<a class="button" href=${target(need)}>Look</a>`
}

const Need = pure(({ need }) => html`
  <li class="need">
    <${State} state=${need.kind}>${LABELS[need.kind]}<//>
    <p>
      <a class="name" href=${target(need)}>${need.who}</a>${" "}
      <span class=${need.kind === "blocked" ? "mono" : null}>${need.what}</span>
    </p>
    <${Age} since=${need.since} />
    <div class="buttons">${mesh().acts && remedies(need)}</div>
  </li>`)

export function Needs() {
  useTables("needs")
  const needs = rows("needs").sort((one, other) => URGENCY.indexOf(one.kind) - URGENCY.indexOf(other.kind) || one.since - other.since)
  // Under the pointer, newcomers join at the end: a click must not land on another row's Approve.
  const list = useRef()
  const order = useRef(new Map())
  const place = (need) => order.current.get(need.key) ?? order.current.size
  if (list.current?.matches(":hover")) needs.sort((one, other) => place(one) - place(other))
  order.current = new Map(needs.map((need, index) => [need.key, index]))
  if (!needs.length) return html`<section class="card calm" aria-label="Needs you"><${State} state="completed">Nobody needs you<//></section>`
  return html`
    <section class="card needs" aria-label="Needs you">
      <header><h2>Needs you <span class="badge">${needs.length}</span></h2></header>
      <ul ref=${list}>${needs.slice(0, DRAWN).map((need) => html`<${Need} key=${need.key} need=${need} />`)}</ul>
    </section>`
}

export function announceNeeds() {
  listen((changed, afresh) => {
    if (!changed.has("needs")) return
    document.title = `${tables.needs.size ? `(${tables.needs.size}) ` : ""}${mesh().space} · Cotal`
    if (afresh || document.hasFocus() || window.Notification?.permission !== "granted") return
    for (const need of changed.get("needs").slice(0, NOTIFIED)) {
      const notice = new Notification(`${LABELS[need.kind]}: ${need.who}`, { body: need.what, tag: need.key })
      notice.onclick = () => (window.focus(), location.assign(href("overview")))
    }
  })
}
