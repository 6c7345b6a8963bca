// Agents and channels as a graph on a canvas, with each message a dot on its way. It draws only while something moves.

import { Empty, Heading, href, html, State, stateOf } from "./parts.js"
import { listen, mesh, rows, tables, useTables } from "./store.js"
import { forceCollide, forceLink, forceManyBody, forceSimulation, forceX, forceY, select, useEffect, useRef, zoom, zoomIdentity } from "./vendor/libraries.js"

const FLIGHT_MS = 900
const STILL_MS = 400 // how far the nodes and lines may lag behind
const TICK_MS = 4
const MOST_FLIGHTS = 300
const MOST_THREADS = 100
const CROWD = 60
const MOST_LABELS = 150
const LABEL_HEIGHT = 20
const MARGIN = 56
const TONES = { working: "good", idle: "info", offline: "faint", waiting: "warn", held: "warn", stalled: "warn", failed: "bad", paused: "accent" }

/** Which nodes and edges there are, and where. */
class Layout {
  nodes = new Map()
  memberships = []
  #shape = ""
  #postedTo = new Set() // by the operator, who joins no channel
  #links = forceLink().distance(70)
  simulation = forceSimulation()
    .force("links", this.#links)
    .force("apart", forceManyBody().theta(1.2).strength((node) => (node.hub || this.nodes.size < CROWD ? -400 : -90)))
    .force("room", forceCollide((node) => (node.hub || this.nodes.size < CROWD ? 30 : 12)))
    .force("x", forceX().strength(0.05))
    .force("y", forceY().strength(0.09))
    .alphaDecay(0.04)
    .stop()

  update() {
    const before = this.nodes
    const add = (key, facts) => this.nodes.set(key, Object.assign(this.nodes.get(key) ?? before.get(key) ?? { key }, facts)).get(key)
    const hub = (key, page) => add(key, { name: key, hub: true, page })
    this.nodes = new Map()
    this.memberships = []
    for (const key of tables.channels.keys()) hub(key, "place")
    for (const who of rows("team")) {
      const source = add(who.key, { name: who.name, tone: TONES[stateOf(who)], page: "agent" })
      const channels = who.channels.filter((name) => !/[*>]/.test(name)).map((name) => hub(`#${name}`, "place"))
      for (const target of who.role ? [...channels, hub(`@${who.role}`)] : channels) this.memberships.push({ source, target })
    }
    const { me, meId, acts } = mesh()
    if (acts) {
      const source = add(meId, { name: me, tone: "accent" })
      for (const post of rows("posts")) if (post.senderId === meId && post.kind === "channel") this.#postedTo.add(post.place)
      for (const key of this.#postedTo) if (this.nodes.has(key)) this.memberships.push({ source, target: this.nodes.get(key) })
    }
    const shape = `${[...this.nodes.keys()].sort()} ${this.memberships.length}`
    this.#links.links([])
    this.simulation.nodes([...this.nodes.values()])
    this.#links.links(this.memberships)
    if (shape !== this.#shape) this.simulation.alpha(before.size ? 0.4 : 1)
    this.#shape = shape
  }

  get settling() {
    return this.simulation.alpha() > 0.02
  }
}

class Drawing {
  layout = new Layout()
  flights = []
  pointed = null
  view = zoomIdentity
  outdated = true
  drawnAt = -Infinity
  still = document.createElement("canvas")
  #frame = null

  constructor(canvas) {
    this.canvas = canvas
  }

  restyle() {
    const colour = (name) => ((this.canvas.style.color = `var(--${name})`), getComputedStyle(this.canvas).color)
    const names = ["good", "info", "faint", "warn", "bad", "text", "accent", "surface", "muted"]
    this.colours = Object.fromEntries(names.map((name) => [name, colour(name)]))
    this.font = getComputedStyle(this.canvas).fontFamily
    ;({ clientWidth: this.width, clientHeight: this.height } = this.canvas)
    this.still.width = this.canvas.width = Math.max(1, this.width * devicePixelRatio)
    this.still.height = this.canvas.height = Math.max(1, this.height * devicePixelRatio)
    this.redraw()
  }

  redraw() {
    Object.assign(this, { outdated: true, drawnAt: -Infinity })
    this.request()
  }

  request() {
    this.#frame ??= requestAnimationFrame((now) => ((this.#frame = null), this.#draw(now)))
  }

  stop() {
    cancelAnimationFrame(this.#frame)
  }

  send(posts) {
    const began = performance.now()
    this.flights = [...this.flights, ...posts.map((post) => ({ from: post.senderId, to: post.toId, began }))].slice(-MOST_FLIGHTS)
  }

  nodeAt(x, y) {
    const distance = (node) => Math.hypot(node.left - x, node.top - y)
    return [...this.layout.nodes.values()].filter((node) => distance(node) < 16).sort((one, other) => distance(one) - distance(other))[0]
  }

  #draw(now) {
    if (this.layout.settling || (this.outdated && now - this.drawnAt > STILL_MS)) {
      this.#drawStill()
      this.drawnAt = now
    }
    const pen = this.#use(this.canvas)
    pen.drawImage(this.still, 0, 0, this.width, this.height)
    this.flights = this.flights.filter((flight) => now - flight.began < FLIGHT_MS)
    for (const flight of this.flights) {
      const [from, to] = this.#ends(flight.from, flight.to)
      const part = Math.max(0, now - flight.began) / FLIGHT_MS
      if (from && to) this.#dot(from.left + (to.left - from.left) * part, from.top + (to.top - from.top) * part, this.size / 2, this.colours.accent)
    }
    if (this.layout.settling || this.outdated || this.flights.length) this.request()
  }

  /** All but the messages. */
  #drawStill() {
    const { layout, colours } = this
    if (this.outdated) layout.update()
    this.outdated = false
    // A small graph settles out of sight, and a large one over its first frames.
    for (const until = performance.now() + TICK_MS; layout.settling && performance.now() < until; ) layout.simulation.tick()
    const nodes = [...layout.nodes.values()]
    const crowded = nodes.length > CROWD
    this.size = crowded ? 4 : 9
    this.#fit(nodes)
    this.#use(this.still)
    const threads = rows("threads").sort((one, other) => one.ts - other.ts).slice(-MOST_THREADS).map((place) => this.#ends(...place.key.split(" ")))
    const memberships = layout.memberships.map(({ source, target }) => [source, target])
    if (!(crowded && layout.settling)) {
      this.#lines(memberships, colours.faint, crowded ? 0.4 : 0.7)
      this.#lines(threads, colours.accent, crowded ? 0.15 : 0.9)
    }
    this.#lines([...memberships, ...threads].filter((pair) => pair.includes(this.pointed)), colours.text, 0.7)
    for (const node of nodes) if (!node.hub) this.#dot(node.left, node.top, this.size, colours[node.tone])
    this.#labels(nodes)
  }

  /** Gives each name the first free place round its node, the most important first. One with no room waits for a zoom. */
  #labels(nodes) {
    const { pen, size } = this
    const inSight = nodes.filter(({ left, top }) => left > 0 && left < this.width && top > 0 && top < this.height)
    const weight = (node) => (node === this.pointed ? 3 : node.hub ? 2 : ["warn", "bad", "accent"].includes(node.tone) ? 1 : 0)
    const crowded = inSight.length > CROWD
    const wanted = inSight.filter((node) => !crowded || weight(node)).sort((one, other) => weight(other) - weight(one))
    const taken = crowded ? [] : inSight.filter((node) => !node.hub).map(({ left, top }) => ({ left, top, width: 2 * size - 2 }))
    const overlaps = (one, other) => Math.abs(one.left - other.left) < (one.width + other.width) / 2 && Math.abs(one.top - other.top) < LABEL_HEIGHT
    const isFree = (box) => box.left > box.width / 2 && box.left < this.width - box.width / 2 && !taken.some((other) => overlaps(box, other))
    Object.assign(pen, { font: `600 12px ${this.font}`, textAlign: "center", textBaseline: "middle" })
    for (const node of wanted.slice(0, MOST_LABELS)) {
      const name = node.name.length > 32 ? `${node.name.slice(0, 15)}…${node.name.slice(-16)}` : node.name
      const width = pen.measureText(name).width + 14
      const [aside, below] = [width / 2 + size + 2, LABEL_HEIGHT + 1]
      const offsets = [...(node.hub ? [[0, 0]] : []), [0, below], [0, -below], [aside, 0], [-aside, 0]]
      const boxes = offsets.map(([x, y]) => ({ left: node.left + x, top: node.top + y, width }))
      const box = boxes.find(isFree) ?? (node === this.pointed && boxes[0])
      if (box) (taken.push(box), this.#label(node, name, box))
    }
  }

  #ends(...keys) {
    return keys.map((key) => this.layout.nodes.get(key))
  }

  /** Clears a canvas, and makes it the one that is drawn on. */
  #use(canvas) {
    this.pen = canvas.getContext("2d")
    this.pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0)
    this.pen.clearRect(0, 0, this.width, this.height)
    return this.pen
  }

