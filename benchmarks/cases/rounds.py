"""Questions, and streams that listen."""

import asyncio
import json
import resource
import selectors
import socket
import time

import psutil

from benchmarks.harness import PYTHON, SETTINGS, STREAMING, Row, http_servers, interleaved
from briskmcp import Client, types
from tests.support.wire import http_head, message, tool_call


def case_two_rounds():
    """One client drives every server, and only the server's CPU counts."""

    async def calls_per_cpu_second(server, tool):
        async def work(until):
            count = 0
            while time.monotonic() < until:
                assert (await client.call_tool(tool)).content[0].text == "accept"
                count += 1
            return count

        answer = types.ElicitResult(action="accept", content={"sure": True})
        async with Client(server.url, elicitation_callback=lambda *_: answer) as client:
            await work(time.monotonic() + 0.2)
            process = psutil.Process(server.popen.pid)
            began = sum(process.cpu_times()[:2])
            counts = await asyncio.gather(*(work(time.monotonic() + SETTINGS["seconds"]) for _ in range(32)))
            return sum(counts) / (sum(process.cpu_times()[:2]) - began)

    with http_servers(PYTHON, 0, "features.py") as servers:
        subjects = {name: (server, "confirm_by_hand") for name, server in servers.items()}
        subjects |= {kind: (servers["briskmcp"], f"confirm_{kind}") for kind in ("held", "replayed")}
        found = interleaved(subjects, lambda subject: asyncio.run(calls_per_cpu_second(*subject)))
        by_kind = {kind: found.pop(kind) for kind in ("held", "replayed")}
        yield Row("Two-round call by hand, per second of server CPU", "/s", found)
        for kind, rate in by_kind.items():
            yield Row(f"The same with `ctx.elicit`, {kind}", "/s", {**found, "briskmcp": rate})


def _post(server, body):
    sock = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    sock.sendall(http_head(body) + json.dumps(body).encode())
    return sock


def _await_text(sockets, text):
    with selectors.DefaultSelector() as selector:
        for sock in sockets:
            selector.register(sock, selectors.EVENT_READ)
        while selector.get_map():
            ready = selector.select(60)
            assert ready, f"{len(selector.get_map())} streams never got {text}"
            for key, _ in ready:
                data = key.fileobj.recv(65536)
                assert data, "a stream was closed"
                if text in data:
                    selector.unregister(key.fileobj)


def _listen(server, count):
    """KiB for each idle stream, and milliseconds until one event has reached them all."""
    process, streams = psutil.Process(server.popen.pid), []
    body = message("subscriptions/listen", {"notifications": {"toolsListChanged": True}})

    def fan_out(_):
        began = time.perf_counter()
        with _post(server, tool_call("announce")):
            _await_text(streams, b"list_changed")
        return (time.perf_counter() - began) * 1e3

    try:
        for wanted in (10, count):
            before, earlier = process.memory_info().rss, len(streams)
            while len(streams) < wanted:
                batch = [_post(server, body) for _ in range(min(100, wanted - len(streams)))]
                streams += batch
                _await_text(batch, b"acknowledged")
            time.sleep(4)  # past the first keep-alive
        memory = (process.memory_info().rss - before) / (count - earlier) / 1024
        return memory, interleaved({"all": None}, fan_out)["all"]
    finally:
        for sock in streams:
            sock.close()


def case_listen():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    # The official SDK takes 1,024 streams at most.
    for count, libraries in [(1000, ["briskmcp", "mcp"]), (10_000, ["briskmcp"])]:
        with http_servers(libraries, 0, "features.py", STREAMING) as servers:
            found = {name: _listen(server, count) for name, server in servers.items()}
        target = 2 if len(libraries) > 1 else None
        yield Row(
            f"Memory for each of {count:,} idle streams", "KiB", {name: v[0] for name, v in found.items()}, target
        )
        yield Row(f"One event to {count:,} streams", "ms", {name: v[1] for name, v in found.items()}, target)
