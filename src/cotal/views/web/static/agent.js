// One agent: what it is doing or blocked on, its screen and its transcript.

import { Action, Age, Asking, Empty, Heading, href, html, State, stateOf, Time } from "./parts.js"
import { Write } from "./posts.js"
import { call, link, mesh, tables, useCall, useTables } from "./store.js"
import { useEffect, useState } from "./vendor/libraries.js"

const SCREEN_PAUSE_MS = 300

const shellWord = (name) => (/^\w[\w.-]*$/.test(name) ? name : `'${name.replaceAll("'", "'\\''")}'`)

function Screen({ who }) {
  const [{ text, error }, setScreen] = useState({})
  useEffect(() => {
    let watching = true
    ;(async () => {
      for (let screen = {}; watching && !screen.ended; ) {
        setScreen((screen = await call("screen", { agent: who.key, offset: screen.offset })))
        await new Promise((resolve) => setTimeout(resolve, SCREEN_PAUSE_MS))
      }
    })().catch((error) => setScreen({ error: error.message }))
    return () => (watching = false)
  }, [link.generation, who.status === "offline"])
  return html`
    <section class="card">
      <header><h2>Screen</h2><span class="hint">To type here: <code>cotal attach ${shellWord(who.name)}</code></span></header>
      ${error ? html`<${Empty} title="No screen">${error}<//>` : html`<pre class="screen" tabindex="0" aria-label="Screen">${text}</pre>`}
    </section>`
}

function Transcript({ place }) {
  useTables("transcripts")
  const { result, error } = useCall("conversation", { place }, tables.transcripts.get(place)?.seq)
  return html`
    <section class="card">
      <header><h2>Transcript</h2></header>
      <div class="log" tabindex="0" aria-label="Transcript"><div>
        ${result?.map((post) => html`<div class="entry" key=${post.key}><${Time} ms=${post.ts} /><pre>${post.text}</pre></div>`)}
        ${(error || result?.length === 0) && html`<${Empty} title="Nothing to show">${error ?? "Its host has mirrored nothing yet."}<//>`}
      </div></div>
    </section>`
}

function Standing({ who }) {
  const blocked = who.health === "blocked"
  const facts = {
    Role: who.role && `@${who.role}`,
    Tags: who.tags,
    Host: who.host,
    Model: who.model,
    Channels: who.channels.length > 0 && who.channels.map((name) => [html`<a href=${href("place", `#${name}`)}>#${name}</a>`, " "]),
    Unread: who.unread > 0 && who.unread.toLocaleString(),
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

export function Agent({ id }) {
  useTables("team")
  const who = tables.team.get(id)
  if (!who) return html`<div class="page"><${Empty} title="This agent is not on the roster">It has left, or has never joined.<//></div>`
  const { acts } = mesh()
  return html`
    <div class="page fill">
      <${Heading} title=${who.name} about=${who.description}>
        ${acts && html`
          ${["held", "failed"].includes(who.health) && html`<${Action} name="wake" args=${{ agent: id }} kind="primary">Wake<//>`}
          ${who.kind === "agent" && html`<${Action} name="pause" args=${{ agent: id, paused: !who.paused }}>${who.paused ? "Unpause" : "Pause"}<//>`}
          <${Write} to=${who.name} />
          ${who.managed && html`
            <${Asking} label="Stop" kind="danger" title="Stop ${who.name}?" name="stop" args=${{ agent: id }} submit="Stop">
              <p>It will end, with every process that it started.</p>
            <//>`}`}
      <//>
      <${Standing} who=${who} />
      <div class="columns">
        ${acts && who.managed && html`<${Screen} who=${who} />`}
        ${who.transcript && html`<${Transcript} place=${who.transcript} />`}
      </div>
    </div>`
}
