"""The main job: calling and listing tools."""

import contextlib
import statistics
import time

from benchmarks import harness
from benchmarks.harness import (
    ALL,
    ON_HTTP,
    PYTHON,
    Row,
    StdioPeer,
    against_each,
    chosen,
    http_servers,
    interleaved,
    line_of,
    rates,
    server_command,
)
from benchmarks.works import call, order, prose
from tests.support.wire import headers_for, message, tool_call

SUM = {"a": 1200, "b": 34}
ANSWER = '"structuredContent":{"result":1234}'


def case_http_call():
    with http_servers(ON_HTTP) as servers:
        yield from against_each("HTTP `tools/call`, async tool", rates(servers, tool_call("add", SUM), ANSWER), 10, 1.5)
        with_threads = {name: server for name, server in servers.items() if name in PYTHON}
        in_thread = rates(with_threads, tool_call("add_in_thread", SUM), ANSWER)
        yield Row("HTTP `tools/call`, plain `def` tool", "/s", in_thread, 10)


def case_http_other_calls():
    with http_servers([*PYTHON, "tmcp"], 0, "features.py") as servers:
        text = message("tools/call", call("signed", text=prose(200)))
        from_browser = {**headers_for(text), "Origin": "http://localhost:3000", "X-Forwarded-For": "203.0.113.7"}
        for work, body, expect, headers in [
            ("nested models", message("tools/call", order(3)), '"count":6', None),
            ("a tool with a `Context`", text, "end (in time)", None),
            ("the same, from a browser through a proxy", text, "end (in time)", from_browser),
        ]:
            yield from against_each(f"HTTP `tools/call`, {work}", rates(servers, body, expect, headers=headers), 2)


def case_http_list():
    with http_servers(ON_HTTP, 100) as servers, http_servers(["briskmcp"], 100, env={"MIDDLEWARE": 1}) as wrapped:
        servers |= {"wrapped": wrapped["briskmcp"]} if wrapped else {}
        found = rates(servers, message("tools/list"), '"search_99"')
        behind = {"briskmcp": found.pop("wrapped")} if wrapped else {}
        yield from against_each("HTTP `tools/list`, 100 tools", found, 60)
        yield Row("HTTP `tools/list`, with a middleware on briskmcp only", "/s", found | behind, 30)


def case_stdio():
    line, expect = line_of(tool_call("add", SUM, id="ID")), ANSWER.encode()

    def round_trip(peer):
        return harness.seconds_each(lambda n: peer.ask(line.replace(b'"ID"', b"%d" % n), expect)) * 1e6

    with contextlib.ExitStack() as stack:
        peers = {name: stack.enter_context(StdioPeer(server_command(name, "stdio"))) for name in chosen(ALL)}
        for peer in peers.values():
            peer.ask(line, expect)
        for peer in peers.values():
            round_trip(peer)
        yield Row("stdio round trip", "µs", interleaved(peers, round_trip), 7)


def case_spawn():
    def first_result(command):
        began = time.perf_counter()
        with StdioPeer(command) as peer:
            peer.ask(line_of(tool_call("add", SUM)), ANSWER.encode())
            return (time.perf_counter() - began) * 1e3

    commands = {name: server_command(name, "stdio") for name in chosen(ALL)}
    for command in commands.values():
        first_result(command)
    # One start varies more than a run of many calls does.
    times = interleaved(commands, lambda command: statistics.median(first_result(command) for _ in range(3)))
    yield Row("Spawn to first tool result, 10 tools", "ms", times, 4)


def case_client():
    with harness.Process(*server_command("briskmcp", "{port}")) as server:

        def cost(library):
            return harness.measured_by("call_cost.py", library, server.url, harness.SETTINGS["seconds"])

        costs = interleaved({name: name for name in chosen(PYTHON)}, cost)
        yield Row("Client, CPU per HTTP call, 32 at once", "µs", costs, 5)
