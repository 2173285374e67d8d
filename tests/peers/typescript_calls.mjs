// Lists the tools with the TypeScript SDK 1.x or 2.x, makes the calls that stdin holds, and prints what went wrong:
// node FILE (1 | 2) URL < [[name, arguments], ...]
import { readFileSync } from "node:fs";

const [major, url] = process.argv.slice(2);
const older = major === "1";
const { Client, StreamableHTTPClientTransport } = older
  ? {
      ...(await import("@modelcontextprotocol/sdk/client/index.js")),
      ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
    }
  : await import("@modelcontextprotocol/client");
const client = new Client(
  { name: "typescript", version: "1.0.0" },
  older ? {} : { versionNegotiation: { mode: { pin: "2026-07-28" } } },
);
await client.connect(new StreamableHTTPClientTransport(new URL(url)));

const faults = {};
const { tools } = await client.listTools();
for (const { name, inputSchema } of tools) {
  // Hosts compile the input schema's patterns too, as Unicode patterns.
  JSON.stringify(inputSchema, (key, value) => {
    try {
      if (key === "pattern" && typeof value === "string") new RegExp(value, "u");
    } catch (error) {
      faults[name] = error.message;
    }
    return value;
  });
}
let made = 0;
for (const [name, values] of JSON.parse(readFileSync(0, "utf8"))) {
  try {
    const result = await client.callTool({ name, arguments: values });
    if (result.isError) faults[name] = result.content[0].text;
    made++;
  } catch (error) {
    faults[name] = error.message;
  }
}
const checked = tools.filter((tool) => tool.outputSchema).map((tool) => tool.name);
console.log(JSON.stringify({ checked, made, faults }));
await client.close();
