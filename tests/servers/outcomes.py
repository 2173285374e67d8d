"""Each kind of function, ending in each way."""

import asyncio
import time

from briskmcp import Context, MCPError, MCPServer

mcp = MCPServer("outcomes", store="memory://", log_level="CRITICAL")


def end(padding, outcome):
    if outcome == "refuse":
        raise MCPError(1, "Refused")
    if outcome == "crash":
        raise ValueError("Crashed")
    return padding


@mcp.tool(structured_output=False)
async def plain(padding: str = "", outcome: str = "echo") -> str:
    await asyncio.sleep(60 if outcome == "wait" else 0)
    return end(padding, outcome)


@mcp.tool(structured_output=False)
def in_thread(padding: str, outcome: str) -> str:
    time.sleep(0.4 if outcome == "wait" else 0)
    return end(padding, outcome)


@mcp.tool(structured_output=False)
async def asking(padding: str, outcome: str, ctx: Context) -> int:
    if ctx.can_elicit():
        await ctx.elicit("Sure?", {"type": "object", "properties": {}})
    return len(await plain(padding, outcome))


if __name__ == "__main__":
    mcp.run()
