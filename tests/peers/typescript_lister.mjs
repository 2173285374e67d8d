// Lists and calls everything through the TypeScript SDK, which refuses what does not fit: node FILE (1 | 2) (URL | COMMAND...)
const [major, target, ...args] = process.argv.slice(2);
const from = (older, modern) => import(major === "1" ? `@modelcontextprotocol/sdk/client/${older}.js` : `@modelcontextprotocol/client${modern}`);
const { Client } = await from("index", "");
const { StreamableHTTPClientTransport } = await from("streamableHttp", "");
const { StdioClientTransport } = await from("stdio", "/stdio");

const options = major === "1" ? {} : { versionNegotiation: { mode: { pin: "2026-07-28" } } };
const client = new Client({ name: "typescript", version: "1.0.0" }, options);
await client.connect(
  target.startsWith("http")
    ? new StreamableHTTPClientTransport(new URL(target))
    : new StdioClientTransport({ command: target, args, env: process.env }),
);
const { tools } = await client.listTools();
const { prompts } = await client.listPrompts();
const { resources } = await client.listResources();
const seen = { tools: {}, prompts: {}, resources: {}, withOutputSchema: tools.filter((tool) => tool.outputSchema).map((tool) => tool.name) };
for (const { name } of tools) if (!name.includes("listed")) seen.tools[name] = (await client.callTool({ name, arguments: {} })).content;
for (const { name } of prompts) seen.prompts[name] = (await client.getPrompt({ name })).messages;
for (const { name, uri } of resources) seen.resources[name] = (await client.readResource({ uri })).contents[0].text;
console.log(JSON.stringify({ ...seen, count: tools.length }));
await client.close();
