"""Equivalent URIs name one resource, and a subscriber hears of it in their own spelling."""

import asyncio
import json
from urllib.parse import quote

import pytest
from hypothesis import given, strategies as st

from briskmcp import AccessToken, Client, Host, MCPError, MCPServer, Service
from tests.gateway.rig import rig
from tests.support.processes import run
from tests.support.programs import PEERS, mcp1_python
from tests.support.wire import VERSION, serving

EQUIVALENT = [
    ("docs://my notes.txt", "docs://my%20notes.txt"),
    ("docs://caf%C3%A9/a", "docs://café/a"),
    ("docs:///é/100%", "docs:///%c3%a9/100%25"),
    ("Docs://~ann/a@b", "docs://%7Eann/a%40b"),
    ("https://Example.com:443", "https://example.com/"),
    ("https://bücher.example/a", "https://xn--bcher-kva.example/a"),
    ("file:///srv/app/../notes.txt", "file://localhost/srv/notes.txt"),
    ("docs://find?q=a b", "docs://find?q=a%20b"),
]
DIFFERENT = [
    ("users://Ann", "users://ann"),
    ("docs://a/b", "docs://a%2Fb"),
    ("docs://a/b", "docs://a/b/"),
    ("docs://a?b", "docs://a%3Fb"),
    ("docs://a?b=c&d", "docs://a?b=c%26d"),
    ("docs://a%20b", "docs://a%2520b"),
    ("docs://%FF", "docs://%FE"),
    ("https://example.com/a", "https://example.com%3A443/a"),
]
INFO = {"name": "proxy", "version": "1"}
both_eras = pytest.mark.parametrize("mode", ["auto", "legacy"])


def server_with(*uris):
    server = MCPServer("docs", store="memory://")
    for uri in uris:
        add(server, uri)

    @server.tool
    async def touch(uri: str) -> None:
        await server.notify_resource_updated(uri)

    return server


def add(server, uri, **options):
    async def doc(**values):
        return json.dumps(values) if values else uri

    server.add_resource(doc, uri, **options)


async def next_uri(events):
    async with asyncio.timeout(30):
        return (await anext(events)).uri


@both_eras
@pytest.mark.parametrize("pair", [*EQUIVALENT, *(pair[::-1] for pair in EQUIVALENT)])
async def test_equivalent_uris_match_in_reads_and_subscriptions(pair, mode):
    written, sent = pair
    server = server_with(written)
    async with Client(server, mode=mode) as client:
        (contents,) = (await client.read_resource(sent)).contents
        assert (contents.uri, contents.text) == (sent, written)
        async with client.listen(resource_subscriptions=[sent]) as events:
            await server.notify_resource_updated(written)
            assert await next_uri(events) == sent


@pytest.mark.parametrize(("one", "other"), DIFFERENT)
async def test_uris_that_only_look_alike_stay_apart(one, other):
    server = server_with(one)
    async with Client(server) as client, client.listen(resource_subscriptions=[other, "docs://end"]) as events:
        with pytest.raises(MCPError, match="not found"):
            await client.read_resource(other)
        await server.notify_resource_updated(one)
        await server.notify_resource_updated("docs://end")
        assert await next_uri(events) == "docs://end"


@pytest.mark.parametrize(
    ("template", "uri", "values"),
    [
        ("file:///docs/café/{name}", "file:///docs/caf%C3%A9/a%2520b", {"name": "a%20b"}),
        ("file:///my%20docs/{name}/é", "file:///my docs/a%2Fb/%C3%A9", {"name": "a/b"}),
        ("https://API.example/{id}{?q}", "https://api.example/Ab?q=a%26b", {"id": "Ab", "q": "a&b"}),
        ("Docs://{a}-{b}", "docs://x-y", {"a": "x", "b": "y"}),
        ("docs://{a}-{b}", "docs://x-y%2Dz", {"a": "x", "b": "y-z"}),
    ],
)
async def test_a_templates_fixed_text_matches_in_any_spelling(template, uri, values):
    assert json.loads((await server_with(template).read_resource(uri))[0].content) == values


@given(st.text(st.characters(codec="utf-8", exclude_characters="%/?#{}\t\n\r"), min_size=1), st.data())
async def test_any_part_of_a_name_may_be_percent_encoded(name, data):
    spelled = "".join(data.draw(st.sampled_from([c, quote(c), "%" + c.encode().hex("%")])) for c in name)
    server = server_with(f"docs:///a{name}z", f"docs:///b{name}z/{{part}}")
    assert (await server.read_resource(f"docs:///a{spelled}z"))[0].content == f"docs:///a{name}z"
    assert (await server.read_resource(f"docs:///b{spelled}z/x"))[0].content == '{"part": "x"}'


