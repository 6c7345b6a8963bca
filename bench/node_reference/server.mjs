// The least that an MCP connector on the usual Node stack must be: 24 tools and one NATS connection.
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { jetstream } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";
import { z } from "zod";

const streams = connect({ servers: process.env.NATS_URL }).then(jetstream);
const server = new McpServer({ name: "reference", version: "0" });
for (let index = 0; index < 24; index++) {
  const inputSchema = z.strictObject({ text: z.string(), channel: z.string().optional() });
  server.registerTool(`publish${index}`, { description: "d".repeat(300), inputSchema }, async ({ text }) => {
    const stored = await (await streams).publish("bench.node", text);
    return { content: [{ type: "text", text: String(stored.seq) }] };
  });
}
process.stdin.on("end", () => process.exit(0));
server.connect(new StdioServerTransport());
