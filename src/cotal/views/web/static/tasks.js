// The board of tasks, with whose move each one is and for how long.

import { Dialog, Opens, openDialog, submitOnEnter } from "./forms.js"
import { Markdown } from "./markdown.js"
import { Age, Heading, html, pure, State } from "./parts.js"
import { rows, tables, useCall, useTables } from "./store.js"
import { useState } from "./vendor/libraries.js"

const COLUMNS = { waiting: "Waiting", ready: "Ready", active: "Active", blocked: "Blocked" }
const DRAWN = 50

const Move = ({ task: { move, state, since } }) => move
  ? html`
    <span class="move ${["operator", "requester"].includes(move.party) && "urgent"}">
      ${move.party === "task" ? `behind ${move.who}` : `${move.who}'s move`} for <${Age} since=${move.since} />${move.why && ` (${move.why})`}
    </span>`
  : html`<span class="move"><${State} state=${state} /> <${Age} since=${since} /> ago</span>`

function Assignee({ value, required }) {
  const team = rows("team")
  const known = new Set([...team.map((who) => who.name), ...team.filter((who) => who.role).map((who) => `@${who.role}`)])
  return html`
    <label>For <input name="to" list="workers" defaultValue=${value} required=${required} autocomplete="off" placeholder="A name or @role" /></label>
    <datalist id="workers">${[...known].map((name) => html`<option value=${name} />`)}</datalist>`
}

const CloseDialog = ({ task, done }) => html`
  <${Dialog} title="${done ? "Finish" : "Cancel"} ${task.id}?" name="close_task" args=${{ task: task.id, done }} submit=${done ? "Done" : "Cancel the task"} draft="close ${task.id}">
    <p>${task.title}</p>
    <label>${done ? "Result" : "Reason"} <textarea name="text" rows="3" required=${done} onKeyDown=${submitOnEnter} /></label>
  <//>`

function TaskDialog({ listed }) {
  useTables("tasks")
  const { result: task = listed, error } = useCall("task", { task: listed.id }, tables.tasks.get(listed.id))
  const facts = {
    From: task.requester,
    For: task.assignee ?? "nobody yet",
    After: task.after.join(", "),
    Priority: task.priority,
    Work: task.work && [task.work.branch, task.work.commit.slice(0, 10), task.work.diffstat].filter(Boolean).join(" · "),
  }
  return html`
    <${Dialog} title="${task.id}: ${task.title}" wide>
      <${Move} task=${task} />
      <dl tabindex="-1" autofocus>${Object.entries(facts).map(([name, value]) => !!value && html`<div><dt>${name}</dt><dd>${value}</dd></div>`)}</dl>
      ${error && html`<p class="error">${error}</p>`}
      ${task.text && html`<div class="quoted"><${Markdown} text=${task.text} /></div>`}
      ${task.result && html`<h3>${task.move ? "Its worker says" : "Result"}</h3><div class="quoted"><${Markdown} text=${task.result} /></div>`}
      ${task.attempts.map((attempt) => html`<p class="hint">${attempt}</p>`)}
      ${task.move && html`
        <div class="buttons start">
          <${Opens} label="Reassign">
            <${Dialog} title="Reassign ${task.id}" name="reassign_task" args=${{ task: task.id }} submit="Reassign"><${Assignee} required /><//>
          <//>
          <${Opens} label="Mark as done"><${CloseDialog} task=${task} done=${true} /><//>
          <${Opens} label="Cancel the task" kind="danger"><${CloseDialog} task=${task} done=${false} /><//>
        </div>`}
    <//>`
}

const Card = pure(({ task }) => html`
  <li>
    <button class="task" onClick=${() => openDialog(html`<${TaskDialog} listed=${task} />`)}>
      <span class="about">${task.id} · ${task.requester} → ${task.assignee ?? "nobody yet"}</span>
      <span class="name">${task.title}</span>
      <${Move} task=${task} />
    </button>
  </li>`)

function Column({ title, tasks, count, onMore }) {
  const [most, setMost] = useState(DRAWN)
  const more = () => (setMost(most + 4 * DRAWN), onMore?.(most + 4 * DRAWN + 1))
  return html`
    <section class="card" aria-label=${title} tabindex="-1">
      <header><h2>${title} ${count > 0 && html`<span class="badge quiet">${count.toLocaleString()}</span>`}</h2></header>
      <ul>
        ${tasks.slice(0, most).map((task) => html`<${Card} key=${task.id} task=${task} />`)}
        ${tasks.length > most && html`<li><button class="earlier" onClick=${more}>Show more</button></li>`}
      </ul>
    </section>`
}

export function Tasks() {
  const version = useTables("tasks")
  const [most, setMost] = useState(DRAWN + 1)
  const { result: closed = [], error } = useCall("closed_tasks", { most }, version)
  const open = rows("tasks").map((row) => row.task).sort((one, other) => other.priority - one.priority || one.created - other.created)
  const byState = Map.groupBy(open, (task) => task.state)
  return html`
    <div class="page fill">
      <${Heading} title="Tasks" about=${error ?? "Every open task is somebody's move."}>
        <${Opens} label="Add a task">
          <${Dialog} title="Add a task" name="add_task" submit="Add" draft="task">
            <${Assignee} />
            <label>Text <textarea name="text" rows="5" required onKeyDown=${submitOnEnter} /></label>
          <//>
        <//>
      <//>
      <div class="board">
        ${Object.entries(COLUMNS).map(([state, title]) => html`<${Column} title=${title} tasks=${byState.get(state) ?? []} count=${byState.get(state)?.length} />`)}
        <${Column} title="Closed" tasks=${closed} onMore=${setMost} />
      </div>
    </div>`
}
