import asyncio
import json
from urllib.parse import urlsplit

import pytest
from hypothesis import given, strategies as st

from briskmcp import Gateway, MCPError, ResourceUpdated
from briskmcp.gateway.policy import Policy, Use
from briskmcp.gateway.settings import Rule
from briskmcp.host import ConfigError
from briskmcp.host.names import public_name
from tests.gateway.rig import TOKENS, files_server, rig, tool_names, write_config
from tests.support.wire import headers_for, http_head, message, tool_call

DELETE = public_name("files", "admin.delete")
RULES = [
    {"action": "allow", "scopes": ["admin"]},
    {"action": "deny", "names": ["admin.*", "doc://secret/*"]},
    {"action": "allow", "principals": ["ann"], "servers": ["files"]},
]
YEAR = 365 * 86400  # so that no test sees a window end


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("below", ["", "/files"])
async def test_the_same_rules_hold_on_every_path_and_in_every_era(tmp_path, mode, below):
    files = files_server()
    read, delete, docs = (
        ("read_file", "admin.delete", "doc://") if below else ("files__read_file", DELETE, "doc://files/")
    )
    async with rig(tmp_path, {"files": files, "other": files_server()}, auth=TOKENS, rules=RULES) as r:
        async with r.client("ann", below, mode=mode) as ann:
            assert await tool_names(ann) == [read]
            await ann.call_tool(read)
            await ann.read_resource(docs + "open/a")
            with pytest.raises(MCPError, match="rules do not allow"):
                await ann.call_tool(delete)
            for path in ("secret/a", "%73ecret/a", "open/../secret/a", "SECRET/a", "./secret//a", "sec\tret/a"):
                with pytest.raises(MCPError, match="rules do not allow"):
                    await ann.read_resource(docs + path)
        assert files.ran == ["read_file", "open/a"]
        async with r.client("ops", below, mode=mode) as ops:
            assert not (await ops.call_tool(delete)).is_error


def may_read(rule, uri, server="s"):
    policy = Policy([Rule(**rule)], [], {"s": "s", "other": "other"})
    return policy.allows(None, Use("resources/read", "resources/read", server, uri))


@pytest.mark.parametrize(
    "uri",
    [
        "file:///my%20docs/a",
        "file:///my docs/a",
        "file:///%6dy%20docs/a",
        "file:///my%20do\ncs/a",
        " file:///my%20docs/a",
        "file://localhost/my%20docs/a",
        "file:/my%20docs/a",
        "file:////my%20docs/a",
    ],
)
@pytest.mark.parametrize("pattern", ["file:///my%20docs/*", "file:///my docs/*"])
def test_a_denied_uri_is_denied_in_each_spelling_that_a_server_takes(pattern, uri):
    assert not may_read({"action": "deny", "names": [pattern]}, uri)
    assert may_read({"action": "deny", "names": [pattern]}, uri.replace("my", "our").replace("%6dy", "our"))


def test_an_allow_rule_may_hold_percent_escapes():
    rule = {"action": "allow", "names": ["file:///my%20docs/*", "file:///%2A"]}
    assert may_read(rule, "file:///my%20docs/%C3%A9.txt")
    assert not may_read(rule, "file:///my%20docs/.\t./secret")
    assert not may_read(rule, "file:///secret")


async def test_a_name_with_another_servers_prefix_does_not_pass_by_that_servers_rule(tmp_path):
    other, rules = files_server(), [{"action": "allow", "names": ["files__*", "doc://files/*"]}]
    other.add_tool(lambda: "ran", "files__posing")
    async with rig(tmp_path, {"files": files_server(), "other": other}, rules=rules) as r, r.client() as client:
        assert await tool_names(client) == ["files__read_file", DELETE]
        with pytest.raises(MCPError, match="rules do not allow"):
            await client.read_resource("doc://other/files/a")
    assert may_read({"action": "allow", "servers": ["other"], "names": ["doc://s/*"]}, "doc://s/a", "other")