  #fit(nodes) {
    const span = (axis) => [Math.min(...nodes.map((node) => node[axis])), Math.max(...nodes.map((node) => node[axis]))]
    const [[left, right], [top, bottom]] = [span("x"), span("y")]
    const scale = Math.min(2.6, (this.width - 2 * MARGIN) / (right - left), (this.height - 2 * MARGIN) / (bottom - top))
    for (const node of nodes) {
      node.left = this.view.applyX(this.width / 2 + (node.x - (left + right) / 2) * scale)
      node.top = this.view.applyY(this.height / 2 + (node.y - (top + bottom) / 2) * scale)
    }
  }

  #lines(pairs, colour, opacity) {
    const { pen } = this
    Object.assign(pen, { strokeStyle: colour, globalAlpha: opacity, lineWidth: 1 })
    // One stroke each: a single path of a thousand crossing lines is far slower to fill without a GPU.
    for (const [from, to] of pairs) {
      if (!from || !to) continue
      pen.beginPath()
      pen.moveTo(from.left, from.top)
      pen.lineTo(to.left, to.top)
      pen.stroke()
    }
    pen.globalAlpha = 1
  }

  #dot(x, y, radius, colour) {
    this.pen.fillStyle = colour
    this.pen.beginPath()
    this.pen.arc(x, y, radius, 0, 2 * Math.PI)
    this.pen.fill()
  }

  #label(node, name, { left, top, width }) {
    const { pen, colours } = this
    Object.assign(pen, { fillStyle: colours.surface, strokeStyle: colours.faint })
    pen.beginPath()
    pen.roundRect(left - width / 2, top - LABEL_HEIGHT / 2, width, LABEL_HEIGHT, 10)
    pen.fill()
    if (node.hub) pen.stroke()
    pen.fillStyle = node.hub ? colours.muted : colours.text
    pen.fillText(name, left, top)
  }
}

