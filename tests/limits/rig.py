"""The hungry server in a process of its own, and callers that read only when they are told to."""

import asyncio
import contextlib
import json

from briskmcp import Client
from tests.support.memory import stays_below
from tests.support.processes import eventually, served
from tests.support.programs import ROOT
from tests.support.wire import CAN_ELICIT, http_head, tool_call

HUNGRY = ROOT / "tests/servers/hungry.py"
LARGE = 30_000_000


class Post:
    """One request on a connection of its own."""

    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    async def head(self):
        lines = (await self.reader.readuntil(b"\r\n\r\n")).decode().lower().split("\r\n")
        self.status, self.headers = int(lines[0].split()[1]), dict(line.split(": ", 1) for line in lines[1:-2])
        return self.status

    async def reply(self):
        if not hasattr(self, "status"):
            await self.head()
        if "content-length" in self.headers:
            return json.loads(await self.reader.readexactly(int(self.headers["content-length"])))
        # A call that takes a few seconds is answered with a stream.
        stream = bytearray()
        while size := int(await self.reader.readline(), 16):
            stream += (await self.reader.readexactly(size + 2))[:-2]
        await self.reader.readline()
        return json.loads(stream.rpartition(b"\ndata: ")[2])


class Rig:
    def __init__(self, process):
        self.process, self.posts = process, []

    async def connect(self, source="127.0.0.1"):
        self.posts.append(Post(*await asyncio.open_connection("127.0.0.1", self.process.port, local_addr=(source, 0))))
        return self.posts[-1]

    async def send(self, who, body, data=None, post=None):
        data, post = data or json.dumps(body).encode(), post or await self.connect()
        post.writer.write(http_head(body, len(data), [("Authorization", f"Bearer {who}-token")]) + data)
        with contextlib.suppress(ConnectionError):
            await post.writer.drain()
        return post

    async def call(self, who, name, arguments=None, **members):
        post = await self.send(who, tool_call(name, arguments, meta=CAN_ELICIT, **members))
        try:
            return await post.reply()
        finally:
            post.writer.close()

    async def count(self, name):
        return (await self.call("bob", "count", {"name": name}))["result"]["structuredContent"]["result"]

    async def counts(self, name, number):
        async def reached():
            return await self.count(name) >= number

        await eventually(reached, 60)

    async def serves_a_large_message(self, who):
        return "result" in await self.call(who, "length", {"value": "x" * LARGE})

    def client(self, who, **options):
        return Client(self.process.url, auth=f"{who}-token", **options)

    def hang_up(self):
        for post in self.posts:
            post.writer.transport.abort()


@contextlib.contextmanager
def watching(process):
    with process, stays_below(process.popen.pid):
        rig = Rig(process)
        try:
            yield rig
        finally:
            rig.hang_up()


def hungry(*options, **limits):
    return watching(served(HUNGRY, *options, env={"LIMITS": json.dumps(limits)}))


def answer_to(asked):
    answers = {key: {"action": "accept", "content": {}} for key in asked["result"]["inputRequests"]}
    return {"requestState": asked["result"]["requestState"], "inputResponses": answers}


def refusal(reply):
    return reply["error"]["code"], reply["error"]["message"].rpartition("Limits.")[2].rstrip(").")
