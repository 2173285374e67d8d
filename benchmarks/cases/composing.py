"""What larger servers use, beside FastMCP's like features. The official SDK has none of them."""

from benchmarks.cases.core import ANSWER, SUM
from benchmarks.harness import Row, http_servers, interleaved, rates, wrk
from tests.support.wire import message, tool_call

LIBRARIES = ("briskmcp", "fastmcp")


def case_composed():
    with http_servers(LIBRARIES, 100, "composed.py") as servers:
        for work, body, expect in [
            ("A tool in one of ten mounts", tool_call("part9_add", SUM), ANSWER),
            ("A list of 100 mounted tools, ten of them disabled", message("tools/list"), "part9_search_9"),
            ("An async tool with `Depends`", tool_call("add_in_session", SUM), ANSWER),
            ("A plain tool with a plain `Depends`", tool_call("add_in_plain_session", SUM), ANSWER),
        ]:
            yield Row(work, "/s", rates(servers, body, expect), against="fastmcp")
        if server := servers.get("briskmcp"):
            tools = {"briskmcp": "part9_add", "not mounted": "add"}
            values = interleaved(tools, lambda name: wrk(server.url, tool_call(name, SUM), ANSWER))
            yield Row("A mounted tool, against the server's own", "/s", values, 1 / 1.1, "not mounted")
    with http_servers(LIBRARIES, 0, "composed.py") as servers:
        yield Row(
            "One of ten computed tools", "/s", rates(servers, tool_call("sum_9", SUM), '"1234"'), against="fastmcp"
        )
