"""A client of the initialize era."""

import contextlib
import json
import urllib.request

from benchmarks import harness
from benchmarks.cases.wide import by_mode, load_for
from benchmarks.harness import PYTHON, Row, StdioPeer, chosen, http_servers, interleaved, line_of, server_command
from benchmarks.works import SAMPLE

REVISION = "2025-11-25"
GREETING = {"protocolVersion": REVISION, "capabilities": {}, "clientInfo": {"name": "benchmark", "version": "1"}}
INITIALIZE = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": GREETING}
INITIALIZED = {"jsonrpc": "2.0", "method": "notifications/initialized"}
CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "add", "arguments": {"a": 1200, "b": 34}}}
ANSWER = '"structuredContent":{"result":1234}'


def open_session(url):
    """The headers of a request in a new session."""
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for message in (INITIALIZE, INITIALIZED):
        with direct.open(urllib.request.Request(url, json.dumps(message).encode(), headers), timeout=60) as reply:
            reply.read()
            if session := reply.headers["Mcp-Session-Id"]:
                headers["Mcp-Session-Id"] = session
        headers["MCP-Protocol-Version"] = REVISION
    return headers


def _older_rates(servers, body, expect, load=harness.wrk):
    def in_a_new_session(url, body, expect, **options):
        # So that no library is slowed by what the last run left in it.
        return load(url, body, expect, open_session(url), **options)

    return harness.rates(servers, body, expect, in_a_new_session)


def case_older_http_call():
    with http_servers(PYTHON) as servers:
        yield Row(f"HTTP `tools/call` from a {REVISION} client", "/s", _older_rates(servers, CALL, ANSWER), 4)


def case_older_stdio():
    line, expect = line_of({**CALL, "id": "ID"}), ANSWER.encode()

    def round_trip(peer):
        return harness.seconds_each(lambda n: peer.ask(line.replace(b'"ID"', b"%d" % n), expect)) * 1e6

    with contextlib.ExitStack() as stack:
        peers = {name: stack.enter_context(StdioPeer(server_command(name, "stdio"))) for name in chosen(PYTHON)}
        for peer in peers.values():
            peer.ask(line_of(INITIALIZE), REVISION.encode())
            peer.process.stdin.write(line_of(INITIALIZED))
            round_trip(peer)
        yield Row(f"stdio round trip from a {REVISION} client", "µs", interleaved(peers, round_trip), 4)


def case_older_works():
    for env, works in by_mode(SAMPLE):
        with http_servers(PYTHON, 0, "features.py", env) as servers:
            for work in works:
                params = {**work.params, "_meta": {"progressToken": 1}} if work.progress else work.params
                body = {**CALL, "method": work.method, "params": params}
                yield Row(
                    f"Older client over HTTP: {work.name}",
                    "/s",
                    _older_rates(servers, body, work.expect, load_for(work)),
                )
