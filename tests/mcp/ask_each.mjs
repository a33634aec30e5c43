// Sends requests through both official TypeScript clients, and prints the answers: node ask_each.mjs FOLDER <PLAN
// The plan is a list of [server, requests]. A server has a `command` and `args`, or a `url` and `headers`.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const require = createRequire(`${process.argv[2]}/`);
const first = {
  ...require("@modelcontextprotocol/sdk/client/index.js"),
  ...require("@modelcontextprotocol/sdk/client/stdio.js"),
  ...require("@modelcontextprotocol/sdk/client/streamableHttp.js"),
};
const second = { ...require("@modelcontextprotocol/client"), ...require("@modelcontextprotocol/client/stdio") };
const methods = {
  "tools/list": "listTools",
  "tools/call": "callTool",
  "prompts/list": "listPrompts",
  "prompts/get": "getPrompt",
  "resources/list": "listResources",
  "resources/templates/list": "listResourceTemplates",
  "resources/read": "readResource",
  "completion/complete": "complete",
};

async function ask(sdk, { command, args, url, headers }, requests) {
  const modern = url && sdk === second ? { versionNegotiation: { mode: { pin: "2026-07-28" } } } : {};
  const capabilities = { elicitation: { form: {}, url: {} } };
  const client = new sdk.Client({ name: "test", version: "1" }, { capabilities, ...modern });
  await client.connect(
    url
      ? new sdk.StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } })
      : new sdk.StdioClientTransport({ command, args, stderr: "ignore" }),
  );
  const answers = [];
  for (const [method, params] of requests) {
    answers.push(await client[methods[method]](params).catch((error) => ({ error: error.code ?? String(error) })));
  }
  await client.close();
  return answers;
}

const plan = JSON.parse(readFileSync(0, "utf8"));
const seen = [];
for (const sdk of [first, second]) {
  seen.push(await Promise.all(plan.map(([server, requests]) => ask(sdk, server, requests))));
}
console.log(JSON.stringify(seen));
