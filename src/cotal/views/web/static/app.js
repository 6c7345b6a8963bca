// The dashboard's frame: which page is shown, and whether what it shows is current.

import { Agent } from "./agent.js"
import { Graph } from "./graph.js"
import { announceNeeds } from "./needs.js"
import { Overview } from "./overview.js"
import { Empty, href, html, Toast } from "./parts.js"
import { Conversation } from "./posts.js"
import { Run, Runs } from "./runs.js"
import { Search } from "./search.js"
import { Sidebar } from "./sidebar.js"
import { connect, link, mesh, useTables } from "./store.js"
import { render, useLayoutEffect, useState } from "./vendor/libraries.js"

const PAGES = new Map(Object.entries({ overview: Overview, graph: Graph, runs: Runs, run: Run, agent: Agent, place: Conversation, search: Search }))
const SHORTCUTS = { 1: "overview", 2: "graph", 3: "runs" }

function route() {
  const [, page, key = ""] = location.hash.split("/")
  const id = new URLSearchParams(`id=${key}`).get("id") // which, unlike decodeURIComponent, takes a damaged address
  return PAGES.has(page) ? { page, id } : { page: "overview", id: "" }
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, textarea, dialog")) return
  if (event.key === "/") {
    event.preventDefault()
    document.getElementById("search")?.focus()
  } else if (SHORTCUTS[event.key]) {
    location.assign(href(SHORTCUTS[event.key]))
  }
}

function App() {
  useTables("connection")
  const [{ page, id }, setRoute] = useState(route)
  useLayoutEffect(() => {
    addEventListener("hashchange", () => (setRoute(route()), document.querySelector("main")?.focus()))
  }, [])
  if (!mesh()) return link.trouble && html`<${Empty} title="Not connected">${link.trouble}<//>`
  const stale = link.trouble ?? mesh().stale
  return html`
    <button class="skip primary" onClick=${() => document.querySelector("main").focus()}>Skip to the page</button>
    <${Sidebar} page=${page} id=${id} />
    <main tabindex="-1">
      ${stale && html`<p class="stale" role="alert"><strong>This data is stale.</strong> ${stale}</p>`}
      <${PAGES.get(page)} key="${page}/${id}" id=${id} />
    </main>
    <${Toast} />`
}

addEventListener("keydown", onKey)
announceNeeds()
render(html`<${App} />`, document.body)
connect()
