"""Servers that depart from the specification on the wire, as PHP's, Java's, Go's and hand-written ones do."""

import contextlib
import json
import sys

import pytest
from hypothesis import given, strategies as st

from briskmcp import Client, Host, RemoteError, Service, TransportError
from tests.servers import odd
from tests.support.processes import run
from tests.support.programs import BRISKMCP
from tests.support.wire import serving, text_of

A, B = ({"name": name, "inputSchema": {"type": "object"}} for name in "ab")
RESULT = '{"content":[{"type":"text","text":"%s"}]}'


def reply(result, id="ID"):
    return f'{{"jsonrpc":"2.0","id":{id},"result":{result}}}'


@pytest.fixture(params=["modern", "older"])
def era(request):
    return request.param


@pytest.fixture(params=["http", "stdio"])
def target(request, era, tmp_path):
    """Gives a client's target for a script. On stdio, a list of texts is lines; on HTTP it is events."""

    @contextlib.asynccontextmanager
    async def start(script):
        frame = "data: {}\n\n" if request.param == "http" else "{}\n"
        script = {k: "".join(map(frame.format, v)) if isinstance(v, list) else v for k, v in script.items()}
        script = {**odd.GREETINGS[era], "tools/list": {"tools": [A]}, **script}
        if request.param == "http":
            async with serving(odd.app(script)) as url:
                yield url
        else:
            (tmp_path / "script.json").write_text(json.dumps(script))
            yield [sys.executable, "-S", odd.__file__, tmp_path / "script.json"]

    return start


async def test_a_reply_is_read_as_it_was_meant(target):
    cases = {
        "text_id": (reply(RESULT % "a", '"ID"'), "a"),
        "float_id": (reply(RESULT % "a", "ID.0"), "a"),
        "half_a_pair": (reply(RESULT % r"\ud83d\ude00 \\ud83d \ud83d end"), "😀 \\ud83d \ufffd end"),
        "cp1252": (reply(RESULT % "caf\udce9"), "caf\ufffd"),
        "bare_tab": (reply(RESULT % "a\tb"), "a\tb"),
        "byte_order_mark": ("\ufeff" + reply(RESULT % "a"), "a"),
        "print_before": ("Working..." + reply(RESULT % "a"), "a"),
        "in_a_batch": (f"[{reply(RESULT % 'a')}]", "a"),
        "null_error": (reply(RESULT % "a" + ',"error":null,"method":"tools/call"'), "a"),
        "empty_error": (reply(RESULT % "a" + ',"error":{"code":0,"message":""}'), "a"),
        "null_result": (reply("null"), ""),
        "done": (["ping", "[DONE]", reply(RESULT % "a"), "[DONE]"], "a"),
    }
    script = {f"tools/call {name}": sent for name, (sent, _) in cases.items()}
    async with target(script) as server, Client(server, read_timeout_seconds=10) as client:
        assert {name: text_of(await client.call_tool(name)) for name in cases} == {n: c[1] for n, c in cases.items()}


@pytest.mark.parametrize("label", ["Received: ", "recv:", "[DEBUG] <- ", "IN|", "body=", "stdin"])
async def test_a_log_line_that_quotes_a_message_is_not_that_message(era, tmp_path, label):
    lines = [label + reply(RESULT % "quoted"), reply(RESULT % "a")]
    script = {**odd.GREETINGS[era], "tools/list": {"tools": [A]}, "tools/call": "\n".join(lines)}
    (tmp_path / "script.json").write_text(json.dumps(script))
    async with Client([sys.executable, "-S", odd.__file__, tmp_path / "script.json"]) as client:
        assert text_of(await client.call_tool("a")) == "a"


async def test_nan_comes_as_null_and_that_is_said(target):
    script = {"tools/call": reply('{"content":[],"structuredContent":{"a":NaN,"b":1}}')}
    async with target(script) as server, Client(server) as client:
        assert (await client.call_tool("a")).structured_content == {"a": None, "b": 1}
        assert client.left_out == ("a message: holds NaN, which JSON cannot carry; null stands there",)


