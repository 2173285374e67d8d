"""Every feature through every interface, on small and large inputs."""

import contextlib
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import harness
from benchmarks.harness import (
    PYTHON,
    SETTINGS,
    Row,
    StdioPeer,
    chosen,
    http_servers,
    interleaved,
    line_of,
    rates,
    server_command,
)
from benchmarks.large_load import large_rate
from benchmarks.works import SUITES
from tests.support.wire import message


def body_of(work, id=1):
    return message(work.method, work.params, id, {"progressToken": 1} if work.progress else None)


def load_for(work):
    return large_rate if work.large else harness.wrk


def by_mode(works):
    """The peers' environment, and the works for it."""
    for env, streams in [(None, False), (harness.STREAMING, True)]:
        if these := [work for work in works if work.progress == streams]:
            yield env, these


def case_http():
    for file, count, works in SUITES:
        for env, these in by_mode(works):
            with http_servers(PYTHON, count, file, env) as servers:
                for work in these:
                    yield Row(f"HTTP: {work.name}", "/s", rates(servers, body_of(work), work.expect, load_for(work)))


def case_stdio():
    for file, count, works in SUITES:
        with contextlib.ExitStack() as stack:
            commands = {name: server_command(name, "stdio", count, file) for name in chosen(PYTHON)}
            peers = {name: stack.enter_context(StdioPeer(command)) for name, command in commands.items()}
            for work in works:
                yield Row(f"stdio: {work.name}", "µs", _round_trips(peers, work))


def _round_trips(peers, work):
    head, _, tail = line_of(body_of(work, "ID")).partition(b'"ID"')
    expect = work.expect.encode()

    def round_trip(peer):
        return harness.seconds_each(lambda n: peer.ask(tail, expect, b"%b%d" % (head, n))) * 1e6

    for peer in peers.values():
        peer.ask(tail, expect, head + b"0")
    return interleaved(peers, round_trip)


def _through_clients(title, suite, target):
    runs = {name: [] for name in chosen(PYTHON)}
    for _ in range(SETTINGS["rounds"]):
        for name, found in runs.items():
            found.append(harness.measured_by("each_work.py", name, suite, target, SETTINGS["seconds"] / 5))
    for work in runs["briskmcp"][0]:
        able = {name: found for name, found in runs.items() if work in found[0]}
        yield Row(
            f"{title}: {work}", "µs", {n: statistics.median(run[work] for run in found) for n, found in able.items()}
        )


def case_in_process():
    for suite in range(len(SUITES)):
        yield from _through_clients("In process", suite, "in-process")


def case_both_ends():
    for suite in range(len(SUITES)):
        yield from _through_clients("Client and server on stdio", suite, "stdio")


def case_client():
    for suite, (file, count, _) in enumerate(SUITES):
        with http_servers(["briskmcp"], count, file) as servers:
            yield from _through_clients("Client CPU over HTTP", suite, servers["briskmcp"].url)


def case_command_line():
    """The official SDK has no command that calls a server. FastMCP's `call` also reads and prompts."""
    with (
        harness.Process(*server_command("briskmcp", "{port}", 10)) as few,
        harness.Process(*server_command("briskmcp", "{port}", 5000)) as many,
        harness.Process(*server_command("briskmcp", "{port}", 0, "features.py")) as features,
    ):
        for title, url, ours, theirs, expect in [
            ("`call`", few.url, "call add a=1200 b=34", None, "1234"),
            ("`call`, 5,000 rows out", features.url, "call rows count=5000", None, "row-4999"),
            ("`call` among 5,000 tools", many.url, "call add a=1200 b=34", None, "1234"),
            ("`list`, 10 tools", few.url, "list", None, "search_9"),
            ("`list`, 5,000 tools", many.url, "list", None, "search_4999"),
            ("`read --json`, 100 KB", features.url, "read text://100000 --json", "call text://100000 --json", "xend"),
            (
                "`read --json`, 10 MB",
                features.url,
                "read text://10000000 --json",
                "call text://10000000 --json",
                "xend",
            ),
            ("`prompt`", features.url, "prompt greet name=Ann", "call greet name=Ann --prompt", "Hello Ann"),
        ]:
            lines = {"briskmcp": ours.split(), "fastmcp": (theirs or ours).split()}
            runs = {
                name: ([Path(sys.executable).with_name(name), lines[name][0], url, *lines[name][1:]], expect)
                for name in chosen(lines)
            }
            _milliseconds(runs["briskmcp"])  # the server's first list is not the command's time
            yield Row(f"Command line: {title}", "ms", interleaved(runs, _milliseconds), against="fastmcp")


def _milliseconds(run):
    command, expect = run
    began = time.perf_counter()
    output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert expect in output, output[:500]
    return (time.perf_counter() - began) * 1e3
