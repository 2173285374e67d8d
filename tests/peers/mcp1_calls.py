"""Calls tools in one session of the official SDK 1.x, and prints each outcome: python FILE URL [NAME[:PADDING]]..."""

import asyncio
import json
import sys

from mcp import ClientSession, McpError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

url, *calls = sys.argv[1:]


async def outcome(session, call):
    name, _, padding = call.partition(":")
    try:
        result = await session.call_tool(name, {"padding": "x" * int(padding)} if padding else {})
    except McpError as error:
        return error.error.code
    return result.content[0].text


async def main():
    connect = sse_client if url.endswith("/sse") else streamable_http_client
    async with asyncio.timeout(60), connect(url) as (read, write, *_), ClientSession(read, write) as session:
        await session.initialize()
        print(json.dumps([await outcome(session, call) for call in calls]))


asyncio.run(main())
