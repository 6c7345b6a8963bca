// The dashboard's frame: which page is shown, and whether what it shows is current.

import { Agent } from "./agent.js"
import { Changes, Diff } from "./changes.js"
import { DialogHost, openDialog, Toast } from "./forms.js"
import { Graph } from "./graph.js"
import { announceNeeds } from "./needs.js"
import { Overview } from "./overview.js"
import { Empty, href, html } from "./parts.js"
import { Conversation, MessageDialog } from "./posts.js"
import { Run, Runs } from "./runs.js"
import { Search } from "./search.js"
import { Sidebar } from "./sidebar.js"
import { connect, link, mesh, useTables } from "./store.js"
import { Tasks } from "./tasks.js"
import { Usage } from "./usage.js"
import { render, useLayoutEffect, useState } from "./vendor/libraries.js"

const PUBLIC = { overview: Overview, graph: Graph, agent: Agent, place: Conversation, search: Search }
const PRIVATE = { runs: Runs, run: Run, tasks: Tasks, changes: Changes, diff: Diff, usage: Usage }
const PAGES = new Map(Object.entries({ ...PUBLIC, ...PRIVATE }))
const SHORTCUTS = { 1: "overview", 2: "graph", 3: "runs", 4: "tasks", 5: "changes", 6: "usage" }

function route() {
  const [, page, key = "", at] = location.hash.split("/")
  const id = new URLSearchParams(`id=${key}`).get("id") // which, unlike decodeURIComponent, takes a damaged address
  return PAGES.has(page) ? { page, id, at: Number(at) || undefined } : { page: "overview", id: "" }
}

const Hidden = () => html`<${Empty} title="This credential may not see that">An observer sees the team and its channels.<//>`

function onKey(event) {
  if (event.key === "Escape" && event.target.closest(".composer")) document.querySelector("main").focus()
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, textarea, dialog")) return
  if (event.key === "/") {
    event.preventDefault()
    document.getElementById("search")?.focus()
  } else if (event.key === "m" && mesh()?.acts) {
    event.preventDefault()
    const composer = document.querySelector(".composer textarea")
    composer ? composer.focus() : openDialog(html`<${MessageDialog} />`)
  } else if (SHORTCUTS[event.key]) {
    location.assign(href(SHORTCUTS[event.key]))
  }
}

function App() {
  useTables("connection")
  const [{ page, id, at }, setRoute] = useState(route)
  useLayoutEffect(() => {
    addEventListener("hashchange", () => (setRoute(route()), document.querySelector("main")?.focus()))
  }, [])
  if (!mesh()) return link.trouble && html`<${Empty} title="Not connected">${link.trouble}<//>`
  const stale = link.trouble ?? mesh().stale
  const hidden = !mesh().acts && (page in PRIVATE || (page === "place" && !id.startsWith("#")))
  return html`
    <button class="skip primary" onClick=${() => document.querySelector("main").focus()}>Skip to the page</button>
    <${Sidebar} page=${page} id=${id} />
    <main tabindex="-1">
      ${stale && html`<p class="stale" role="alert"><strong>This data is stale.</strong> ${stale}</p>`}
      <${hidden ? Hidden : PAGES.get(page)} key="${page}/${id}/${at}" id=${id} at=${at} />
    </main>
    <${DialogHost} />
    <${Toast} />`
}

addEventListener("keydown", onKey)
announceNeeds()
render(html`<${App} />`, document.body)
connect()
