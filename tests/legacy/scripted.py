"""Older peers written by hand."""

import json
import sys

from tests.support.programs import ROOT


def stdio_server(*arguments):
    return [sys.executable, ROOT / "tests/servers/older_stdio.py", *arguments]


def rpc(method, params=None, id=1):
    message = {"jsonrpc": "2.0", "method": method, "params": params or {}}
    return message if id is None else {**message, "id": id}


def call(name, /, id=1, **arguments):
    return rpc("tools/call", {"name": name, "arguments": arguments}, id)


async def messages_of(response):
    async for line in response.aiter_lines():
        if line.startswith("data: "):
            yield json.loads(line[6:])


async def updates_of(response):
    async for message in messages_of(response):
        if message.get("method") == "notifications/resources/updated":
            yield message["params"]["uri"]


def reply_in(response):
    """A request that takes a few seconds is answered with a stream."""
    return json.loads(response.text.rpartition("\ndata: ")[2])


class Host:
    """A session over Streamable HTTP, with no header but its id. `url=` sends one request to another replica."""

    def __init__(self, http, url, headers=None):
        self.http, self.url, self.headers = http, url, dict(headers or {})

    async def initialize(self, version="2025-11-25", **params):
        reply = await self.post(rpc("initialize", {"protocolVersion": version, **params}))
        self.headers["Mcp-Session-Id"] = reply.headers["mcp-session-id"]
        self.greeting = reply.json()["result"]
        return self

    async def post(self, body, url=None):
        return await self.http.post(url or self.url, json=body, headers=self.headers)

    async def result(self, body, url=None):
        return reply_in(await self.post(body, url))["result"]

    async def status(self, url=None):
        return (await self.post(rpc("ping"), url)).status_code

    def stream(self, body=None, url=None):
        return self.http.stream("GET" if body is None else "POST", url or self.url, json=body, headers=self.headers)


class SseHost:
    """A session over HTTP+SSE. `origin=` sends one message to another replica."""

    def __init__(self, http, origin, headers=None):
        self.http, self.origin, self.headers = http, origin, dict(headers or {})

    async def __aenter__(self):
        self._request = self.http.stream("GET", self.origin + "/sse", headers=self.headers)
        self._lines = (await self._request.__aenter__()).aiter_lines()
        self.path = await self._next_data()
        await self.post(rpc("initialize", {"protocolVersion": "2024-11-05", "capabilities": {"elicitation": {}}}))
        await self.next()
        return self

    async def __aexit__(self, *exc_info):
        await self._request.__aexit__(*exc_info)

    async def _next_data(self):
        while not (line := await anext(self._lines)).startswith("data: "):
            pass
        return line[6:]

    async def next(self):
        return json.loads(await self._next_data())

    async def post(self, body, origin=None, headers=None):
        return await self.http.post((origin or self.origin) + self.path, json=body, headers=headers or self.headers)
