// Serves a TypeScript SDK server on stdio or on a loopback port.
export async function serve(transport, factory, options) {
  if (transport === "stdio") {
    const { serveStdio } = await import("@modelcontextprotocol/server/stdio");
    return serveStdio(factory);
  }
  const { createServer } = await import("node:http");
  const { createMcpHandler } = await import("@modelcontextprotocol/server");
  const { toNodeHandler } = await import("@modelcontextprotocol/node");
  return createServer(toNodeHandler(createMcpHandler(factory, options))).listen(Number(transport), "127.0.0.1");
}
