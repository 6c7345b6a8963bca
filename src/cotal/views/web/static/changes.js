// Agents' worktrees, and the diff of one. A comment on a line goes to the agent as a task.

import { Dialog, openDialog, Opens, submitOnEnter } from "./forms.js"
import { Needs } from "./needs.js"
import { Empty, Heading, href, html, plural, pure, State } from "./parts.js"
import { useCall } from "./store.js"
import { useMemo, useState } from "./vendor/libraries.js"

const DRAWN = 2000 // lines, at first

const Refresh = ({ onClick }) => html`<button onClick=${() => onClick((round) => round + 1)}>Refresh</button>`

export function Changes() {
  const [round, setRound] = useState(0)
  const { result, error } = useCall("worktrees", {}, round)
  return html`
    <div class="page">
      <${Heading} title="Changes" about="What each worktree adds to its base, committed or not."><${Refresh} onClick=${setRound} /><//>
      <section class="card">
        <ul>${result?.map((tree) => html`
          <li key=${tree.key}>
            <a class="teammate" href=${href("diff", tree.key)}>
              <span class="name">${tree.name}</span>
              <span class="about">${tree.branch}</span>
              ${tree.conflicts ? html`<${State} state="failed">conflicts<//>` : html`<span />`}
              <span class="doing">${tree.work}${tree.conflicts && ` · conflicts with ${tree.conflicts}`}</span>
            </a>
          </li>`)}
        </ul>
        ${error && html`<${Empty} title="The worktrees could not be read">${error}<//>`}
        ${result?.length === 0 && html`<${Empty} title="No worktrees yet">Start an agent in a git worktree of its own.<//>`}
      </section>
    </div>`
}

const comment = (agent, line) => openDialog(html`
  <${Dialog} title="Comment on ${line.file}:${line.number}" name="comment" args=${{ to: agent, line }} submit="Send as a task" draft="comment ${agent} ${line.file} ${line.number}">
    <pre class="details"><div class=${line.kind}>${line.text}</div></pre>
    <label>Comment for ${agent} <textarea name="text" rows="4" required autofocus onKeyDown=${submitOnEnter} /></label>
  <//>`)

const Line = pure(({ line, agent }) => html`
  <div class="line ${line.kind}">
    ${line.number && agent
      ? html`<button aria-label="Comment on ${line.kind === "removed" ? "removed " : ""}line ${line.number}" onClick=${() => comment(agent, line)}>${line.number}</button>`
      : html`<span>${line.number}</span>`}
    <code>${line.text}</code>
  </div>`)

const nameOf = (tree) => tree.slice(tree.indexOf(" ") + 1)

const LandDialog = ({ tree, head, onDone }) => html`
  <${Dialog} title="Land ${nameOf(tree)}?" name="land" args=${(data) => ({ tree, head, squash: data.has("squash") })} submit="Land" onDone=${onDone}>
    <p>Its commits land if they merge and pass the project's check. What is uncommitted is left out.</p>
    <label class="choice"><input type="checkbox" name="squash" /><span>As one commit</span></label>
  <//>`

const RemoveDialog = ({ tree }) => html`
  <${Dialog} title="Remove ${nameOf(tree)}?" name="remove_tree" args=${{ tree }} submit="Remove" kind="danger" onDone=${() => location.assign(href("changes"))}>
    <p>The worktree and its branch go, unless they are in use or hold work that is nowhere else.</p>
  <//>`

export function Diff({ id }) {
  const [round, setRound] = useState(0)
  const [most, setMost] = useState(DRAWN)
  const { result, error } = useCall("diff", { tree: id }, round)
  const { lines = [], whole = true, agent, head } = result ?? {}
  const files = useMemo(() => [...Map.groupBy(lines.slice(0, most), (line) => line.file)], [result, most])
  const about = result && (agent ? `Click a line's number to comment. It goes to ${agent} as a task.` : "No agent works here now.")
  return html`
    <div class="page">
      <${Heading} title=${nameOf(id)} about=${about}>
        <${Refresh} onClick=${setRound} />
        ${result && !lines.length && html`<${Opens} label="Remove"><${RemoveDialog} tree=${id} /><//>`}
        ${head && lines.length > 0 && html`<${Opens} label="Land" kind="primary"><${LandDialog} tree=${id} head=${head} onDone=${() => setRound(round + 1)} /><//>`}
      <//>
      <${Needs} only=${({ manager, landing }) => landing && `${manager} ${landing.name}` === id} />
      ${error && html`<${Empty} title="The diff could not be read">${error}<//>`}
      ${result && !lines.length && html`<${Empty} title="No changes yet" />`}
      ${files.map(([file, inside]) => html`
        <section class="card diff" key=${file} aria-label=${file}>
          <header><h2>${file}</h2></header>
          ${inside.filter((line) => line.kind !== "file").map((line) => html`<${Line} line=${line} agent=${agent} />`)}
        </section>`)}
      ${lines.length > most && html`<button class="earlier" onClick=${() => setMost(most + 2 * DRAWN)}>Show more of ${plural(lines.length, "line")}</button>`}
      ${!whole && lines.length <= most && html`<p class="cut">The diff goes on: <code>cotal diff</code> has all of it.</p>`}
    </div>`
}
