// A server on the official TypeScript SDK: node checkout_server.mjs FOLDER EFFECTS_FILE [PORT]
// Each tool takes effect first. Without a port it speaks stdio.
import { randomUUID } from "node:crypto";
import { appendFileSync } from "node:fs";
import { createServer } from "node:http";
import { createRequire } from "node:module";

const [folder, effects, port] = process.argv.slice(2);
const require = createRequire(`${folder}/`);
const { McpServer } = require("@modelcontextprotocol/sdk/server/mcp.js");
const { StdioServerTransport } = require("@modelcontextprotocol/sdk/server/stdio.js");
const { StreamableHTTPServerTransport } = require("@modelcontextprotocol/sdk/server/streamableHttp.js");
const { z } = require("zod");

function serve(transport) {
  const server = new McpServer({ name: "checkout", version: "1" });
  const tool = (name, keys, result) =>
    server.registerTool(name, keys, () => {
      appendFileSync(effects, `${name}\n`);
      return result;
    });
  tool("write", {}, { content: [] });
  tool("read", {}, { content: [] });
  tool("write_off_schema", { outputSchema: { id: z.string() } }, { content: [], structuredContent: { id: 7 } });
  tool("write_malformed", {}, { content: [{ type: "text", text: 7 }] });
  return server.connect(transport);
}

if (port) {
  const sessions = new Map();
  createServer(async (request, response) => {
    const id = request.headers["mcp-session-id"];
    // With a stream of its own, the gateway would see the restart before its next call.
    if (request.method === "GET") return response.writeHead(405).end();
    // As in the SDK's own examples.
    if (id && !sessions.has(id)) return response.writeHead(400).end("Bad Request: No valid session ID provided");
    let transport = sessions.get(id);
    if (!transport) {
      const onsessioninitialized = (made) => sessions.set(made, transport);
      transport = new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID, onsessioninitialized });
      await serve(transport);
    }
    await transport.handleRequest(request, response);
  }).listen(Number(port), "127.0.0.1", () => console.log("listening"));
} else {
  await serve(new StdioServerTransport());
}
