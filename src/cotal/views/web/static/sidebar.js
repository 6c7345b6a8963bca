// The way to every page, channel and thread, and the viewer's own settings.

import { byName, href, html, pure } from "./parts.js"
import { mesh, rows, tables, useTables } from "./store.js"
import { useState } from "./vendor/libraries.js"

const LISTED = { threads: 30, channels: 200 } // at first
const THEMES = { auto: "light", light: "dark", dark: "auto" } // each, and the next

const seen = new Map() // how many messages each place had when it was last open, or first listed

function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "auto"
  dispatchEvent(new Event("themechange"))
}
applyTheme()
matchMedia("(prefers-color-scheme: dark)").onchange = applyTheme

const Item = pure(({ to, current, label, count, urgent }) => html`
  <a href=${to} aria-current=${current ? "page" : null} title=${label}>
    <span>${label}</span>${count > 0 && html`<span class=${urgent ? "badge" : "badge quiet"}>${count > 99 ? "99+" : count}</span>`}
  </a>`)

function Places({ table, title, open, none }) {
  useTables(table)
  const all = rows(table)
  const [most, setMost] = useState(LISTED[table])
  if (table === "threads") all.sort((one, other) => other.ts - one.ts)
  const listed = all.filter((place, index) => index < most || place.key === open)
  const showMore = (event) => (event.stopPropagation(), setMost(most + 200))
  const unseen = ({ key, messages }) => {
    if (key === open || !(seen.get(key) <= messages)) seen.set(key, messages)
    return messages - seen.get(key)
  }
  for (const key of seen.keys()) if (!tables.channels.has(key) && !tables.threads.has(key)) seen.delete(key)
  return html`
    <h2>${title}</h2>
    ${listed.sort((one, other) => byName(one.title, other.title)).map((place) => html`
      <${Item} key=${place.key} to=${href("place", place.key)} current=${place.key === open} label=${place.title} count=${unseen(place)} />`)}
    ${all.length > listed.length && html`<button class="more" onClick=${showMore}>Show ${(all.length - listed.length).toLocaleString()} more</button>`}
    ${!listed.length && html`<p class="none">${none}</p>`}`
}

function Settings() {
  const [, redraw] = useState()
  const { theme } = document.documentElement.dataset
  const nextTheme = () => (localStorage.setItem("theme", THEMES[theme]), applyTheme(), redraw({}))
  return html`
    <footer>
      <button onClick=${nextTheme}>Theme: ${theme}</button>
      ${window.Notification?.permission === "default" && html`
        <button onClick=${() => Notification.requestPermission().then(redraw)}>Notify me</button>`}
    </footer>`
}

export function Sidebar({ page, id }) {
  useTables("needs", "runs", "tasks")
  const { space, acts } = mesh()
  const [unfolded, setUnfolded] = useState(false)
  const search = (event) => {
    event.preventDefault()
    setUnfolded(false)
    location.assign(href("search", event.target.elements.text.value))
  }
  const open = page === "place" ? id : null
  return html`
    <aside class=${unfolded ? "unfolded" : null}>
      <header>
        <a class="brand" href=${href("overview")}><img src="icon.svg" alt="Cotal" /><span>${space}</span></a>
        ${!acts && html`<span class="badge quiet">read-only</span>`}
        <button class="menu" aria-expanded=${unfolded} onClick=${() => setUnfolded(!unfolded)}>
          Menu ${tables.needs.size > 0 && html`<span class="badge">${tables.needs.size}</span>`}
        </button>
      </header>
      <form role="search" onSubmit=${search}>
        <input id="search" type="search" name="text" required autocomplete="off" aria-label="Search messages" placeholder="Search messages" />
        <kbd>/</kbd>
      </form>
      <nav onClick=${() => setUnfolded(false)}>
        <${Item} to=${href("overview")} current=${page === "overview"} label="Overview" count=${tables.needs.size} urgent />
        <${Item} to=${href("graph")} current=${page === "graph"} label="Graph" />
        ${acts && html`<${Item} to=${href("runs")} current=${page.startsWith("run")} label="Runs" count=${rows("runs").filter((row) => !row.run.endedAt).length} />`}
        ${acts && html`
          <${Item} to=${href("tasks")} current=${page === "tasks"} label="Tasks" count=${tables.tasks.size} />
          <${Item} to=${href("changes")} current=${page === "changes" || page === "diff"} label="Changes" />
          <${Item} to=${href("usage")} current=${page === "usage"} label="Usage" />`}
        <${Places} table="channels" title="Channels" open=${open} none="None yet" />
        ${acts && html`<${Places} table="threads" title="Direct messages" open=${open} none="None yet" />`}
      </nav>
      <${Settings} />
    </aside>`
}
