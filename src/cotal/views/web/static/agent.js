// One agent: what it is doing or blocked on, its terminal and its transcript.

import { Action, Dialog, Opens } from "./forms.js"
import { Needs } from "./needs.js"
import { Age, Empty, Heading, href, html, State, stateOf, Time } from "./parts.js"
import { MessageDialog, usePages } from "./posts.js"
import { mesh, tables, useTables } from "./store.js"
import { AgentTerminal } from "./terminal.js"

function Transcript({ place }) {
  useTables("transcripts")
  const { page, error, earlier } = usePages(place, undefined, tables.transcripts.get(place)?.seq)
  return html`
    <section class="card">
      <header><h2>Transcript</h2></header>
      <div class="log" tabindex="0" aria-label="Transcript"><div>
        ${earlier && html`<button class="earlier repeats" onClick=${earlier}>Show earlier</button>`}
        ${page?.posts.map((post) => html`<div class="entry" key=${post.key}><${Time} ms=${post.ts} /><pre>${post.text}</pre></div>`)}
        ${(error || page?.posts.length === 0) && html`<${Empty} title="Nothing to show">${error ?? "Its host has mirrored nothing yet."}<//>`}
      </div></div>
    </section>`
}

function Standing({ who }) {
  const blocked = who.health === "blocked"
  const usage = tables.usage.get(who.name)
  const facts = {
    Role: who.role && `@${who.role}`,
    Tags: who.tags,
    Host: who.host,
    Model: who.model || usage?.title, // a resumed host may name none until it answers
    Channels: who.channels.length > 0 && who.channels.map((name) => [html`<a href=${href("place", `#${name}`)}>#${name}</a>`, " "]),
    Unread: who.unread > 0 && who.unread.toLocaleString(),
    Worktree: who.tree && html`<a href=${href("diff", who.tree)}>Show its changes</a>`,
    Today: usage && `${usage.tokens} tokens, ${usage.cost}`,
    Context: usage?.context,
    Id: who.key,
  }
  return html`
    <section class="card standing ${who.cause && who.status !== "offline" && "needs"}">
      <p>
        <${State} state=${stateOf(who)}>${blocked ? "Blocked on" : null}<//>
        <span class=${blocked ? "mono" : null}>${blocked ? who.activity || "approval or input" : (who.status !== "offline" && who.cause) || who.activity}</span>
        <${Age} since=${who.since} />
      </p>
      <dl>${Object.entries(facts).map(([name, value]) => value && html`<div><dt>${name}</dt><dd>${value}</dd></div>`)}</dl>
    </section>`
}

function Controls({ who }) {
  const args = { agent: who.key }
  return html`
    ${who.resumable && html`<${Action} name="resume" args=${args} kind="primary">Resume<//>`}
    ${who.kind === "agent" && html`<${Action} name="pause" args=${{ ...args, paused: !who.paused }}>${who.paused ? "Unpause" : "Pause"}<//>`}
    ${["held", "failed"].includes(who.health) && html`<${Action} name="wake" args=${args} kind="primary">Wake<//>`}
    ${tables.usage.get(who.name)?.context && who.status !== "offline" && html`<${Action} name="compact" args=${args}>Compact<//>`}
    <${Opens} label="Message"><${MessageDialog} to=${who.name} /><//>
    ${who.managed && html`
      <${Opens} label="Stop" kind="danger">
        <${Dialog} title="Stop ${who.name}?" name="stop" args=${args} submit="Stop" kind="danger"><p>It will end, with every process that it started.</p><//>
      <//>`}`
}

export function Agent({ id }) {
  useTables("team", "usage", "connection")
  const who = tables.team.get(id)
  if (!who) return html`<div class="page"><${Empty} title="This agent is not on the roster">It has left, or has never joined.<//></div>`
  const { acts, deletions } = mesh()
  return html`
    <div class="page fill">
      <${Heading} title=${who.name} about=${who.description}>${acts && html`<${Controls} who=${who} />`}<//>
      <${Standing} who=${who} />
      ${acts && html`<${Needs} only=${(need) => need.agent === id} />`}
      <div class="columns">
        ${acts && who.managed && who.process !== "stopped" && html`<section key="terminal" class="card"><${AgentTerminal} agent=${id} /></section>`}
        ${who.transcript && html`<${Transcript} key=${deletions} place=${who.transcript} />`}
      </div>
    </div>`
}
