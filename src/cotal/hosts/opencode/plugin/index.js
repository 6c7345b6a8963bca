// Cotal's plugin for OpenCode 1 and 2. It asks the connector on COTAL_RELAY before a tool runs, and decides nothing.
import { connect } from "node:net";

// Set for OpenCode's own start, which is over by now. The agent's commands must not inherit it.
if (process.env.COTAL_NPM_RETRIES) delete process.env.npm_config_fetch_retries;

async function guard(tool, input) {
  const [path, patch] = [input?.filePath ?? input?.path, input?.patchText].map((it) => `${it ?? ""}`.toWellFormed());
  if (!path && !patch) return;
  const reason = await new Promise((resolve) => {
    const socket = connect(process.env.COTAL_RELAY).setEncoding("utf8");
    if (process.env.COTAL_RELAY_TOKEN) socket.write(`${process.env.COTAL_RELAY_TOKEN}\n`);
    let answer = "";
    socket.write(JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tool_call", params: { tool, path, patch } }) + "\n");
    socket.on("data", (data) => {
      if (!(answer += data).endsWith("\n")) return;
      resolve(JSON.parse(answer).result);
      socket.end();
    });
    for (const event of ["error", "close"]) socket.on(event, () => resolve());
  });
  if (reason) throw new Error(reason);
}

export default {
  id: "cotal",
  server: async () => ({ "tool.execute.before": ({ tool }, { args }) => guard(tool, args) }),
  setup: async (context) => void (await context.tool?.hook("execute.before", ({ tool, input }) => guard(tool, input))),
};