function Canvas() {
  const canvas = useRef()
  const zooming = useRef(zoom().scaleExtent([0.5, 20])).current
  useEffect(() => {
    const element = canvas.current
    const drawing = new Drawing(element)
    const still = matchMedia("(prefers-reduced-motion: reduce)")
    const resized = new ResizeObserver(() => drawing.restyle())
    const restyle = () => drawing.restyle()
    select(element).call(zooming.on("zoom", ({ transform }) => ((drawing.view = transform), drawing.redraw())))
    resized.observe(element)
    addEventListener("themechange", restyle)
    const unlisten = listen((changed, afresh) => {
      drawing.outdated ||= ["team", "channels", "threads"].some((name) => changed.has(name))
      if (!afresh && !still.matches) drawing.send(changed.get("posts") ?? [])
      if (drawing.colours) drawing.request()
    })
    element.onpointermove = (event) => {
      const node = drawing.nodeAt(event.offsetX, event.offsetY) ?? null
      element.style.cursor = node?.page ? "pointer" : ""
      if (node !== drawing.pointed) drawing.redraw()
      drawing.pointed = node
    }
    element.onclick = (event) => {
      const node = drawing.nodeAt(event.offsetX, event.offsetY)
      if (node?.page) location.assign(href(node.page, node.key))
    }
    return () => (unlisten(), resized.disconnect(), removeEventListener("themechange", restyle), drawing.stop())
  }, [])
  const by = (factor) => () => zooming.scaleBy(select(canvas.current), factor)
  return html`
    <canvas ref=${canvas} role="img" aria-label="Agents, their channels and their roles. The overview lists the same." />
    <div class="buttons zoom">
      <button class="repeats" aria-label="Zoom in" onClick=${by(1.5)}>+</button>
      <button class="repeats" aria-label="Zoom out" onClick=${by(1 / 1.5)}>−</button>
      <button onClick=${() => zooming.transform(select(canvas.current), zoomIdentity)}>Fit</button>
    </div>`
}

export function Graph() {
  useTables("team")
  const legend = html`<span class="counts">${["waiting", "working", "idle", "offline"].map((state) => html`<${State} state=${state} />`)}</span>`
  return html`
    <div class="page fill">
      <${Heading} title="Graph" about="Grey lines are channels and roles, blue ones are DMs, and each dot is a message.">${legend}<//>
      <section class="card graph">
        ${tables.team.size ? html`<${Canvas} />` : html`<${Empty} title="Nobody has joined yet">Start an agent with <code>cotal go</code>.<//>`}
      </section>
    </div>`
}
