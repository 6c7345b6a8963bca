// Messages: the live feed, one conversation, and writing to it.

import { act, Dialog, Form, Opens, showToast, submitOnEnter } from "./forms.js"
import { Markdown } from "./markdown.js"
import { Avatar, Empty, Heading, href, html, plural, pure, Segments, Time } from "./parts.js"
import { call, listen, mesh, rows, tables, useCall, useTables } from "./store.js"
import { useLayoutEffect, useRef, useState } from "./vendor/libraries.js"

const DRAWN = 25 // at first; the reader scrolls back for more
const KEPT = 500
const LONG_FEED = 100
const NEAR_END_PX = 40
const MARKS = { stored: "○", shown: "✓", answered: "✓✓" }
const KINDS = { all: "All", channel: "Channels", dm: "DMs", anycast: "Roles" }

function Receipt({ receipt: { kind, to, state, reader, cause } }) {
  const by = reader ? ` ${state === "shown" ? "to" : "by"} ${reader}` : ""
  return html`<span class="receipt ${state}">${MARKS[state] ?? "✗"} ${kind === "mention" && `@${to} `}${state}${by}${cause && `: ${cause}`}</span>`
}

const Words = ({ post }) => html`
  <${Markdown} text=${post.text} />
  ${post.cut > 0 && html`<p class="cut">… ${post.cut.toLocaleString()} more characters: see <code>cotal history</code></p>`}`

function receiptsOf(post) {
  const keys = post.kind === "channel" ? post.mentions.map((name) => `${post.id} ${name}`) : [post.id]
  return keys.map((key) => tables.deliveries.get(key)).filter((row) => row?.sender === post.sender).map((row) => row.receipt)
}

/** `status` is its receipts as JSON, so that it is drawn again only when they change. */
const Post = pure(({ post, status, addressed, found }) => {
  const receipts = JSON.parse(status)
  return html`
    <article class="post ${found && "found"}" data-key=${post.key}>
      <${Avatar} name=${post.sender} />
      <header>
        ${tables.team.has(post.senderId)
          ? html`<a class="name" href=${href("agent", post.senderId)}>${post.sender}</a>`
          : html`<span class="name">${post.sender}</span>`}
        ${addressed && html`<a class="to" href=${href("place", post.place)}>→ ${post.to}</a>`}
        <${Time} ms=${post.ts} />
        <span class="receipts">${receipts.map((receipt) => html`<${Receipt} receipt=${receipt} />`)}</span>
      </header>
      <${Words} post=${post} />
      ${!addressed && receipts[0]?.awaited && post.to === mesh().me && html`
        <div class="buttons">
          <${Opens} label="Reply"><${ReplyDialog} need=${{ who: post.sender, place: post.place, mail: [post.id] }} post=${post} /><//>
        </div>`}
    </article>`
})

