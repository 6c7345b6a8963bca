// The page's copy of the read model, and the way to the server's controller.

import { useEffect, useLayoutEffect, useReducer, useState } from "./vendor/libraries.js"

const NAMES = ["connection", "team", "channels", "threads", "posts", "deliveries", "transcripts", "runs", "needs"]
const RETRY_MS = 2000

export const tables = Object.fromEntries(NAMES.map((name) => [name, new Map()]))
export const link = { trouble: null, generation: 0 } // `generation` rises whenever posts may have been missed
const listeners = new Set()

if (location.hash.startsWith("#key=")) {
  localStorage.setItem("key", location.hash.slice("#key=".length))
  history.replaceState(null, "", "/")
}
const address = (name) => `/api/${name}?key=${localStorage.getItem("key")}`

export const mesh = () => tables.connection.get("mesh")
export const rows = (name) => [...tables[name].values()]

/** The listener gets the names of the tables that changed, and the new rows of each. */
export function listen(listener) {
  listeners.add(listener)
  return () => listeners.delete(listener)
}

function apply(changes) {
  const wasStale = mesh()?.stale
  const changed = new Map()
  for (const [name, key, row] of changes) {
    if (!changed.has(name)) changed.set(name, [])
    if (row && !tables[name].has(key)) changed.get(name).push(row)
    row ? tables[name].set(key, row) : tables[name].delete(key)
  }
  if (wasStale && !mesh().stale) link.generation++
  return changed
}

function announce(changed, afresh = false) {
  for (const listener of listeners) listener(changed, afresh)
}

export function connect() {
  const source = new EventSource(address("events"))
  source.addEventListener("changes", (event) => announce(apply(JSON.parse(event.data))))
  source.addEventListener("everything", (event) => {
    Object.values(tables).forEach((table) => table.clear())
    link.trouble = null
    link.generation++
    announce(new Map([...NAMES.map((name) => [name, []]), ...apply(JSON.parse(event.data))]), true)
  })
  source.onerror = () => {
    const refused = source.readyState === EventSource.CLOSED // it retries by itself in every other case
    link.trouble = refused ? "Open the link that “cotal web” printed." : "“cotal web” does not answer, and is being retried."
    announce(new Map([["connection", []]]))
    if (refused) setTimeout(connect, RETRY_MS)
  }
}

/** Draws the component again when one of these tables changes. */
export function useTables(...names) {
  const [version, redraw] = useReducer((count) => count + 1, 0)
  useLayoutEffect(() => listen((changed) => names.some((name) => changed.has(name)) && redraw()), [])
  return version
}

export async function call(name, args = {}) {
  const response = await fetch(address(name), { method: "POST", body: JSON.stringify(args) }).catch(() => {
    throw new Error("“cotal web” does not answer, so it is not known whether that was done.")
  })
  if (response.headers.get("content-type") !== "application/json") throw new Error(await response.text())
  const { result, error } = await response.json()
  if (error) throw new Error(error)
  return result
}

/** Looks something up, and again when `version` changes. The last result stays while the next is on its way. */
export function useCall(name, args, version) {
  const [state, setState] = useState({})
  useTables("connection")
  const [work] = useState(() => ({ busy: false, next: null }))
  useEffect(() => {
    work.next = args
    if (work.busy) return
    ;(async () => {
      for (work.busy = true; work.next; ) {
        const given = work.next
        work.next = null
        await call(name, given).then(
          (result) => setState({ result }),
          (error) => setState((before) => ({ ...before, error: error.message })),
        )
      }
      work.busy = false
    })()
  }, [JSON.stringify(args), version, link.generation])
  return state
}
