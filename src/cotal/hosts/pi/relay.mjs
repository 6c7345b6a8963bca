// Cotal's extension for pi. It relays between pi and the connector on COTAL_RELAY, and decides nothing.
import { connect } from "node:net";
import { constants } from "node:os";

const SIGNALS = ["SIGTERM", "SIGHUP"];
const EVENTS = ["agent_start", "agent_settled", "turn_end", "ui_prompt_start", "ui_prompt_end", "session_tree"];

export default async function (pi) {
  const socket = connect(process.env.COTAL_RELAY).setEncoding("utf8");
  if (process.env.COTAL_RELAY_TOKEN) socket.write(`${process.env.COTAL_RELAY_TOKEN}\n`);
  const answers = new Map();
  let lastId = 0;
  let unfinished = "";
  let context;

  // The connector refuses half of a surrogate pair, which a truncated tool result can end in.
  const wellFormed = (_, value) => (typeof value === "string" ? value.toWellFormed() : value);
  const write = (frame) => socket.write(JSON.stringify({ jsonrpc: "2.0", ...frame }, wellFormed) + "\n");
  const notify = (method, params = {}) => void write({ method, params });
  const call = (method, params = {}, signal) =>
    new Promise((resolve, reject) => {
      if (socket.destroyed) throw new Error("Cotal's connector has gone.");
      signal?.throwIfAborted();
      const id = ++lastId;
      const cancel = () => {
        notify("notifications/cancelled", { requestId: id });
        answers.get(id)({ error: { message: "Interrupted." } });
      };
      answers.set(id, ({ result, error }) => {
        answers.delete(id);
        signal?.removeEventListener("abort", cancel);
        error ? reject(new Error(error.message)) : resolve(result);
      });
      signal?.addEventListener("abort", cancel);
      write({ id, method, params });
    });

  const commands = {
    // A custom message is never searched for /commands, @files or prompt templates.
    show: ({ key, text, wakes }) =>
      pi.sendMessage(
        { customType: "cotal", content: text, display: true, details: { key } },
        wakes ? { triggerTurn: true, deliverAs: "steer" } : { deliverAs: "steer" },
      ),
    prompt: ({ text }) => pi.sendUserMessage(text),
    compact: (_, id) =>
      context.compact({
        onComplete: () => write({ id, result: "" }),
        onError: (error) => write({ id, result: error.message || "It failed." }),
      }),
  };
  socket.on("data", (data) => {
    const lines = data.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    for (const frame of lines.map((line) => JSON.parse(line))) {
      frame.method ? commands[frame.method](frame.params, frame.id) : answers.get(frame.id)?.(frame);
    }
  });
  socket.on("error", (error) => answers.forEach((answer) => answer({ error })));
  socket.on("close", () => answers.forEach((answer) => answer({ error: { message: "Cotal's connector has gone." } })));

  const [{ tools }, system] = await Promise.all([call("tools/list"), call("system")]);
  for (const { name, description, inputSchema } of tools) {
    const execute = (_, args, signal) => call("tools/call", { name, arguments: args }, signal);
    pi.registerTool({ name, label: name, description, parameters: inputSchema, execute });
  }

  // --append-system-prompt would take the place of the person's own APPEND_SYSTEM.md.
  pi.on("before_agent_start", ({ systemPromptOptions: options }) => {
    options.appendSystemPrompt = [options.appendSystemPrompt, system].filter(Boolean).join("\n\n");
  });
  pi.on("session_start", (_, { sessionManager, model }) =>
    notify("session_start", { id: sessionManager.getSessionId(), model: model && `${model.provider}/${model.id}` }),
  );
  for (const name of EVENTS) pi.on(name, ({ aborted, title }) => notify(name, { aborted, title }));
  for (const name of ["session_before_compact", "session_compact_failed"]) pi.on(name, () => notify(name));
  pi.on("session_compact", ({ compactionEntry }) => notify("session_compact", compactionEntry.usage));
  pi.on("session_start", (_, given) => void (context = given));
  pi.on("turn_end", (_, given) => {
    const { tokens, contextWindow } = given.getContextUsage() ?? {};
    notify("context", { tokens, window: contextWindow });
  });
  pi.on("message_end", ({ message }) => notify("message_end", message));
  pi.on("tool_call", async ({ toolCallId, toolName, input }, { cwd }) => {
    const reason = await call("tool_call", { toolCallId, toolName, input, cwd });
    return reason ? { block: true, reason } : undefined;
  });
  // After a signal pi exits with 0, as it does after /quit, and so it would count as an agent that meant to leave.
  const signalled = (name) => process.once("exit", () => (process.exitCode = 128 + constants.signals[name]));
  pi.on("session_start", () => SIGNALS.forEach((name) => process.once(name, signalled)));
  pi.on("session_shutdown", () => {
    SIGNALS.forEach((name) => process.off(name, signalled));
    socket.removeAllListeners("data"); // this `pi` is no longer valid, and its successor connects afresh
    notify("session_shutdown");
    socket.end();
  });
}
