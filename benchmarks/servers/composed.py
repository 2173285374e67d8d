"""The same sum: as the server's own, mounted, with dependencies, and computed. Ten mounts share TOOLS more tools."""

from contextlib import asynccontextmanager, contextmanager

from libraries import LIBRARY, TOOLS, MCPServer, serve

if LIBRARY == "briskmcp":
    from briskmcp import Depends
else:
    from fastmcp.dependencies import Depends
    from fastmcp.server.providers import Provider
    from fastmcp.tools import Tool, ToolResult

mcp = MCPServer("benchmark")
NUMBERS = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}, "required": ["a", "b"]}
COMPUTED = [f"sum_{number}" for number in range(10)]


@mcp.tool
async def add(a: int, b: int) -> int:
    return a + b


async def search(query: str, limit: int = 10, tags: list[str] | None = None) -> list[str]:
    """Search the records by text, with optional tags."""
    return [query][:limit]


for part in range(10):
    inner = MCPServer(f"part{part}")
    inner.tool(add)
    for number in range(1, TOOLS // 10):
        inner.tool(search, name=f"search_{number}", tags={"old"} if number == 1 else set())
    mcp.mount(inner, namespace=f"part{part}")
mcp.disable(tags={"old"})


@asynccontextmanager
async def session():
    yield 0


@contextmanager
def plain_session():
    yield 0


@mcp.tool
async def add_in_session(a: int, b: int, db: int = Depends(session)) -> int:
    return a + b + db


@mcp.tool
def add_in_plain_session(a: int, b: int, db: int = Depends(plain_session)) -> int:
    return a + b + db


def add_computed_tools(server):
    async def list_tools():
        return [{"name": name, "inputSchema": NUMBERS} for name in COMPUTED]

    async def call_tool(name, arguments):
        return str(arguments["a"] + arguments["b"])

    if LIBRARY == "briskmcp":
        server.add_computed_tools(list_tools, call_tool)
        return

    class Sum(Tool):
        async def run(self, arguments):
            return ToolResult(await call_tool(self.name, arguments))

    class Sums(Provider):
        async def _list_tools(self):
            return [Sum(name=name, parameters=NUMBERS) for name in COMPUTED]

    server.add_provider(Sums())


if __name__ == "__main__":
    if not TOOLS:
        add_computed_tools(mcp)
    serve(mcp)
