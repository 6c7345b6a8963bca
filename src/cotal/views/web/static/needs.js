// What waits for the operator, with the way to settle each, and the notification that says so.

import { Answer, Decide, fitsInRow } from "./answers.js"
import { Action, Dialog, Opens, useSteadyRows } from "./forms.js"
import { Age, Countdown, href, html, pure, State } from "./parts.js"
import { ReplyDialog, Unread } from "./posts.js"
import { listen, mesh, rows, tables, useTables } from "./store.js"
import { AgentTerminal } from "./terminal.js"
import { useRef, useState } from "./vendor/libraries.js"

const LABELS = {
  blocked: "Blocked",
  launch: "Not started",
  checkpoint: "Approval",
  landing: "Landing",
  mail: "Wrote to you",
  notice: "Notice",
  failed: "Failed",
  run: "Run failed",
  held: "Loop held",
  stalled: "Stalled",
  stuck: "Stuck mail",
}
const URGENCY = Object.keys(LABELS)
const DRAWN = 100
const NOTIFIED = 3 // of those that come at once

function target(need) {
  if (need.run) return href("run", need.run)
  return need.place ? href("place", need.place) : need.agent ? href("agent", need.agent) : undefined
}

function remedies(need) {
  const { kind, mail, agent, approval } = need
  if (need.question) return html`<${Answer} need=${need} />`
  if (need.landing || (approval && !approval.terminalOnly)) return html`<${Decide} need=${need} />`
  if (mail.length) {
    return html`
      <${Action} name="mark_read" args=${{ mail }}>Mark as read<//>
      ${kind === "mail" ? html`<${Opens} label="Reply"><${ReplyDialog} need=${need} /><//>` : html`
        <${Opens} label="Read">
          <${Dialog} title="From ${need.who}" name="mark_read" args=${{ mail }} submit="Mark as read" wide><${Unread} need=${need} /><//>
        <//>`}`
  }
  const who = tables.team.get(agent)
  const wakes = kind === "held" || kind === "failed"
  return html`
    <${Action} name="dismiss" args=${{ need: need.key }}>Dismiss<//>
    ${approval && html`<${Decide} need=${need} />`}
    ${kind === "run" && html`<${Action} name="retry" args=${{ run: need.run }}>Retry<//>`}
    ${wakes && html`<${Action} name="wake" args=${{ agent }}>${kind === "held" ? "Let it go on" : "Try again"}<//>`}
    ${who?.resumable && html`<${Action} name="resume" args=${{ agent }}>Resume<//>`}
    ${!wakes && who?.managed && who.process !== "stopped" && html`
      <${Opens} label="Terminal" kind=${kind === "blocked" || kind === "launch" ? "primary" : null}>
        <${Dialog} title=${who.name} wide><${AgentTerminal} agent=${agent} focus /><//>
      <//>`}`
}

/** What can be approved in the row is shown exactly, and the rest as a summary. */
function What({ need: { kind, what, approval, question, branch } }) {
  if (approval?.details && !approval.questions?.length && fitsInRow(approval.details)) {
    return html`<span class="mono exact">${approval.tool}: ${approval.details}</span> <span class="hint">${approval.note}</span>`
  }
  if (question) {
    return html`
      ${branch && html`<span class="badge quiet">${branch}</span> `}
      <span class="exact">${fitsInRow(question.asks) ? question.asks : what.replace(`[${branch}] `, "")}</span>
      ${question.deadlineAt > 0 && html` <span class="hint"><${Countdown} until=${question.deadlineAt} /></span>`}`
  }
  return html`<span class=${kind === "blocked" && !approval?.questions?.length ? "mono" : null}>${what}</span>`
}

const Need = pure(({ need }) => html`
  <li class="need">
    <${State} state=${need.kind}>${LABELS[need.kind]}<//>
    <p><a class="name" href=${target(need)}>${need.who}</a>${" "}<${What} need=${need} /></p>
    <${Age} since=${need.since} />
    <div class="buttons">${mesh().acts && remedies(need)}</div>
  </li>`)

/** With `only`, just the rows that pass that test, and nothing if there is none. */
export function Needs({ only }) {
  useTables("needs", "team")
  const [most, setMost] = useState(DRAWN)
  const needs = rows("needs").filter((need) => !only || only(need))
  needs.sort((one, other) => URGENCY.indexOf(one.kind) - URGENCY.indexOf(other.kind) || one.since - other.since)
  // Under the pointer, newcomers join at the end, so that the row being aimed at stays where it is.
  const list = useSteadyRows()
  const order = useRef(new Map())
  const place = (need) => order.current.get(need.key) ?? order.current.size
  if (list.current?.matches(":hover")) needs.sort((one, other) => place(one) - place(other))
  order.current = new Map(needs.map((need, index) => [need.key, index]))
  if (!needs.length) return !only && html`<section class="card calm" aria-label="Needs you" tabindex="-1"><${State} state="completed">Nobody needs you<//></section>`
  return html`
    <section class="card needs" aria-label="Needs you" tabindex="-1">
      ${!only && html`<header><h2>Needs you <span class="badge">${needs.length}</span></h2></header>`}
      <ul ref=${list}>
        ${needs.slice(0, most).map((need) => html`<${Need} key=${need.key} need=${need} process=${tables.team.get(need.agent)?.process} />`)}
        ${needs.length > most && html`<li><button class="earlier" onClick=${() => setMost(most + DRAWN)}>Show more</button></li>`}
      </ul>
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
