"""An export that survives its server. Try it: briskmcp call examples/long_task.py export pages=5

Start one with --detach, then follow it from a new process: briskmcp task examples/long_task.py ID
"""

import asyncio
from typing import Annotated

from pydantic import BaseModel, Field

from briskmcp import CacheHint, Context, MCPServer

mcp = MCPServer("exporter", version="1.0.0", cache_hints={"tools/list": CacheHint(ttl_ms=60_000, scope="public")})


class Export(BaseModel):
    pages: int
    rows: int


async def copy_page(number: int) -> int:
    """Stands in for slow work, and returns how many rows it copied."""
    await asyncio.sleep(0.5)
    return 100 + number


@mcp.tool(task=True, replay=True)
async def export(pages: Annotated[int, Field(ge=1, le=1000)], ctx: Context) -> Export:
    """Export the archive, page by page.

    Args:
        pages: How many pages to export.
    """
    rows = 0
    for number in range(1, pages + 1):
        rows += await ctx.step("page", copy_page, number)
        await ctx.report_progress(number, pages, f"Copied page {number} of {pages}")
    return Export(pages=pages, rows=rows)


if __name__ == "__main__":
    mcp.run()
