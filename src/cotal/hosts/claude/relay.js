// Relays between Claude Code's plugin API and Cotal's connector, which decides everything (see relay.py).
const { meeting, launched } = $SETTINGS

let socketPath
let listening = false

async function post($, event, timeoutMs) {
  socketPath ??= `${meeting}/${(await $.process.hookEnv()).CLAUDE_PID}/relay`
  const body = JSON.stringify({ ...event, totals: await $.session.usage() })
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
    if (launched) await $.mcp.connect("cotal")
    for (;;) await obey($, JSON.parse(await post($, { event: "listening" }, 600000)))
  } catch {
    listening = false
  }
}

async function obey($, { order, text }) {
  let outcome
  try {
    if (order === "submit") outcome = await $.prompt.submit({ text, asUser: true })
    if (order === "compact") outcome = await $.session.compact()
  } catch (error) {
    outcome = { drop: String(error) }
  }
  const refusal = outcome?.drop ?? outcome?.skip
  if (refusal || order === "compact") void report($, { event: order, refusal })
}

export function register(on) {
  on("session.start", ($, e, next) => (void listen($), next(e)))
  on("classic.SessionStart", ($, e, next) => next(e).finally(() => void listen($)))
  on("session.state", async ($, e, next) => (await report($, { ...e, event: "state" }), next(e)))
  on("session.load", ($, e, next) => next(e).finally(() => report($, { event: "load" })))
  on("turn.complete", ($, e, next) => (void report($, { event: "complete", agentId: e.agentId, usage: e.usage }), next(e)))
  on("classic.PostToolBatch", ($, e, next) => (void report($, { event: "step" }), next(e)))
  // This one waits, so that the connector knows of a usage limit before it hears of the failure.
  on("classic.StopFailure", async ($, e, next) => (await report($, { event: "step" }), next(e)))
  // Claude Code's label for a hook's text would stay in the conversation with every message.
  on("prompt.attachment", { type: "hook_additional_context" }, ($, e, next) =>
    next({ ...e, text: e.text.replace(/^\w+ hook additional context: (?=<channel )/, "") }),
  )
}
