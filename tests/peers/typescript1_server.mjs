// A server on the TypeScript SDK 1.x: node FILE (stdio | http PORT). Files tell its tools when to go on.
import { randomUUID } from "node:crypto";
import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { McpServer, ResourceTemplate } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import * as types from "@modelcontextprotocol/sdk/types.js";
import { z } from "zod";

const requestedSchema = { type: "object", properties: { mark: { type: "string" } } };
const sessions = new Map();

async function appears(file) {
  while (!existsSync(file)) await sleep(10);
}

function leave(file, text = "") {
  writeFileSync(`${file}.part`, text);
  renameSync(`${file}.part`, file);
}

function build() {
  const capabilities = { logging: {}, resources: { subscribe: true } };
  const mcp = new McpServer({ name: "older", version: "1" }, { capabilities });
  const [server, session, subscribed] = [mcp.server, randomUUID(), new Set()];

  function tool(name, work, description = name) {
    const inputSchema = { mark: z.string().default(""), ms: z.number().default(0) };
    return mcp.registerTool(name, { description, inputSchema }, async (given, extra) => ({
      content: [{ type: "text", text: String((await work(given, extra)) ?? given.mark) }],
    }));
  }

  // As most servers do it: with nothing that says which call is speaking.
  async function speak(mark) {
    await server.sendLoggingMessage({ level: "info", data: mark });
    return (await server.elicitInput({ message: mark, requestedSchema })).content.mark;
  }

  async function speakLater(mark) {
    leave(`${mark}.began`);
    await appears(`${mark}.go`);
    leave(`${mark}.outcome`, await speak(mark).catch((error) => `refused: ${error.message}`));
  }

  const description = process.env.DESCRIPTION_FILE && readFileSync(process.env.DESCRIPTION_FILE, "utf8");
  const echo = tool("echo", () => {}, description);
  tool("whoami", () => `${process.pid} ${session}`);
  tool("sessions", () => sessions.size);
  tool("confirm", async ({ mark, ms }, extra) => {
    const progressToken = extra._meta?.progressToken;
    if (progressToken !== undefined) {
      const params = { progressToken, progress: 1, message: mark };
      await extra.sendNotification({ method: "notifications/progress", params });
    }
    await sleep(ms);
    return speak(mark);
  });
  tool("confirm_on_stream", async ({ mark }, extra) => {
    await extra.sendNotification({ method: "notifications/message", params: { level: "info", data: mark } });
    const question = { method: "elicitation/create", params: { message: mark, requestedSchema } };
    return (await extra.sendRequest(question, types.ElicitResultSchema)).content.mark;
  });
  tool("speak_later", ({ mark }) => speakLater(mark));
  tool("speak_afterwards", ({ mark }) => void speakLater(mark));
  tool("wait", async ({ mark }) => {
    leave(`${mark}.began`);
    await appears(`${mark}.go`);
    leave(`${mark}.ended`);
  });
  tool("block", ({ mark }) => {
    leave(`${mark}.began`);
    while (!existsSync(`${mark}.go`)) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);
  });
  tool("roots", async () => (await server.listRoots()).roots[0].uri);
  tool("grow", ({ mark }) => void tool(mark, () => {}));
  tool("redefine", ({ mark }) => void echo.update({ description: mark }));
  tool("touch", async ({ mark }) => {
    if (subscribed.has(mark)) await server.sendResourceUpdated({ uri: mark });
  });
  tool("touch_all", async () => {
    for (const uri of subscribed) await server.sendResourceUpdated({ uri });
  });
  tool("die", () => {
    console.error("last words");
    process.exit(3);
  });
  mcp.registerResource("note", new ResourceTemplate("note://{name}", { list: undefined }), {}, (uri) => ({
    contents: [{ uri: uri.href, text: session }],
  }));
  server.setRequestHandler(types.SubscribeRequestSchema, ({ params }) => (subscribed.add(params.uri), {}));
  server.setRequestHandler(types.UnsubscribeRequestSchema, ({ params }) => (subscribed.delete(params.uri), {}));
  return mcp;
}

async function serveHttp(request, response) {
  const id = request.headers["mcp-session-id"];
  if (id && !sessions.has(id)) return response.writeHead(404).end();
  let transport = sessions.get(id);
  if (!transport) {
    transport = new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => void sessions.set(id, transport),
      onsessionclosed: (id) => void sessions.delete(id),
    });
    await build().connect(transport);
  }
  await transport.handleRequest(request, response);
}

if (process.argv[2] === "http") {
  createServer(serveHttp).listen(Number(process.argv[3]), "127.0.0.1");
} else {
  process.stdin.on("end", () => process.exit());
  await build().connect(new StdioServerTransport());
}
