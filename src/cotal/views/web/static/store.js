// The page's copy of the read model, and the way to the server's controller.

import { answerChallenge, takeKeys } from "./keys.js"
import { useEffect, useLayoutEffect, useReducer, useState } from "./vendor/libraries.js"

const NAMES = ["connection", "team", "channels", "threads", "posts", "deliveries", "transcripts", "runs", "tasks", "usage", "needs"]
const RETRY_MS = 1000
const SILENT_MS = 8000
const REQUEST_CHARS = 2 << 20
const SIGNED_OUT = 4401

export const tables = Object.fromEntries(NAMES.map((name) => [name, new Map()]))
export const link = { trouble: null, generation: 0 } // `generation` rises whenever posts may have been missed
const listeners = new Set()
const answers = new Map() // by the call's id, what to do with its answer
let lastCall = 0
let socket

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
    if (row && (!tables[name].has(key) || row.kind !== tables[name].get(key).kind)) changed.get(name).push(row)
    row ? tables[name].set(key, row) : tables[name].delete(key)
  }
  if (wasStale && !mesh().stale) link.generation++
  return changed
}

function announce(changed, afresh = false) {
  for (const listener of listeners) listener(changed, afresh)
}

function setTrouble(trouble) {
  link.trouble = trouble
  announce(new Map([["connection", []]]))
}

function onEvent({ event, changes }) {
  if (event === "everything") {
    Object.values(tables).forEach((table) => table.clear())
    link.trouble = null
    link.generation++
    return announce(new Map([...NAMES.map((name) => [name, []]), ...apply(changes)]), true)
  }
  if (link.trouble) setTrouble(null)
  if (changes.length) announce(apply(changes))
}

/** Gives the handler of one socket's messages. It believes none of them until the server has proved that it has a key too. */
function receiver(opened) {
  let expected = []
  let trusted = false
  return async (message) => {
    if (opened.readyState !== WebSocket.OPEN) return
    if (trusted) return message.event ? onEvent(message) : answers.get(message.id)?.(message)
    if (message.challenge) {
      const made = await answerChallenge(message.challenge)
      expected = made.expected
      opened.send(JSON.stringify(made.answer))
    } else if (expected.includes(message.proof)) {
      await takeKeys(message)
      trusted = true
    } else {
      opened.close()
    }
  }
}

export function connect() {
  socket = new WebSocket(`ws://${location.host}/api/socket`)
  const receive = receiver(socket)
  let received = Promise.resolve()
  let silence
  socket.onmessage = ({ data }) => {
    clearTimeout(silence)
    silence = setTimeout(setTrouble, SILENT_MS, "“cotal web” does not answer.")
    received = received.then(() => receive(JSON.parse(data))).catch(reportError)
  }
  socket.onclose = ({ code }) => {
    clearTimeout(silence)
    for (const answer of answers.values()) answer({ error: "“cotal web” went away, so it is not known whether that was done." })
    setTrouble(code === SIGNED_OUT
      ? "This browser is not signed in, or “cotal web” has restarted since. Run “cotal web”, and open the link that it prints."
      : "“cotal web” does not answer. This page comes back when it runs again.")
    setTimeout(connect, RETRY_MS)
  }
}

/** Draws the component again when one of these tables changes. */
export function useTables(...names) {
  const [version, redraw] = useReducer((count) => count + 1, 0)
  useLayoutEffect(() => listen((changed) => names.some((name) => changed.has(name)) && redraw()), [])
  return version
}

/** Calls a method of the controller. It is sent now or never: later, it could meet something that the person has not seen. */
export function call(method, args = {}) {
  if (link.trouble || socket.readyState !== WebSocket.OPEN) return Promise.reject(new Error("Nothing was done, because this page is not connected."))
  const id = ++lastCall
  const request = JSON.stringify({ id, method, args })
  if (request.length > REQUEST_CHARS) return Promise.reject(new Error("That is more than a message may hold, which is 1 MiB: shorten it."))
  return new Promise((resolve, reject) => {
    answers.set(id, ({ result, error }) => (answers.delete(id), error ? reject(new Error(error)) : resolve(result)))
    socket.send(request)
  })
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