async def test_an_error_is_one_however_it_is_written(target):
    cases = {
        "text_code": ('"error":{"code":"-32602","message":"No"}', (-32602, "No")),
        "named_code": ('"error":{"code":"NOT_FOUND","message":"No"}', (-32603, "NOT_FOUND: No")),
        "text": ('"error":"No"', (-32603, "No")),
        "with_result": ('"result":{},"error":{"code":-1,"message":"No"}', (-1, "No")),
    }
    script = {f"tools/call {name}": f'{{"jsonrpc":"2.0","id":ID,{sent}}}' for name, (sent, _) in cases.items()}
    async with target(script) as server, Client(server) as client:
        for name, (_, meant) in cases.items():
            with pytest.raises(RemoteError) as caught:
                await client.call_tool(name)
            assert (caught.value.code, caught.value.message) == meant


async def test_progress_and_logs_are_read_as_they_were_meant(target):
    def notification(kind, params):
        return f'{{"jsonrpc":"2.0","id":null,"method":"notifications/{kind}","params":{params}}}'

    script = [
        notification("progress", '{"progressToken":"ID","progress":"1","total":null,"_meta":[]}'),
        notification("progress", '{"progressToken":ID}'),
        notification("message", '{"level":"WARN","message":"Slow","logger":null}'),
        reply(RESULT % "a"),
    ]
    updates, logs = [], []
    async with target({"tools/call": script}) as server, Client(server, logging_callback=logs.append) as client:
        await client.call_tool("a", progress_callback=lambda *update: updates.append(update))
        assert client.left_out == ("notifications/progress: was left out: it has no progress",)
    assert (updates, [log.to_json() for log in logs]) == ([(1, None, None)], [{"level": "warning", "data": "Slow"}])


@pytest.mark.parametrize("declared", [{"tools": []}, {"tools": True, "prompts": None}, [], {"prompts": {}}, None])
async def test_a_host_offers_the_tools_however_they_are_declared(era, declared):
    [(method, greeting)] = odd.GREETINGS[era].items()
    script = {method: greeting | {"capabilities": declared}, "tools/list": {"tools": [A]}}
    async with serving(odd.app(script)) as url, Host({"php": url}) as host:
        assert [tool.name for tool in (await host.list_tools()).tools] == ["php__a"]


async def test_a_host_says_so_while_a_server_fails_to_list_its_tools(era, caplog):
    script = {**odd.GREETINGS[era], "tools/list": '{"jsonrpc":"2.0","id":ID,"error":{"code":1,"message":"No key"}}'}
    async with serving(odd.app(script)) as url, Host({"odd": url}) as host:
        assert (await host.list_tools()).tools == []
        assert host.status()["odd"].left_out == ("tools/list: failed, so the list was left out: 'No key'",)
        assert "odd: tools/list: failed" in caplog.text
        script["tools/list"] = {"tools": [A]}
        assert len((await host.list_tools()).tools) == 1
        assert host.status()["odd"].left_out == ()


@pytest.mark.parametrize(
    ("pages", "names"),
    [
        ({"tools/list": {"tools": [A], "nextCursor": ""}}, "a"),
        ({"tools/list": {"tools": [A], "nextCursor": "2"}, "tools/list 2": {"tools": [B], "nextCursor": ""}}, "ab"),
        ({"tools/list": {"tools": [A], "nextCursor": ""}, "tools/list ": None}, "a"),
        ({"tools/list": {"tools": [A], "nextCursor": ""}, "tools/list ": {"tools": [B]}}, "ab"),
    ],
    ids=["only page", "last page", "refused", "a real cursor"],
)
async def test_an_empty_cursor_gives_each_tool_once(pages, names):
    async with serving(odd.app(odd.GREETINGS["modern"] | pages)) as url, Client(url) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == list(names)


@pytest.mark.parametrize("status", [500, 501])
async def test_a_server_that_fails_on_discover_is_greeted_in_the_older_way(status):
    async with serving(odd.app(odd.GREETINGS["older"] | {"server/discover": status})) as url, Client(url) as client:
        assert client.protocol_version == "2025-11-25"


async def test_a_server_that_refuses_every_revision_but_its_own_is_offered_that():
    greeting = odd.GREETINGS["older"]["initialize"] | {"protocolVersion": "2025-03-26"}
    refusal = '{"jsonrpc":"2.0","id":ID,"error":{"code":-32602,"message":"Unsupported protocol version"}}'
    async with serving(odd.app({"initialize": refusal, "initialize 2025-03-26": greeting})) as url:
        async with Client(url) as client:
            assert client.protocol_version == "2025-03-26"
        with pytest.raises(RemoteError, match="Unsupported protocol version"):
            await Client(url, mode="2025-06-18").__aenter__()