@pytest.mark.parametrize("uri", ["docs://h/%73ecret/1", "DOCS://h/secret/1", "docs://h/open/../secret/1"])
async def test_no_spelling_gets_round_a_scope(uri):
    class Tokens:
        async def verify_token(self, token):
            return AccessToken(token=token, client_id="ann", scopes=[])

    server = MCPServer(store="memory://", token_verifier=Tokens())
    add(server, "docs://h/{+path}")
    add(server, "docs://h/secret/{id}", scopes=["admin"], hidden=True)
    async with serving(server) as url, Client(url, auth="t") as client:
        with pytest.raises(MCPError, match="not found"):
            await client.read_resource(uri)
        async with client.listen(resource_subscriptions=[uri, "docs://h/end"]) as events:
            await server.notify_resource_updated("docs://h/secret/1")
            await server.notify_resource_updated("docs://h/end")
            assert await next_uri(events) == "docs://h/end"


async def test_no_spelling_gets_round_a_gateways_rule(tmp_path):
    written = [pair[0] for pair in EQUIVALENT if pair[0].startswith("docs:")]
    rules = [{"action": "deny", "names": written}]
    async with rig(tmp_path, {"docs": server_with(*written)}, rules=rules) as it, it.client(below="/docs") as client:
        for uri in written:
            with pytest.raises(MCPError, match="rules do not allow"):
                await client.read_resource(dict(EQUIVALENT)[uri])


@both_eras
async def test_a_subscriber_with_two_spellings_hears_both_through_a_host(mode):
    server, uris = server_with("docs://a b"), {"docs://s/a%20b", "docs://s/%61 b"}
    async with (
        Host({"s": server}) as host,
        Client(Service(host, INFO), mode=mode) as client,
        client.listen(resource_subscriptions=sorted(uris)) as events,
    ):
        await server.notify_resource_updated("docs://a b")
        while uris:
            uris.discard(await next_uri(events))


async def rewriting(request, exchange):
    """A server that answers in its own spelling."""
    if request.method == "server/discover":
        return {"supportedVersions": [VERSION], "capabilities": {"resources": {"subscribe": True}}}
    uris = [uri.replace(" ", "%20") for uri in request.params["notifications"].get("resourceSubscriptions", ())]
    await exchange.notify(
        "notifications/subscriptions/acknowledged", {"notifications": {"resourceSubscriptions": uris}}
    )
    while uris:
        await asyncio.sleep(0.02)
        await exchange.notify("notifications/resources/updated", {"uri": uris[0]})
    return await asyncio.Future()


async def test_a_host_gives_back_the_subscribers_spelling():
    async with (
        Host({"s": Service(rewriting, INFO)}) as host,
        Client(Service(host, INFO)) as client,
        client.listen(resource_subscriptions=["docs://s/a b"]) as events,
    ):
        assert await next_uri(events) == "docs://s/a b"


async def test_a_proxy_gives_an_older_client_back_its_spelling():
    async with (
        Client(Service(rewriting, INFO), mode="legacy") as client,
        client.listen(resource_subscriptions=["docs://a b"]) as events,
    ):
        assert await next_uri(events) == "docs://a b"


async def test_the_official_sdk_1_reads_and_follows_whatever_is_listed():
    written = [pair[0] for pair in EQUIVALENT]
    async with serving(server_with(*written)) as url:
        done = await run(mcp1_python(), PEERS / "mcp1_resources.py", url)
    assert json.loads(done.stdout or "null") == written, done.stderr


async def test_an_older_server_that_rewrites_uris_keeps_both_subscribers_informed():
    async with (
        Client([mcp1_python(), PEERS / "mcp1_resources.py", "serve"]) as client,
        client.listen(resource_subscriptions=["docs:///a b"]) as events,
    ):
        async with client.listen(resource_subscriptions=["docs:///a%20b"]) as others:
            await client.call_tool("touch")
            assert (await next_uri(events), await next_uri(others)) == ("docs:///a b", "docs:///a%20b")
        async with client.listen(resource_subscriptions=["docs:///later"]):  # it waits for any unsubscribing
            assert (await client.call_tool("touch")).structured_content == {"result": 2}
