// Relays between Claude Code's plugin API and Cotal's connector, which decides everything (see relay.py).
const { meeting, server, launched, nudge, shortNudge } = $SETTINGS

let socketPath
let listening = false
let hadConnector = false
let reviving = false
let revivals = 0

async function post($, event, timeoutMs) {
  socketPath ??= `${meeting}/${(await $.process.hookEnv()).CLAUDE_PID}/relay`
  const body = JSON.stringify({ ...event, totals: await $.session.usage(), model: await $.session.model() })
  return (await $.http.fetch("http://cotal/", { method: "POST", body, socketPath, timeoutMs })).text
}

// The connector may be dead, or off the mesh, and Claude Code must go on all the same.
async function report($, event) {
  await post($, event, 2000).catch(() => {})
  void listen($)
}

// Waits for orders until the connector is gone. The next event then tries again.
async function listen($) {
  if (listening) return
  listening = true
  try {
    // A plugin that connects its own server first gets it to itself, and the model is then offered none of its tools.
    if (launched) await $.mcp.connect(server)
    await post($, { event: "step" }, 600000)
    hadConnector = true
    for (;;) await obey($, JSON.parse(await post($, { event: "listening" }, 600000)))
  } catch {
    listening = false
    if (hadConnector) void revive($)
  }
}

// Claude Code does not restart a server that has died. It runs this command once it is idle, and refuses it after Esc.
async function revive($) {
  if (reviving) return
  reviving = true
  try {
    await $.clock.sleep(1000 * 2 ** revivals) // ever more slowly, in case the connector keeps dying
    if ((await $.mcp.connect(server)).reason === "disabled") return
    await post($, { event: "step" }, 600000).catch(async () => {
      await $.command.run({ command: "mcp", args: `reconnect ${server}` })
      revivals++
    })
    void listen($)
  } catch {
  } finally {
    reviving = false
  }
}

async function obey($, { order, text, healthy }) {
  if (healthy) revivals = 0
  let outcome
  try {
    if (order === "submit") outcome = await $.prompt.submit({ text, asUser: true })
    if (order === "compact") outcome = await $.session.compact()
  } catch (error) {
    outcome = { drop: String(error) }
  }
  const refusal = outcome?.drop ?? outcome?.skip
  // This waits, because the connector takes our next request for orders to mean that the last one is over.
  if (refusal || order === "compact") await report($, { event: order, refusal })
}

// Our own wake by the messaging socket would stay in the conversation with a paragraph about other sessions.
function shorten(block) {
  const sent = block.text?.match(/^Another Claude session sent a message:\n(.*) \(wake \d+\)\n\n.*$/)?.[1]
  return sent === nudge ? { ...block, text: shortNudge } : block
}

export function register(on) {
  on("session.start", ($, e, next) => (void listen($), next(e)))
  on("classic.SessionStart", ($, e, next) => next(e).finally(() => void listen($)))
  on("session.state", async ($, e, next) => (await report($, { ...e, event: "state" }), next(e)))
  on("session.load", ($, e, next) => next(e).finally(() => report($, { event: "load" })))
  on("turn.complete", ($, e, next) => (void report($, { event: "complete", agentId: e.agentId, usage: e.usage }), next(e)))
  on("classic.PostToolBatch", ($, e, next) => (void report($, { event: "step" }), next(e)))
  // Nothing reports the answer to a dialog while more are queued, but the next one is then drawn.
  on("ui.render", { component: "Ask" }, ($, e, next) => (void report($, { event: "drawn", dialog: e.props }), next(e)))
  // A question is not in that queue, but covers it.
  on("classic.PostToolUse", { tool_name: "AskUserQuestion" }, ($, e, next) => {
    const { answers, annotations, ...input } = e.tool_input
    void report($, { event: "answered", dialog: { tool: e.tool_name, tool_use_id: e.tool_use_id, input } })
    return next(e)
  })
  // This one waits, so that the connector knows of a usage limit before it hears of the failure.
  on("classic.StopFailure", async ($, e, next) => (await report($, { event: "step" }), next(e)))
  // Matching every prompt would delay each usual wake by 4 ms.
  on("session.append", { door: ["prompt", "delivery"], origin: { kind: "peer" } }, ($, e, next) =>
    next({ ...e, message: { ...e.message, content: e.message.content.map(shorten) } }),
  )
  // Claude Code's label for a hook's text would stay in the conversation with every message.
  on("prompt.attachment", { type: "hook_additional_context" }, ($, e, next) =>
    next({ ...e, text: e.text.replace(/^\w+ hook additional context: (?=<channel )/, "") }),
  )
}
