// tmcp's side of servers/basic.py and of two tools of servers/features.py: bun FILE PORT TOOLS
import { ValibotJsonSchemaAdapter } from "@tmcp/adapter-valibot";
import { HttpTransport } from "@tmcp/transport-http";
import { McpServer } from "tmcp";
import * as v from "valibot";

const server = new McpServer(
  { name: "benchmark", version: "1.0.0" },
  { adapter: new ValibotJsonSchemaAdapter(), capabilities: { tools: { listChanged: true } } },
);
const whole = v.pipe(v.number(), v.integer());
const structured = (data, text) => ({ content: [{ type: "text", text }], structuredContent: data });
const answer = (result) => structured({ result }, String(result));
const tool = (name, description, schema, outputSchema, run) =>
  server.tool({ name, description, schema, outputSchema }, run);

const tools = Number(process.argv[3]);
if (tools) {
  const sum = ["Add two numbers.", v.object({ a: whole, b: whole }), v.object({ result: whole })];
  tool("add", ...sum, async ({ a, b }) => answer(a + b));
  tool("add_in_thread", ...sum, ({ a, b }) => answer(a + b));
  const query = v.object({ query: v.string(), limit: v.optional(whole, 10), tags: v.optional(v.array(v.string())) });
  const found = v.object({ result: v.array(v.string()) });
  for (let n = 2; n < tools; n++) {
    tool(`search_${n}`, "Search the records by text, with optional tags.", query, found, async (q) => answer([q.query]));
  }
} else {
  const line = v.object({ sku: v.string(), count: whole, price: v.number(), note: v.nullish(v.string()) });
  const order = v.object({ customer: v.string(), lines: v.array(line) });
  tool("double", "", v.object({ order }), order, async ({ order }) => {
    for (const each of order.lines) each.count *= 2;
    return structured(order, JSON.stringify(order));
  });
  tool("signed", "", v.object({ text: v.string() }), v.object({ result: v.string() }), async ({ text }) =>
    answer(`${text} (${server.ctx.signal.aborted ? "late" : "in time"})`),
  );
}

const transport = new HttpTransport(server, { path: "/mcp", allowedOrigins: true });
Bun.serve({
  hostname: "127.0.0.1",
  port: Number(process.argv[2]),
  development: false,
  fetch: async (request) => (await transport.respond(request)) ?? new Response(null, { status: 404 }),
});
