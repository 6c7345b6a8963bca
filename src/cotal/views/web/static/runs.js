// Workflow runs: the list, and one run's steps on a time axis.

import { Answer } from "./needs.js"
import { Age, Asking, duration, Empty, Heading, href, html, plural, State, useClock } from "./parts.js"
import { rows, tables, useCall, useTables } from "./store.js"

const LISTED = 200

const short = (id) => id.slice(0, 12)
const RunState = ({ run }) =>
  run.openQuestions ? html`<${State} state="checkpoint">${plural(run.openQuestions, "open question")}<//>` : html`<${State} state=${run.state} />`

export function Runs() {
  useTables("runs")
  const runs = rows("runs").map((row) => row.run)
  runs.sort((one, other) => !!one.endedAt - !!other.endedAt || other.startedAt - one.startedAt)
  return html`
    <div class="page">
      <${Heading} title="Runs" about="Workflows, with the unfinished ones first." />
      <section class="card">
        <ul>${runs.slice(0, LISTED).map((run) => html`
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
        ${!runs.length && html`<${Empty} title="No runs yet">Start one with <code>cotal run start FILE</code>.<//>`}
      </section>
    </div>`
}

/** Each scope is followed by the steps inside it. A step's key starts with its scope's. */
function inTreeOrder(steps, scope = "") {
  const scopeOf = (step) => step.step.split("/").slice(0, -2).join("/")
  return steps.filter((step) => scopeOf(step) === scope).flatMap((step) => [step, ...inTreeOrder(steps, step.step)])
}

function Timeline({ run, steps }) {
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
          <li key=${step.step} class="${step.status} ${step.effect}">
            <span class="step" style=${{ "--depth": step.step.split("/").length / 2 - 1 }}>
              <span class="mark" role="img" aria-label=${step.status} />
              <span class="about">${step.effect}</span>
              <span class="name">${step.name}</span>
              <span class="doing">${step.error?.message ?? (step.summary === step.name ? "" : step.summary)}</span>
            </span>
            <span class="track"><span style=${{ left: share(step.startedAt - run.startedAt), width: share(length) }} /></span>
            <span class="when">${took(length)}</span>
          </li>`
      })}</ol>
    </section>`
}

export function Run({ id }) {
  useTables("runs")
  const { result, error } = useCall("run", { run: id }, tables.runs.get(id))
  if (!result) return html`<div class="page">${error && html`<${Empty} title="The run could not be read">${error}<//>`}</div>`
  const { run, steps, questions, log } = result
  const about = html`<span class="counts"><${RunState} run=${run} /><span>${short(id)} · started by ${run.starter}</span></span>`
  return html`
    <div class="page">
      <${Heading} title=${run.file} about=${about}>
        ${!run.endedAt && html`
          <${Asking} label="Cancel the run" kind="danger" title="Cancel the run?" name="cancel" args=${{ run: id }} submit="Cancel the run">
            <p>It will end, and its agents will be stopped.</p>
          <//>`}
      <//>
      ${run.failure && html`<p class="error">${run.failure.message}${run.failure.line && ` (line ${run.failure.line})`}</p>`}
      ${questions.map((question) => html`
        <section class="card needs question" key=${question.step}>
          <p>${question.asks}</p>
          <span class="hint">${question.addressee && `For ${question.addressee} · `}expires in ${duration(question.deadlineAt - Date.now())}</span>
          <div class="buttons"><${Answer} run=${id} question=${question} /></div>
        </section>`)}
      <${Timeline} run=${run} steps=${steps} />
      ${log.length > 0 && html`<section class="card"><header><h2>Log</h2></header><pre class="lines">${log.join("\n")}</pre></section>`}
    </div>`
}
