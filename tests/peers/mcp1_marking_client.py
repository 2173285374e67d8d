"""Calls a tool through the official SDK 1.x, and prints all that it saw: python FILE URL TOKEN TOOL MARK"""

import asyncio
import json
import sys

import httpx
import mcp
from mcp.client.streamable_http import streamable_http_client

url, token, tool, mark = sys.argv[1:]
seen = {"questions": [], "logs": []}


async def elicit(context, params):
    seen["questions"].append(params.message)
    return mcp.types.ElicitResult(action="accept", content={"mark": mark})


async def log(params):
    seen["logs"].append(params.data)


async def main():
    async with (
        httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=120, trust_env=False) as http,
        streamable_http_client(url, http_client=http) as (read, write, _),
        mcp.ClientSession(read, write, elicitation_callback=elicit, logging_callback=log) as session,
    ):
        await session.initialize()
        seen["result"] = (await session.call_tool(tool, {"mark": mark})).content[0].text
    print(json.dumps(seen))


asyncio.run(main())
