// Messages: the live feed, one conversation, and writing to it.

import { Markdown } from "./markdown.js"
import { act, Asking, Avatar, Dialog, Empty, Heading, href, html, pure, submitOnEnter, Time } from "./parts.js"
import { listen, mesh, rows, tables, useCall, useTables } from "./store.js"
import { useLayoutEffect, useRef, useState } from "./vendor/libraries.js"

const DRAWN = 25 // at first; the reader asks for more
const KEPT = 500
const NEAR_END_PX = 40
const MARKS = { stored: "○", shown: "✓", answered: "✓✓" }
const KINDS = { all: "All", channel: "Channels", dm: "DMs", anycast: "Roles" }

function Receipt({ receipt: { state, reader, cause } }) {
  const by = reader ? ` ${state === "shown" ? "to" : "by"} ${reader}` : ""
  return html`<span class="receipt ${state}">${MARKS[state] ?? "✗"} ${state}${by}${cause && `: ${cause}`}</span>`
}

const Post = pure(({ post, receipt, addressed }) => html`
  <article class="post">
    <${Avatar} name=${post.sender} />
    <header>
      ${tables.team.has(post.senderId)
        ? html`<a class="name" href=${href("agent", post.senderId)}>${post.sender}</a>`
        : html`<span class="name">${post.sender}</span>`}
      ${addressed && html`<a class="to" href=${href("place", post.place)}>→ ${post.to}</a>`}
      <${Time} ms=${post.ts} />
      ${receipt && html`<${Receipt} receipt=${receipt} />`}
    </header>
    <${Markdown} text=${post.text} />
    ${!addressed && receipt?.awaited && post.to === mesh().me && html`
      <div class="buttons"><${Reply} need=${{ who: post.sender, place: post.place, what: post.text, mail: [post.id] }} /></div>`}
    ${post.cut > 0 && html`<p class="cut">… ${post.cut.toLocaleString()} more characters: see <code>cotal history</code></p>`}
  </article>`)

function receiptOf(post) {
  const delivery = post.kind !== "channel" && tables.deliveries.get(post.id)
  return delivery?.sender === post.sender ? delivery.receipt : null
}

/** Follows the newest post. Scrolling back holds it still until the reader returns to the end. */
function Log({ posts, label, addressed, children }) {
  useTables("deliveries")
  const box = useRef()
  const [held, setHeld] = useState(null)
  const [most, setMost] = useState(DRAWN)
  const shown = held ?? posts
  // The box is laid out from its end, so a scroll position of 0 is the newest post, with nothing to measure.
  const onScroll = () => setHeld(box.current.scrollTop < -NEAR_END_PX ? shown : null)
  const follow = () => (box.current.scrollTo(0, 0), setHeld(null), setMost(DRAWN))
  return html`
    <div class="log-frame">
      <div class="log" ref=${box} onScroll=${onScroll} tabindex="0" role="log" aria-live="off" aria-label=${label}>
        <div>
          ${shown.length > most && html`<button class="earlier" onClick=${() => setMost(most + 100)}>Show earlier</button>`}
          ${shown.slice(-most).map((post) => html`<${Post} key=${post.key} post=${post} receipt=${receiptOf(post)} addressed=${addressed} />`)}
          ${!shown.length && children}
        </div>
      </div>
      ${held && html`<button class="follow primary" onClick=${follow}>
        ${held.at(-1) === posts.at(-1) ? "Back to the newest" : "New messages"} ↓
      </button>`}
    </div>`
}

export function Feed() {
  useTables("posts")
  const [kind, setKind] = useState("all")
  const posts = rows("posts").filter((post) => kind === "all" || post.kind === kind)
  return html`
    <section class="card feed">
      <header>
        <h2>Feed</h2>
        ${mesh().acts && html`<div class="segments" role="group" aria-label="Kind of message">
          ${Object.entries(KINDS).map(([key, name]) => html`
            <button aria-pressed=${key === kind} onClick=${() => setKind(key)}>${name}</button>`)}
        </div>`}
      </header>
      <${Log} key=${kind} posts=${posts} label="Feed" addressed>
        <${Empty} title="Nothing has been said yet">Messages appear here as they are sent.<//>
      <//>
    </section>`
}