async def test_an_older_client_is_refused_with_an_error_and_not_with_a_status_that_ends_its_session(tmp_path, http):
    settings = {"rules": RULES[1:2], "rateLimits": [{"limit": 1, "per": YEAR}], "store": "memory://"}
    async with rig(tmp_path, {"files": files_server()}, **settings) as r:
        answers = []
        for name in (DELETE, "files__read_file", "files__read_file"):
            body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name}}
            reply = await http.post(r.url, json=body, headers={"Accept": "application/json"})
            answers.append((reply.status_code, reply.json().get("error", {}).get("code")))
    assert answers == [(200, -31403), (200, None), (200, -31429)]


async def test_a_caller_whom_no_rule_allows_learns_nothing_of_a_server(tmp_path, http):
    async with rig(tmp_path, {"files": files_server()}, auth=TOKENS, rules=RULES) as r:
        async with r.client("bob") as bob:
            assert (await tool_names(bob), bob.instructions) == ([], None)
            assert (await bob.list_resources()).resources == []
        assert (await r.post(http, message("server/discover"), "bob", "/files")).status_code == 403
        assert (await r.post(http, message("tools/list"), None, "/files")).status_code == 401
        assert (await r.post(http, message("tools/list"), "ann", "/nowhere")).status_code == 404


async def test_a_denied_call_is_refused_before_its_body_is_sent(tmp_path):
    async with rig(tmp_path, {"files": files_server()}, auth=TOKENS, rules=RULES) as r:
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(r.url).port)
        writer.write(http_head(tool_call("files__read_file"), 100_000, [("Authorization", "Bearer bob-token")]))
        assert b"403" in await asyncio.wait_for(reader.readline(), 20)
        writer.close()


async def test_what_was_checked_is_what_runs(tmp_path, http):
    files = files_server()
    async with rig(tmp_path, {"files": files}, auth=TOKENS, rules=RULES) as r:
        lying = await r.post(http, tool_call(DELETE), "ann", headers={"Mcp-Name": "files__read_file"})
        assert (lying.status_code, lying.json()["error"]["code"]) == (400, -32020)
        cased = await r.post(http, tool_call("read_file", Name="admin.delete"), "ann", "/files")
        assert "letter case" in cased.text
        assert (await r.post(http, tool_call("files__admin.delete"), "ann")).status_code == 403
        body = tool_call("files__read_file")
        twice = json.dumps(body).replace('"name"', f'"name": "{DELETE}", "name"')
        await http.post(r.url, content=twice, headers=headers_for(body) | {"Authorization": "Bearer ann-token"})
    assert files.ran == ["read_file"]


async def test_events_about_a_denied_resource_are_not_honoured(tmp_path):
    files, uris = files_server(), ["doc://files/secret/a", "doc://files/open/a"]
    async with (
        rig(tmp_path, {"files": files}, auth=TOKENS, rules=RULES) as r,
        r.client("ann") as ann,
        ann.listen(resource_subscriptions=uris) as events,
    ):
        assert events.honored.resource_subscriptions == uris[1:]
        await files.notify_resource_updated("doc://secret/a")
        await files.notify_resource_updated("doc://open/a")
        assert await anext(events) == ResourceUpdated(uris[1])


async def test_a_rate_limit_counts_each_call_once_across_paths_eras_and_replicas(tmp_path, http, shared_store):
    files = files_server()
    settings = {"auth": TOKENS, "store": shared_store, "rateLimits": [{"names": ["read_*"], "limit": 3, "per": YEAR}]}
    async with rig(tmp_path, {"files": files}, **settings) as one, rig(tmp_path, one.servers, **settings) as two:
        assert (await one.post(http, tool_call("files__read_file"), "ann")).status_code == 200
        assert (await two.post(http, tool_call("read_file"), "ann", "/files")).status_code == 200
        async with two.client("ann", mode="legacy") as older:
            await older.call_tool("files__read_file")
            with pytest.raises(MCPError, match="rate limit"):
                await older.call_tool("files__read_file")
        refused = await one.post(http, tool_call("files__read_file"), "ann")
        assert (refused.status_code, refused.headers["retry-after"].isdecimal()) == (429, True)
        assert (await one.post(http, tool_call(DELETE), "ann")).status_code == 200
        assert (await one.post(http, tool_call("files__read_file"), "bob")).status_code == 200
    assert files.ran.count("read_file") == 4