/** Follows the newest post. Scrolling back holds it still until the reader returns to the end. */
function Log({ posts, label, addressed, found, earlier, later, start, onHold, children }) {
  useTables("deliveries")
  const box = useRef()
  const [held, setHeld] = useState(null)
  const [most, setMost] = useState(found ? Infinity : DRAWN)
  const [anchor, setAnchor] = useState(found)
  const shown = held ? [...posts.slice(0, Math.max(0, posts.findIndex((post) => post.key === held[0]?.key))), ...held] : posts
  useLayoutEffect(() => onHold?.(!!held), [!held])
  useLayoutEffect(() => box.current.querySelector(`[data-key="${anchor}"]`)?.scrollIntoView({ block: "center" }), [anchor])
  const goBack = () => (shown.length <= most && earlier?.(), setMost(Math.min(most, shown.length) + 200))
  const goOn = async () => (await later(), setHeld(null), setMost(Infinity), setAnchor(shown.at(-1).key))
  const hasEarlier = shown.length > most || earlier
  // The box is laid out from its end, so a scroll position of 0 is the newest post, with nothing to measure.
  const onScroll = () => {
    const { scrollTop, scrollHeight, clientHeight } = box.current
    setHeld(scrollTop < -NEAR_END_PX ? shown : null)
    if (hasEarlier && scrollTop < 0 && scrollHeight - clientHeight + scrollTop < NEAR_END_PX) goBack()
  }
  const follow = () => (later ? location.assign(href("place", posts[0].place)) : (box.current.scrollTo(0, 0), setHeld(null), setMost(DRAWN)))
  return html`
    <div class="log-frame">
      <div class="log" ref=${box} onScroll=${onScroll} tabindex="0" role="log" aria-live="off" aria-label=${label}>
        <div>
          ${hasEarlier ? html`<button class="earlier repeats" onClick=${goBack}>Show earlier</button>` : start}
          ${shown.slice(-most).map((post) => html`
            <${Post} key=${post.key} post=${post} status=${JSON.stringify(receiptsOf(post))} addressed=${addressed} found=${post.key === found} />`)}
          ${later && html`<button class="earlier later repeats" onClick=${goOn}>Show later</button>`}
          ${!shown.length && children}
        </div>
      </div>
      ${(held || later) && html`<button class="follow primary" onClick=${follow}>
        ${later || held.at(-1)?.key === posts.at(-1)?.key ? "Back to the newest" : "New messages"} ↓
      </button>`}
    </div>`
}

export function Feed() {
  useTables("posts", "connection")
  const [kind, setKind] = useState("all")
  const posts = rows("posts").filter((post) => kind === "all" || post.kind === kind)
  const start = tables.posts.size >= LONG_FEED && html`<p class="cut start">Earlier messages are in their channels and threads.</p>`
  return html`
    <section class="card feed">
      <header>
        <h2>Feed</h2>
        ${mesh().acts && html`<${Segments} label="Kind of message" options=${KINDS} value=${kind} onChange=${setKind} />`}
      </header>
      <${Log} key="${kind} ${mesh().deletions}" posts=${posts} label="Feed" start=${start} addressed>
        <${Empty} title="Nothing has been said yet">Messages appear here as they are sent.<//>
      <//>
    </section>`
}

/** A stretch of a conversation that grows at either end. `earlier` and `later` are functions while there is more. */
export function usePages(place, around, version) {
  const { result, error } = useCall("conversation", { place, around }, version)
  const [page, setPage] = useState(null)
  const loading = useRef(false)
  useLayoutEffect(() => result && setPage((old) => {
    const overlap = old?.posts.findIndex((post) => post.key === result.posts[0]?.key)
    return overlap > 0 ? { ...result, posts: [...old.posts.slice(0, overlap), ...result.posts], before: old.before } : result
  }), [result])
  const grow = (end) => page?.[end] && (async () => {
    if (loading.current) return
    loading.current = true
    await call("conversation", { place, [end]: page[end] }).then(
      (more) => setPage((old) => old[end] !== page[end] ? old : {
        ...old,
        [end]: more[end],
        posts: end === "before" ? [...more.posts, ...old.posts] : [...old.posts, ...more.posts],
      }),
      ({ message }) => showToast({ text: message, failed: true }),
    )
    loading.current = false
  })
  return { page, error, earlier: grow("before"), later: grow("after") }
}

function Composer({ to, posts }) {
  const onScreen = useRef(null) // as the writing began: a question that arrives later is not answered by it
  const onInput = ({ target }) => (onScreen.current = target.value ? (onScreen.current ?? posts.slice(-DRAWN).map((post) => post.id)) : null)
  const send = async (data) => {
    const worked = await act("send", { to, text: data.get("text"), on_screen: onScreen.current ?? [] })
    if (worked) onScreen.current = null
    return worked
  }
  return html`
    <${Form} class="composer" draft="to ${to}" send=${send}>
      <textarea name="text" rows="1" required aria-label="Message to ${to}" placeholder="Message ${to}" onInput=${onInput} onKeyDown=${submitOnEnter} />
      <button class="primary">Send</button>
    <//>`
}

