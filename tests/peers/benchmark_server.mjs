// The TypeScript SDK's side of benchmarks/servers/basic.py: node FILE (stdio | PORT) TOOLS
import { McpServer } from "@modelcontextprotocol/server";
import { z } from "zod";
import { serve } from "./serve.mjs";

const sum = {
  description: "Add two numbers.",
  inputSchema: z.object({ a: z.number().int(), b: z.number().int() }),
  outputSchema: z.object({ result: z.number().int() }),
};
const search = {
  description: "Search the records by text, with optional tags.",
  inputSchema: z.object({ query: z.string(), limit: z.number().int().default(10), tags: z.array(z.string()).optional() }),
  outputSchema: z.object({ result: z.array(z.string()) }),
};
const answer = (result) => ({ content: [{ type: "text", text: String(result) }], structuredContent: { result } });

await serve(process.argv[2], () => {
  const server = new McpServer({ name: "benchmark", version: "1.0.0" });
  server.registerTool("add", sum, async ({ a, b }) => answer(a + b));
  server.registerTool("add_in_thread", sum, ({ a, b }) => answer(a + b));
  for (let n = 2; n < Number(process.argv[3]); n++) server.registerTool(`search_${n}`, search, async ({ query }) => answer([query]));
  return server;
}, { responseMode: "json" });
