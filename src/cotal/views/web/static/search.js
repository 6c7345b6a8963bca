// Full-text search over every message that the viewer may read.

import { Avatar, Empty, Heading, href, html, plural, Time } from "./parts.js"
import { mesh, useCall } from "./store.js"
import { useState } from "./vendor/libraries.js"

/** One page of results, and then the way to the next. */
function Results({ text, skip }) {
  const { result, error } = useCall("search", { text, skip }, mesh().deletions)
  const [next, setNext] = useState(false)
  if (!result) return error && html`<${Empty} title="That could not be searched for">${error}<//>`
  const { results, more } = result
  const shown = skip + results.length
  if (!shown) return html`<${Empty} title="Nothing matches">Use words, "a phrase", prefix*, -without and OR.<//>`
  return html`
    ${results.map(({ key, hit, place }) => html`
      <article class="post" key=${key}>
        <${Avatar} name=${hit.sender} />
        <header><span class="name">${hit.sender}</span><a class="to" href=${href("place", place, hit.seq)}>→ ${hit.to}</a><${Time} ms=${hit.ts} /></header>
        <p class="markdown">${hit.excerpt}</p>
      </article>`)}
    ${next && html`<${Results} text=${text} skip=${shown} />`}
    ${!next && (more ? html`<button class="earlier" onClick=${() => setNext(true)}>Show more</button>` : html`<p class="cut">${plural(shown, "result")}</p>`)}`
}

export const Search = ({ id: text }) => html`
  <div class="page">
    <${Heading} title="Search" about="The best matches for “${text}” come first." />
    <section class="card results" tabindex="-1"><${Results} text=${text} skip=${0} /></section>
  </div>`