function Composer({ to, posts }) {
  const onScreen = useRef(null) // as the writing began: a question that arrives later is not answered by it
  const onInput = ({ target }) => (onScreen.current = target.value ? (onScreen.current ?? posts.slice(-DRAWN).map((post) => post.id)) : null)
  const [busy, setBusy] = useState(false)
  const onSubmit = async (event) => {
    event.preventDefault()
    const form = event.target
    if (busy) return
    setBusy(true)
    if (await act("send", { to, text: form.elements.text.value, on_screen: onScreen.current ?? [] })) {
      form.reset()
      onScreen.current = null
    }
    setBusy(false)
  }
  return html`
    <form class="composer" onSubmit=${onSubmit}>
      <textarea name="text" rows="1" required readonly=${busy} aria-label="Message to ${to}" placeholder="Message ${to}" onInput=${onInput} onKeyDown=${submitOnEnter} />
      <button class="primary" disabled=${busy}>Send</button>
    </form>`
}

export function Conversation({ id }) {
  useTables("channels", "threads")
  const place = tables.channels.get(id) ?? tables.threads.get(id)
  const { result: past, error } = useCall("conversation", { place: id })
  const here = (posts) => posts.filter((post) => post.place === id)
  const [live, setLive] = useState(() => here(rows("posts")))
  useLayoutEffect(() => listen((changed) => {
    const fresh = here(changed.get("posts") ?? [])
    if (fresh.length) setLive((before) => [...before, ...fresh].slice(-KEPT))
  }), [])
  const merged = new Map([...(live.length < KEPT ? (past ?? []) : []), ...live].map((post) => [post.key, post]))
  const posts = [...merged.values()].sort((one, other) => one.ts - other.ts)
  const isChannel = id.startsWith("#")
  const to = isChannel ? id : place?.writeTo
  return html`
    <div class="page fill">
      <${Heading} title=${place?.title ?? (isChannel ? id : "Direct messages")} about=${isChannel && place?.about} />
      <section class="card conversation">
        <${Log} posts=${posts} label="Messages">
          ${(past || error) && html`<${Empty} title=${error ? "The messages could not be read" : "No messages yet"}>${error}<//>`}
        <//>
        ${mesh().acts && to && html`<${Composer} to=${to} posts=${posts} />`}
      </section>
    </div>`
}

function Addressees() {
  const team = rows("team")
  const roles = new Set(team.filter((who) => who.role).map((who) => `@${who.role}`))
  const all = [...tables.channels.keys(), ...roles, ...team.map((who) => who.name)]
  return html`<datalist id="addressees">${all.map((name) => html`<option value=${name} />`)}</datalist>`
}

/** In full, where the conversation still has it. */
function Unread({ need }) {
  const { result } = useCall("conversation", { place: need.place ?? "" }, need.mail.length)
  const posts = result?.filter((post) => need.mail.includes(post.id)) ?? []
  return html`
    <div class="quoted" tabindex="0" role="group" aria-label="What you are replying to">
      ${posts.length ? posts.map((post) => html`<${Markdown} key=${post.key} text=${post.text} />`) : need.what}
    </div>`
}

/** The form keeps the mail that it was opened on, so that what arrives meanwhile is neither answered nor marked. */
export function Reply({ need }) {
  const [chosen, setChosen] = useState(null)
  return html`
    <button type="button" onClick=${() => setChosen(need)}>Reply</button>
    ${chosen && html`
      <${Dialog} title="Reply to ${chosen.who}" name="reply" args=${{ to: chosen.who, mail: chosen.mail }} submit="Send" onClose=${() => setChosen(null)}>
        <${Unread} need=${chosen} />
        <label>Text <textarea name="text" rows="4" required autofocus onKeyDown=${submitOnEnter} /></label>
      <//>`}`
}

export const Write = ({ to, label = "Message" }) => html`
  <${Asking} label=${label} title=${to ? `Message ${to}` : "Send a message"} name="send" args=${{ to }} submit="Send">
    ${!to && html`
      <label>To <input name="to" list="addressees" required autocomplete="off" placeholder="A name, #channel or @role" /></label>
      <${Addressees} />`}
    <label>Text <textarea name="text" rows="4" required onKeyDown=${submitOnEnter} /></label>
  <//>`