function Messages({ place, to, around }) {
  const [round, setRound] = useState(0)
  const [holding, setHolding] = useState(false)
  const { page, error, earlier, later } = usePages(place, around, round)
  const here = (posts) => posts.filter((post) => post.place === place)
  const [live, setLive] = useState([])
  useLayoutEffect(() => listen((changed) => {
    const fresh = here(changed.get("posts") ?? [])
    if (fresh.length) setLive((before) => (before.length > KEPT ? before : [...before, ...fresh]))
  }), [])
  // A busy conversation is read afresh now and then, which lets go of its older posts.
  const full = live.length > KEPT && !holding && !later
  useLayoutEffect(() => void (full && setRound(round + 1)), [full])
  useLayoutEffect(() => setLive((before) => (before.length > KEPT ? [] : before)), [page?.posts.at(-1)])
  const stored = page?.posts ?? (error ? here(rows("posts")) : [])
  const posts = [...new Map([...stored, ...(later ? [] : live)].map((post) => [post.key, post])).values()]
  const start = page && posts.length > DRAWN && html`<p class="cut start">This is the first of ${plural(posts.length, "message")} here.</p>`
  return html`
    <section class="card conversation">
      ${mesh().acts && to && html`<${Composer} to=${to} posts=${posts} />`}
      <${Log} key=${page?.found} posts=${posts} label="Messages" found=${page?.found} earlier=${earlier} later=${later} start=${start} onHold=${setHolding}>
        ${(page || error) && html`<${Empty} title=${error ? "The messages could not be read" : "No messages yet"}>${error}<//>`}
      <//>
    </section>`
}

export function Conversation({ id, at }) {
  useTables("channels", "threads", "connection")
  const place = tables.channels.get(id) ?? tables.threads.get(id)
  const isChannel = id.startsWith("#")
  return html`
    <div class="page fill">
      <${Heading} title=${place?.title ?? (isChannel ? id : "Direct messages")} about=${isChannel && place?.about} />
      <${Messages} key=${mesh().deletions} place=${id} to=${isChannel ? id : place?.writeTo} around=${at} />
    </div>`
}

function Addressees() {
  const team = rows("team")
  const roles = new Set(team.filter((who) => who.role).map((who) => `@${who.role}`))
  const all = [...tables.channels.keys(), ...roles, ...team.map((who) => who.name)]
  return html`<datalist id="addressees">${all.map((name) => html`<option value=${name} />`)}</datalist>`
}

/** The whole of a row's mail. `post` stands in for it once it has been read. */
export function Unread({ need, post }) {
  const { result, error } = useCall("unread", { mail: need.mail })
  const posts = result?.length ? result : post ? [post] : []
  const missing = result && need.mail.length - posts.length
  return html`
    <div class="quoted" tabindex="0" role="group" aria-label="What you are replying to">
      ${posts.length ? posts.map((one) => html`<${Words} key=${one.key} post=${one} />`) : need.what}
      ${(error || missing > 0) && html`<p class="cut">This is not all of it: the conversation has the rest.</p>`}
    </div>`
}

const Text = () => html`<label>Text <textarea name="text" rows="4" required autofocus onKeyDown=${submitOnEnter} /></label>`

/** It keeps the mail that it was opened on, so that what arrives meanwhile is neither answered nor marked. */
export const ReplyDialog = ({ need, post }) => html`
  <${Dialog} title="Reply to ${need.who}" name="reply" args=${{ to: need.who, mail: need.mail }} submit="Send" draft="to ${need.who}">
    <${Unread} need=${need} post=${post} />
    <${Text} />
  <//>`

export const MessageDialog = ({ to }) => html`
  <${Dialog} title=${to ? `Message ${to}` : "Send a message"} name="send" args=${{ to }} submit="Send" draft="to ${to ?? ""}">
    ${!to && html`
      <label>To <input name="to" list="addressees" required autofocus autocomplete="off" placeholder="A name, #channel or @role" /></label>
      <${Addressees} />`}
    <${Text} />
  <//>`
