// The first page: who needs you, the team, and what it is saying.

import { Action, Dialog, Opens } from "./forms.js"
import { Needs } from "./needs.js"
import { Age, byName, Empty, Heading, href, html, pure, State, stateOf } from "./parts.js"
import { Feed, MessageDialog } from "./posts.js"
import { mesh, rows, tables, useCall, useTables } from "./store.js"
import { useState } from "./vendor/libraries.js"

const STATUSES = ["waiting", "working", "idle", "offline"]
const CROWD = 10 // from this size on, the team has a filter
const PAGE = 25

/** Working and idle agents are listed together, so that rows do not jump at every turn. */
const rank = (who) => (who.status === "offline" ? 2 : who.cause ? 0 : 1)

const Teammate = pure(({ who, usage }) => html`
  <li>
    <a class="teammate ${who.status}" href=${href("agent", who.key)}>
      <span class="name">${who.name}</span>
      <span class="about">${[who.role && `@${who.role}`, who.host, who.model, who.tags].filter(Boolean).join(" · ")}</span>
      <${State} state=${stateOf(who)} />
      <span class="doing">${(["failed", "held"].includes(who.health) && who.cause) || who.activity || who.description}</span>
      <span class="when">${usage && `${usage.cost === "unknown" ? `${usage.tokens} tokens` : usage.cost} · `}${who.unread > 0 && `${who.unread.toLocaleString()} unread · `}<${Age} since=${who.since} /></span>
    </a>
  </li>`)

function Team() {
  useTables("team", "usage")
  const [filter, setFilter] = useState("")
  const [most, setMost] = useState(PAGE)
  const team = rows("team")
  const matches = (who) => [who.name, who.role, who.host, who.model, who.tags, stateOf(who)].join(" ").toLowerCase().includes(filter)
  const shown = team.filter(matches).sort((one, other) => rank(one) - rank(other) || byName(one.name, other.name))
  return html`
    <section class="card team">
      <header>
        <h2>Team</h2>
        ${(team.length >= CROWD || filter) && html`
          <input type="search" aria-label="Filter the team" placeholder="Filter" onInput=${(event) => setFilter(event.target.value.toLowerCase())} />`}
      </header>
      <ul>
        ${shown.slice(0, most).map((who) => html`<${Teammate} key=${who.key} who=${who} usage=${tables.usage.get(who.name)} />`)}
        ${shown.length > most && html`<li><button class="earlier" onClick=${() => setMost(most + 4 * PAGE)}>Show more of ${shown.length.toLocaleString()}</button></li>`}
        ${!shown.length && html`<li>${team.length
          ? html`<${Empty} title="Nobody matches" />`
          : html`<${Empty} title="Nobody has joined yet">Start an agent with <code>cotal go</code>.<//>`}</li>`}
      </ul>
    </section>`
}

function Counts() {
  useTables("team", "connection")
  const team = rows("team")
  if (!team.length) return "Nobody is present."
  return html`<span class="counts">${STATUSES.map((status) => {
    const count = team.filter((who) => who.status === status).length
    return count > 0 && html`<${State} state=${status}>${count.toLocaleString()} ${status}<//>`
  })}${mesh().spentToday && html`<a class="hint" href=${href("usage")}>${mesh().spentToday} today</a>`}</span>`
}

function PauseAll() {
  useTables("team")
  const agents = rows("team").filter((who) => who.kind === "agent" && who.status !== "offline")
  const button = (paused, label) =>
    agents.some((who) => who.paused !== paused) && html`<${Action} name="pause" args=${{ agent: null, paused }}>${label}<//>`
  const resume = rows("team").some((who) => who.resumable) && html`<${Action} name="resume_all">Resume all<//>`
  return [resume, button(false, "Unpause all"), button(true, "Pause all")]
}

function StartDialog() {
  const { result = [] } = useCall("personas", {})
  const args = (data) => ({ ...Object.fromEntries(data), worktree: data.has("worktree") })
  return html`
    <${Dialog} title="Start an agent" name="start" args=${args} submit="Start" draft="start">
      <label>Persona <input name="persona" list="personas" autocomplete="off" placeholder="default, or an agent file in .cotal/agents" /></label>
      <datalist id="personas">${result.map((name) => html`<option value=${name} />`)}</datalist>
      <label>Name <input name="name" autocomplete="off" placeholder="By default, the one in its file" /></label>
      <label>Host <input name="host" autocomplete="off" placeholder="Optional, such as claude or codex" /></label>
      <label>Task <textarea name="task" rows="3" placeholder="Optional. It arrives as your DM." /></label>
      <label class="choice"><input type="checkbox" name="worktree" /> In a git worktree of its own</label>
    <//>`
}

export const Overview = () => html`
  <div class="page fill overview">
    <${Heading} title="Overview" about=${html`<${Counts} />`}>
      ${mesh().acts && html`
        <${PauseAll} />
        <${Opens} label="Message"><${MessageDialog} /><//>
        <${Opens} label="Start an agent"><${StartDialog} /><//>`}
    <//>
    <${Needs} />
    <div class="columns"><${Team} /><${Feed} /></div>
  </div>`
