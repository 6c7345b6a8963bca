// Workflow runs: the list, and one run's steps on a time axis.

import { Answer } from "./answers.js"
import { Action, Dialog, Opens, useSteadyRows } from "./forms.js"
import { Age, Countdown, duration, Empty, Heading, href, html, plural, State, useClock } from "./parts.js"
import { rows, tables, useCall, useTables } from "./store.js"
import { useState } from "./vendor/libraries.js"

const LISTED = 200

const short = (id) => id.slice(0, 12)
const RunState = ({ run }) =>
  run.openQuestions ? html`<${State} state="checkpoint">${plural(run.openQuestions, "open question")}<//>` : html`<${State} state=${run.state} />`

export function Runs() {
  useTables("runs")
  const [most, setMost] = useState(LISTED)
  const runs = rows("runs").map((row) => row.run)
  runs.sort((one, other) => !!one.endedAt - !!other.endedAt || other.startedAt - one.startedAt)
  return html`
    <div class="page">
      <${Heading} title="Runs" about="Workflows, with the unfinished ones first." />
      <section class="card">
        <ul>${runs.slice(0, most).map((run) => html`
          <li key=${run.runId}>
            <a class="teammate" href=${href("run", run.runId)}>
              <span class="name">${run.file}</span>
              <span class="about">${short(run.runId)}</span>
              <${RunState} run=${run} />
              <span class="doing">${run.failure?.message ?? `${plural(run.steps, "step")} · started by ${run.starter}`}</span>
              <span class="when"><${Age} since=${run.startedAt} /></span>
            </a>
          </li>`)}
        </ul>
        ${runs.length > most && html`<button class="earlier" onClick=${() => setMost(most + LISTED)}>Show more</button>`}
        ${!runs.length && html`<${Empty} title="No runs yet">Start one with <code>cotal run start FILE</code>.<//>`}
      </section>
    </div>`
}

const scopeOf = (step) => step.step.split("/").slice(0, -2).join("/")
const branchOf = (step) => step.step.split("/").at(-2).replace(/^b:/, "")

/** Each scope is followed by the steps inside it. A step's key starts with its scope's. */
function inTreeOrder(steps) {
  const inside = Map.groupBy(steps, scopeOf)
  const under = (scope) => (inside.get(scope) ?? []).flatMap((step) => [step, ...under(step.step)])
  return under("")
}

function Timeline({ run, steps, outcomes }) {
  const end = useClock(() => run.endedAt ?? Date.now())
  const share = (ms) => `${Math.min(100, (100 * ms) / Math.max(1, end - run.startedAt))}%`
  const took = (ms) => (ms < 10000 ? `${(Math.max(0, ms) / 1000).toFixed(1)}s` : duration(ms))
  return html`
    <section class="card">
      <header><h2>Steps</h2><span class="hint">${took(end - run.startedAt)} ${run.endedAt ? "in all" : "so far"}</span></header>
      ${run.steps > steps.length && html`<p class="cut">${plural(run.steps - steps.length, "earlier step")} not shown</p>`}
      <ol class="timeline">${inTreeOrder(steps).map((step) => {
        const length = (step.endedAt ?? end) - step.startedAt
        return html`
          <li key=${step.step} class="${outcomes[step.step]} ${step.effect}">
            <span class="step" style=${{ "--depth": step.step.split("/").length / 2 - 1 }}>
              <span class="mark" role="img" aria-label=${outcomes[step.step]} />
              ${branchOf(step) && html`<span class="badge quiet">${branchOf(step)}</span>`}
              <span class="about">${step.effect}</span>
              <span class="name">${step.name}</span>
              <span class="doing">${step.summary === step.name ? "" : step.summary}</span>
            </span>
            <span class="track"><span style=${{ left: share(step.startedAt - run.startedAt), width: share(length) }} /></span>
            <span class="when">${took(length)}</span>
            ${step.output && html`<pre class="details">${step.output}</pre>`}
            ${step.error && html`<p class="error">${step.error.message}</p>`}
          </li>`
      })}</ol>
    </section>`
}

function Questions({ needs }) {
  const list = useSteadyRows()
  return needs.length > 0 && html`
    <section class="card needs" aria-label="Open questions" tabindex="-1"><ol ref=${list}>${needs.map((need) => html`
      <li class="question" key=${need.key}>
        ${need.branch && html`<span class="badge quiet">${need.branch}</span>`}
        <p>${need.question.asks}</p>
        <span class="hint">${need.question.addressee && `For ${need.question.addressee} · `}<${Countdown} until=${need.question.deadlineAt} /></span>
        <div class="buttons"><${Answer} need=${need} shown /></div>
      </li>`)}
    </ol></section>`
}

export function Run({ id }) {
  useTables("runs")
  const { result, error } = useCall("run", { run: id }, tables.runs.get(id))
  if (!result) return html`<div class="page">${error && html`<${Empty} title="The run could not be read">${error}<//>`}</div>`
  const { status: { run, steps, log }, questions, outcomes } = result
  const about = html`<span class="counts"><${RunState} run=${run} /><span>${short(id)} · started by ${run.starter}</span></span>`
  return html`
    <div class="page">
      <${Heading} title=${run.file} about=${about}>
        ${run.state === "failed" && html`<${Action} name="retry" args=${{ run: id }}>Retry<//>`}
        ${!run.endedAt && html`
          <${Opens} label="Cancel the run" kind="danger">
            <${Dialog} title="Cancel the run?" name="cancel" args=${{ run: id }} submit="Cancel the run" kind="danger">
              <p>It will end, and its agents will be stopped.</p>
            <//>
          <//>`}
      <//>
      ${run.failure && html`<p class="error">${run.failure.message}${run.failure.line && ` (line ${run.failure.line})`}</p>`}
      <${Questions} needs=${questions} />
      <${Timeline} run=${run} steps=${steps} outcomes=${outcomes} />
      ${log.length > 0 && html`<section class="card"><header><h2>Log</h2></header><pre class="lines">${log.join("\n")}</pre></section>`}
    </div>`
}