async def test_the_cache_follows_ttl_and_scope_and_never_crosses_identities(tmp_path):
    files = files_server()
    async with rig(tmp_path, {"files": files}, auth=TOKENS) as r:
        for who in ("ann", "bob", "ann"):
            async with r.client(who) as client:
                assert (await client.read_resource("doc://files/a")).cache_scope == "public"
                await client.read_resource("mail://files/inbox")
        assert files.ran == ["a", "inbox", "inbox"]
        await r.reload(auth=TOKENS, rules=RULES)
        async with r.client("ann") as ann, r.client("bob") as bob:
            assert (await ann.read_resource("doc://files/a")).cache_scope == "private"
            with pytest.raises(MCPError, match="rules do not allow"):
                await bob.read_resource("doc://files/a")


async def test_anonymous_callers_share_no_private_result(tmp_path):
    files = files_server()
    async with rig(tmp_path, {"files": files}) as r, r.client() as client:
        for _ in range(2):
            await client.read_resource("mail://files/inbox")
    assert files.ran == ["inbox", "inbox"]


@given(st.text(), st.text())
def test_only_the_star_is_special_in_a_pattern(name, rest):
    policy = Policy([Rule(action="allow", names=[name.replace("*", "") + "*"])], [], {"s": "s"})
    assert policy.allows(None, Use("tools/call", "tools/call", "s", name.replace("*", "") + rest))


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"rule": []}, "rule"),
        ({"rules": [{"action": "deny", "name": ["x"]}]}, r"name.*rules\[0\]"),
        ({"rules": [{"action": "block"}]}, "action"),
        ({"rules": [{"action": "deny", "names": "x"}]}, "names"),
        ({"rules": [{"action": "deny", "servers": ["fiels"]}]}, "fiels.*files"),
        ({"rules": [{"action": "deny", "methods": ["tool/call"]}]}, "did you mean tools/call"),
        ({"rules": [{"action": "deny", "names": ["close_* "]}]}, r"rules\[0\].names.*outer space"),
        ({"rateLimits": [{"limit": 1, "principals": ["ann\u200b"]}]}, "principals.*invisible"),
        ({"rateLimits": [{"limit": 0}]}, "limit"),
        ({"auth": {}}, "one or more"),
        ({"auth": {"tokens": {"a": "same", "b": "same"}}}, "same token"),
        ({"auth": {"tokens": {"a": "${NO_SUCH_VARIABLE}"}}}, "NO_SUCH_VARIABLE"),
        ({"auth": {"jwt": {"issuer": "https://login.example"}}}, "audience"),
        ({"audit": "no/such/folder/audit.jsonl"}, "audit"),
    ],
)
def test_a_bad_setting_stops_the_gateway_and_is_named(tmp_path, settings, named):
    with pytest.raises(ConfigError, match=named):
        Gateway.from_config(write_config(tmp_path / "gateway.json", {"files": {"command": "x"}}, **settings))


@pytest.mark.parametrize("key", ["Gateway", "gatway", "rules"])
def test_a_misplaced_section_is_not_passed_over(tmp_path, key):
    (tmp_path / "gateway.json").write_text(json.dumps({"mcpServers": {}, key: {}}))
    with pytest.raises(ConfigError, match=key):
        Gateway.from_config(tmp_path / "gateway.json")