async def test_a_server_that_names_the_preview_and_no_version_of_its_own_speaks_the_first_revision():
    greeting = {"protocolVersion": "2024-10-07", "capabilities": {}, "serverInfo": {"name": "old"}}
    async with serving(odd.app({"initialize": greeting})) as url, Client(url) as client:
        assert (client.protocol_version, client.server_info.name) == ("2024-11-05", "old")


@pytest.mark.parametrize("status", [200, 204, 400, 500])
async def test_a_server_is_used_whatever_it_says_to_the_handshakes_notification(status):
    script = odd.GREETINGS["older"] | {"tools/list": {"tools": [A]}}
    async with serving(odd.app(script, accepted=status)) as url, Client(url) as client:
        assert len((await client.list_tools()).tools) == 1


async def test_a_modern_servers_mishap_is_reported_as_that():
    async with serving(odd.app({"server/discover": 500})) as url:
        with pytest.raises(TransportError, match="500"):
            await Client(url).__aenter__()


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ("text/event-stream", "event: message\ndata: %s"),
        ("text/event-stream", "data: %s\r\n"),
        ("application/json", "event: message\ndata: %s\n\ndata: [DONE]\n\n"),
        ("text/plain", "data: %s\n\n"),
    ],
)
async def test_a_stream_is_read_without_its_last_empty_line_and_under_another_content_type(content_type, body):
    [(method, greeting)] = odd.GREETINGS["modern"].items()
    script = {method: body % reply(json.dumps(greeting))}
    async with serving(odd.app(script, content_type)) as url, Client(url, mode="2026-07-28") as client:
        assert client.server_capabilities.tools is not None


async def test_a_stream_that_is_cut_within_its_last_event_is_no_result():
    script = odd.GREETINGS["modern"] | {"prompts/get": "data: " + reply('{"messages":[]}')[:-1]}
    async with serving(odd.app(script)) as url, Client(url) as client:
        with pytest.raises(TransportError, match="ended with no result"):
            await client.get_prompt("a")


async def test_an_older_servers_null_for_structured_content_is_none_at_all():
    script = odd.GREETINGS["older"] | {"tools/call": {"content": [], "structuredContent": None}}
    async with serving(odd.app(script)) as url, Client(url) as remote:
        proxy = Service(remote.handler, {"name": "proxy", "version": "1"})
        async with Client(proxy, mode="legacy") as client:
            assert "structuredContent" not in await client.request("tools/call", {"name": "a"})


async def test_doctor_names_what_a_client_would_mend_once_for_each_kind(tmp_path, era):
    tools = [tool | {"description": None, "inputSchema": {"type": "object", "properties": []}} for tool in (A, B)]
    [(method, greeting)] = odd.GREETINGS[era].items()
    script = {
        method: greeting | {"capabilities": {"tools": []}},
        "tools/list": {"tools": [*tools, {"name": "c", "inputSchema": 1}]},
        "tools/call": reply('{"content":"Hi"}', '"ID"'),
    }
    async with serving(odd.app(script)) as url:
        done = await run(*BRISKMCP, "doctor", url, "--json", "--call", "a")
    found = [
        finding["message"]
        for finding in json.loads(done.stdout)["findings"]
        if finding["check"] in ("lists", "schemas", "messages")
    ]
    assert found == [
        f"{method}: capabilities.tools is an array, and was taken as an empty object",
        "tools/list: tools['a'].inputSchema.properties is an array, and was taken as an empty object"
        " (and 1 more like it)",
        "tools/list: tools['a'].description is null, and was taken as absent (and 1 more like it)",
        "tools/list: tools['c'] was left out: its inputSchema is a number, not an object",
        "a reply: id is text, and was taken as a number",
        "tools/call: content is text, and was taken as a block of text",
        "tools/call: content is text, and was taken as an array's only item",
    ]


@given(st.lists(st.sampled_from(["\ud83d", "\ude00", "😀", "\\", "u", "d83d", '"', "é", "\n"]), max_size=8))
async def test_any_cut_of_a_javascript_string_keeps_all_but_the_halves(parts):
    from briskmcp import Limits
    from briskmcp.transport.reading.messages import read_messages
    from briskmcp.transport.reading.oddities import Oddities

    sent = json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"text": "".join(parts)}}).encode()
    meant = "".join(parts).replace("\ud83d\ude00", "😀").replace("\ud83d", "\ufffd").replace("\ude00", "\ufffd")
    assert read_messages(sent, Limits(), Oddities("odd"))[0]["result"] == {"text": meant}
