// Full-text search over every message that the viewer may read.

import { Avatar, Empty, Heading, href, html, plural, Time } from "./parts.js"
import { rows, useCall } from "./store.js"

function placeOf({ sender, to }) {
  if (to.startsWith("#")) return href("place", to)
  const titles = [`${sender} → ${to}`, `${sender} ↔ ${to}`, `${to} ↔ ${sender}`]
  const thread = rows("threads").find((place) => titles.includes(place.title))
  return thread && href("place", thread.key)
}

export function Search({ id: text }) {
  const { result, error } = useCall("search", { text })
  const hits = result?.hits ?? []
  return html`
    <div class="page">
      <${Heading} title="Search" about=${result && `${result.more ? "The best " : ""}${plural(hits.length, "result")} for “${text}”`} />
      <section class="card results">
        ${hits.map((hit) => html`
          <article class="post">
            <${Avatar} name=${hit.sender} />
            <header><span class="name">${hit.sender}</span><a class="to" href=${placeOf(hit)}>→ ${hit.to}</a><${Time} ms=${hit.ts} /></header>
            <p class="markdown">${hit.excerpt}</p>
          </article>`)}
        ${error && html`<${Empty} title="That could not be searched for">${error}<//>`}
        ${result && !hits.length && html`<${Empty} title="Nothing matches">Use words, "a phrase", prefix*, -without and OR.<//>`}
      </section>
    </div>`
}
