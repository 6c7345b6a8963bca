// The ways to answer what is asked of the operator: a host's request, a checkpoint, or a request to land.

import { Action, Dialog, Opens } from "./forms.js"
import { href, html } from "./parts.js"

const DIFF_KINDS = { "+": "added", "-": "removed", "@": "note" }

/** Only what a row can show whole may be approved in the row. */
export const fitsInRow = (text) => text.length <= 200 && text.split("\n").length <= 3

// A host's request

const Details = ({ approval: { details, format } }) => html`
  <pre class="details" tabindex="0" aria-label="The request">${format === "diff"
    ? details.split("\n").map((line) => html`<div class=${DIFF_KINDS[line[0]]}>${line || " "}</div>`)
    : details}</pre>`

const Choices = ({ question: { text, choices = [], multiple, freeText = true }, name }) => html`
  <fieldset>
    <legend>${text}</legend>
    ${choices.map(({ label, description }) => html`
      <label class="choice">
        <input type=${multiple ? "checkbox" : "radio"} name=${name} value=${label} />
        <span>${label} <span class="hint">${description}</span></span>
      </label>`)}
    ${freeText && html`<input name="${name} own" aria-label="Your own answer" placeholder="Your own answer" autocomplete="off" />`}
  </fieldset>`

const Reason = ({ focus }) => html`
  <label>Reason for denying <input name="reason" autofocus=${focus} autocomplete="off" placeholder="Optional. The agent is told." /></label>`

const decision = (need) => (data, button) => ({ need: need.key, allow: button === "Allow", reason: data.get("reason") })

function QuestionDialog({ need }) {
  const { questions } = need.approval
  const picked = (data) => questions.map(({ multiple }, index) => {
    const own = [data.get(`${index} own`)].filter(Boolean)
    return own.length && !multiple ? own : [...data.getAll(index), ...own]
  })
  const args = (data) => ({ need: need.key, allow: true, answers: picked(data) })
  return html`
    <${Dialog} title="${need.who} asks" name="decide" args=${args} submit="Answer" draft=${need.key}>
      ${questions.map((question, index) => html`<${Choices} question=${question} name=${index} />`)}
    <//>`
}

const RequestDialog = ({ need, submit }) => html`
  <${Dialog} title="${need.who}: ${need.approval?.tool ?? "a landing"}" name="decide" args=${decision(need)} submit=${submit} draft=${need.key} wide=${submit !== "Deny"}>
    ${need.approval?.note && html`<p class="hint">${need.approval.note}</p>`}
    ${need.approval?.details ? html`<${Details} approval=${need.approval} />` : html`<p>${need.what}</p>`}
    ${need.approval?.terminalOnly ? html`<p class="hint">Answer it in its terminal, because ${need.approval.terminalOnly}.</p>` : html`<${Reason} focus=${submit === "Deny"} />`}
  <//>`

export function Decide({ need }) {
  const { approval, landing } = need
  if (approval?.terminalOnly) return html`<${Opens} label="Read"><${RequestDialog} need=${need} /><//>`
  const deny = html`<${Opens} label="Deny"><${RequestDialog} need=${need} submit="Deny" /><//>`
  if (approval?.questions?.length) return [deny, html`<${Opens} label="Answer" kind="primary"><${QuestionDialog} need=${need} /><//>`]
  return html`
    ${landing && html`<a class="button" href=${href("diff", `${need.manager} ${landing.name}`)}>Diff</a>`}
    ${deny}
    ${fitsInRow(approval ? (approval.details ?? "") : need.what)
      ? html`<${Action} name="decide" args=${{ need: need.key, allow: true }} kind="primary">Allow<//>`
      : html`<${Opens} label="Review" kind="primary"><${RequestDialog} need=${need} submit=${["Deny", "Allow"]} /><//>`}`
}

// A checkpoint

function Field({ field: { name, type, hint, choices, required }, index }) {
  const shared = { name: index, required, autofocus: index === 0 }
  const control = choices.length
    ? html`<select ...${shared}>${(name === "As" ? choices : ["", ...choices]).map((choice) => html`<option>${choice}</option>`)}</select>`
    : html`<input ...${shared} placeholder=${hint} autocomplete="off" inputmode=${type === "integer" ? "numeric" : null} />`
  return html`<label>${name} ${control}</label>`
}

const Asks = ({ need }) => html`<div class="quoted asks" tabindex="0">${need.question.asks}</div>`
const titleOf = (need) => [need.who, need.branch].filter(Boolean).join(" › ")

/** The buttons for a checkpoint. With `shown`, its whole question is on the page already. */
export function Answer({ need, shown = fitsInRow(need.question.asks) }) {
  const { step, schema = null } = need.question
  const which = { run: need.run, step }
  const verdicts = schema === "boolean" ? ["Reject", "Approve"] : schema === null ? ["Approve"] : []
  const texts = (data) => ({ ...which, texts: need.fields.map((_, index) => data.get(index)) })
  const verdict = (_, button) => ({ ...which, approved: button === "Approve" })
  return html`
    ${schema !== "boolean" && html`
      <${Opens} label="Answer" kind=${verdicts.length ? null : "primary"}>
        <${Dialog} title=${titleOf(need)} name="answer" args=${texts} submit="Answer" draft=${need.key}>
          <${Asks} need=${need} />
          ${need.fields.map((field, index) => html`<${Field} field=${field} index=${index} />`)}
        <//>
      <//>`}
    ${shown && verdicts.map((label) => html`
      <${Action} name="approve" args=${verdict(null, label)} kind=${label === "Approve" ? "primary" : null}>${label}<//>`)}
    ${!shown && verdicts.length > 0 && html`
      <${Opens} label="Review" kind="primary">
        <${Dialog} title=${titleOf(need)} name="approve" args=${verdict} submit=${verdicts}><${Asks} need=${need} /><//>
      <//>`}`
}
