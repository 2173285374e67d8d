"""Two small tools, and as many more as are asked for."""

import os

from libraries import TOOLS, MCPServer, serve


async def pass_on(request, exchange, call_next):
    return await call_next(request, exchange)


mcp = MCPServer("benchmark", **({"middleware": [pass_on]} if "MIDDLEWARE" in os.environ else {}))


@mcp.tool()
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@mcp.tool()
def add_in_thread(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


for number in range(2, TOOLS):

    @mcp.tool(name=f"search_{number}")
    async def search(query: str, limit: int = 10, tags: list[str] | None = None) -> list[str]:
        """Search the records by text, with optional tags."""
        return [query][:limit]


if __name__ == "__main__":
    serve(mcp)
