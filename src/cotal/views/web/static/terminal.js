// An agent's terminal, drawn by xterm.js. Looking at it changes nothing: it takes this window's size only once it has the focus.

import { showToast } from "./forms.js"
import { html } from "./parts.js"
import { call } from "./store.js"
import { useEffect, useRef, useState } from "./vendor/libraries.js"

const FONT_PX = 13
const SMALLEST_FONT_PX = 4
const RETRY_MS = 1000

const utf8 = (text) => Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join("")
const fromBase64 = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))

class Session {
  #open = true
  #repainting = true
  #typed = ""
  #typing = false
  #ownsSize = false

  constructor(frame, agent, setTrouble) {
    const { Terminal, FitAddon } = frame.contentWindow.xterm
    Object.assign(this, { agent, setTrouble, fit: new FitAddon() })
    const { body } = frame.contentDocument
    const fontFamily = getComputedStyle(frame).getPropertyValue("--mono")
    const options = { fontFamily, theme: { background: "#0b0d12" }, linkHandler: { activate() {} } }
    const terminal = (this.terminal = new Terminal(options))
    terminal.loadAddon(this.fit)
    terminal.open(body)
    terminal.onData((text) => this.#type(utf8(text)))
    terminal.onBinary((binary) => this.#type(binary))
    terminal.attachCustomKeyEventHandler((event) => {
      const leaves = event.ctrlKey && event.key === "]"
      if (leaves) frame.parentElement.focus()
      return !leaves && !(event.ctrlKey && event.key === "z") // a suspended host has no shell to resume it
    })
    body.addEventListener("focusin", () => ((this.#ownsSize = true), this.#resize()))
    frame.contentWindow.addEventListener("resize", () => this.#resize())
    this.#follow()
  }

  close() {
    this.#open = false
    this.terminal.dispose()
  }

  #resize() {
    const { terminal } = this
    if (!this.#open || this.#repainting) return
    terminal.options.fontSize = FONT_PX
    const room = this.fit.proposeDimensions()
    if (!room?.cols) return
    if (this.#ownsSize) {
      terminal.resize(room.cols, Math.max(2, room.rows))
      call("resize", { agent: this.agent, size: { rows: terminal.rows, columns: terminal.cols } }).catch((error) => this.setTrouble(error.message))
    } else {
      const scale = Math.min(1, room.cols / terminal.cols, room.rows / terminal.rows)
      terminal.options.fontSize = Math.max(SMALLEST_FONT_PX, Math.floor(FONT_PX * scale))
    }
  }

  /** Keys go in order, and never late: by then the screen may be asking something else. */
  async #type(binary) {
    if (this.#repainting) return // xterm.js answers the questions that it finds in old output
    this.#typed += binary
    if (this.#typing) return
    for (this.#typing = true; this.#typed; ) {
      const data = btoa(this.#typed)
      this.#typed = ""
      await call("type_keys", { agent: this.agent, data }).catch((error) => {
        this.#typed = ""
        showToast({ text: `What you typed was dropped. ${error.message}`, failed: true })
      })
    }
    this.#typing = false
  }

  async #follow() {
    while (this.#open) {
      try {
        await this.#show()
        this.setTrouble("It has exited.")
      } catch (error) {
        this.setTrouble(error.message)
      }
      this.#repainting = true
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS))
    }
  }

  async #show() {
    const { agent, terminal } = this
    const { size } = await call("screen", { agent })
    let output = await call("output", { agent })
    terminal.reset()
    terminal.resize(size.columns, size.rows)
    while (this.#open) {
      await new Promise((resolve) => terminal.write(fromBase64(output.data), resolve))
      if (output.exit !== undefined) return
      if (this.#repainting) {
        this.#repainting = false
        this.#resize()
        this.setTrouble(null)
      }
      output = await call("output", { agent, offset: output.offset })
    }
  }
}

export function AgentTerminal({ agent, focus }) {
  const session = useRef()
  const [trouble, setTrouble] = useState("Connecting…")
  useEffect(() => () => session.current?.close(), [])
  const onLoad = ({ target: frame }) => {
    if (!frame.contentWindow.xterm) return setTrouble("The terminal could not be loaded: reload the page.")
    session.current?.close()
    session.current = new Session(frame, agent, setTrouble)
    if (focus) session.current.terminal.focus()
  }
  return html`
    <div class="terminal" tabindex="-1">
      <iframe src="terminal.html" title="Terminal" onLoad=${onLoad} />
      <p class="hint">${trouble ?? "Click to type here. Ctrl-] gives the keyboard back."}</p>
    </div>`
}
