"""Resources on the official SDK 1.x, which rewrites each URI: python FILE (serve | URL)

As a client it reads and subscribes to all that is listed, calls `touch`, and prints what it saw.
"""

import asyncio
import json
import sys

from mcp import ClientSession, types
from mcp.client.streamable_http import streamable_http_client
from mcp.server.fastmcp import Context, FastMCP


async def use(url):
    updates = asyncio.Queue()

    async def on_message(message):
        if isinstance(getattr(message, "root", None), types.ResourceUpdatedNotification):
            updates.put_nowait(message.root.params.uri)

    async with (
        asyncio.timeout(60),
        streamable_http_client(url) as (read, write, *_),
        ClientSession(read, write, message_handler=on_message) as session,
    ):
        await session.initialize()
        seen = []
        for resource in (await session.list_resources()).resources:
            text = (await session.read_resource(resource.uri)).contents[0].text
            await session.subscribe_resource(resource.uri)
            heard = None
            while heard != resource.uri:  # the session's stream may not be open yet
                await session.call_tool("touch", {"uri": text})
                await asyncio.sleep(0.05)
                heard = None if updates.empty() else updates.get_nowait()
            seen.append(text)
        print(json.dumps(seen))


def serve():
    server, subscribed = FastMCP("older", log_level="ERROR"), set()

    @server._mcp_server.subscribe_resource()
    async def subscribe(uri):
        subscribed.add(uri)

    @server._mcp_server.unsubscribe_resource()
    async def unsubscribe(uri):
        subscribed.discard(uri)

    @server.tool()
    async def touch(ctx: Context) -> int:
        for uri in subscribed:
            await ctx.session.send_resource_updated(uri)
        return len(subscribed)

    server.run()


serve() if sys.argv[1] == "serve" else asyncio.run(use(sys.argv[1]))
