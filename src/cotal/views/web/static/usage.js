// Tokens, money and how full each context is, by agent, task and day.

import { Empty, Heading, html, Segments } from "./parts.js"
import { useCall, useTables } from "./store.js"
import { useState } from "./vendor/libraries.js"

const GROUPS = { agent: "Agent", task: "Task", day: "Day" }
const PERIODS = { 1: "Today", 7: "7 days", 0: "All" }

export function Usage() {
  const version = useTables("usage")
  const [by, setBy] = useState("agent")
  const [days, setDays] = useState("0")
  const { result, error } = useCall("usage", { by, days: Number(days) || null }, version)
  return html`
    <div class="page">
      <${Heading} title="Usage" about="A cost with ~ is from list prices, and not from the host.">
        <${Segments} label="Group by" options=${GROUPS} value=${by} onChange=${setBy} />
        <${Segments} label="Period" options=${PERIODS} value=${days} onChange=${setDays} />
      <//>
      ${result?.budgets.map((budget) => html`<p>${budget}</p>`)}
      <section class="card scrolls">
        ${error ? html`<${Empty} title="Usage could not be read">${error}<//>` : html`
          <table class="usage">
            <thead><tr><th>${GROUPS[by]}</th><th>Tokens</th><th>Cost</th>${by === "agent" && html`<th>Context</th>`}</tr></thead>
            <tbody>${result?.rows.map((row) => html`
              <tr>
                <td><span class="name">${row.key}</span> <span class="about">${row.title}</span></td>
                <td>${row.tokens}</td><td>${row.cost}</td>${by === "agent" && html`<td>${row.context}</td>`}
              </tr>`)}
            </tbody>
          </table>`}
      </section>
    </div>`
}
