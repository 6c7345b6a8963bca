// The part of Cotal's plugin that runs in OpenCode 2's terminal UI. It says what is shown, or opens a session, when asked.
import { connect } from "node:net";
import { createInterface } from "node:readline";

export default {
  id: "cotal",
  setup({ ui: { router } }) {
    const socket = connect(process.env.COTAL_RELAY);
    if (process.env.COTAL_RELAY_TOKEN) socket.write(`${process.env.COTAL_RELAY_TOKEN}\n`);
    const write = (frame) => socket.write(JSON.stringify({ jsonrpc: "2.0", ...frame }) + "\n");
    createInterface({ input: socket })
      .on("line", (line) => {
        const { id, method, params } = JSON.parse(line);
        if (method === "navigate") router.navigate(params);
        if (method === "route") write({ id, result: router.current() });
      })
      .on("error", () => {}); // the connector has gone, and this program is being ended too
    write({ method: "terminal" });
    return () => void socket.end();
  },
};
