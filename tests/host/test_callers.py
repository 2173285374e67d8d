"""A server in this process sees the HTTP caller on whose behalf it is reached, and its scopes hold."""

import contextlib

import pytest

from briskmcp import AccessToken, Client, Context, Host, MCPError, MCPServer, ResourceUpdated, Service
from tests.gateway.rig import tool_names
from tests.support.wire import headers_for, serving, text_of, tool_call


class Verifier:
    async def verify_token(self, token):
        return AccessToken(token=token, client_id="app", subject=token, scopes=["admin"] if token == "root" else [])


def ops_server():
    ops = MCPServer("ops", store="memory://")

    @ops.tool
    async def whoami(ctx: Context) -> str:
        return ctx.principal.subject if ctx.principal else "nobody"

    @ops.resource("me://name", ttl=60, cache_scope="private")
    async def name(ctx: Context) -> str:
        return await whoami(ctx)

    @ops.resource("vault://key", ttl=60, cache_scope="public", scopes=["admin"], hidden=True)
    async def key() -> str:
        return "secret"

    ops.add_tool(lambda: "wiped", "wipe", scopes=["admin"], hidden=True)
    ops.add_tool(lambda: "restarted", "restart", scopes=["admin"])
    return ops


@contextlib.asynccontextmanager
async def front(kind, ops, verifier):
    """Yields a URL, and the prefixes of tools and URIs."""
    behind = Host({"ops": ops}) if kind == "host" else Client(ops, mode="legacy" if kind == "older" else "auto")
    async with behind:
        handler = behind if kind == "host" else behind.handler
        async with serving(Service(handler, {"name": "front"}, token_verifier=verifier, store="memory://")) as url:
            yield (url, "ops__", "ops/") if kind == "host" else (url, "", "")


def caller(url, who):
    return Client(url, auth=who, cache=None, mode="2026-07-28")


KINDS = pytest.mark.parametrize("kind", ["host", "client", "older"])


@KINDS
async def test_each_caller_lists_calls_and_reads_as_themselves(kind):
    async with (
        front(kind, ops_server(), Verifier()) as (url, tool, uri),
        caller(url, "root") as root,
        caller(url, "ann") as ann,
    ):
        # Root goes first, so that whatever is kept of that shows.
        assert tool + "wipe" in await tool_names(root) and tool + "wipe" not in await tool_names(ann)
        assert text_of(await root.call_tool(tool + "wipe")) == "wiped"
        assert (await root.read_resource(f"vault://{uri}key")).contents[0].text == "secret"
        for who, client in (("root", root), ("ann", ann)):
            assert text_of(await client.call_tool(tool + "whoami")) == who
            assert (await client.read_resource(f"me://{uri}name")).contents[0].text == who
        with pytest.raises(MCPError, match="Unknown tool"):
            await ann.call_tool(tool + "wipe")
        with pytest.raises(MCPError, match="needs the scopes"):
            await ann.call_tool(tool + "restart")
        with pytest.raises(MCPError):
            await ann.read_resource(f"vault://{uri}key")


@KINDS
async def test_an_anonymous_caller_has_none_of_the_programs_rights(kind):
    async with front(kind, ops_server(), None) as (url, tool, _), caller(url, None) as anybody:
        assert tool + "wipe" not in await tool_names(anybody)
        for name in ("wipe", "restart"):
            with pytest.raises(MCPError):
                await anybody.call_tool(tool + name)


@KINDS
async def test_a_caller_hears_nothing_of_a_resource_that_is_hidden_from_them(kind):
    ops = ops_server()
    async with front(kind, ops, Verifier()) as (url, _, uri), caller(url, "root") as root, caller(url, "ann") as ann:
        uris = [f"vault://{uri}key", f"me://{uri}name"]
        async with root.listen(resource_subscriptions=uris) as roots, ann.listen(resource_subscriptions=uris) as anns:
            await ops.notify_resource_updated("vault://key")
            assert await anext(roots) == ResourceUpdated(uris[0])
            await ops.notify_resource_updated("me://name")
            assert await anext(anns) == ResourceUpdated(uris[1])


@pytest.mark.parametrize("kind", ["host", "client"])
async def test_a_caller_who_lacks_a_scope_is_told_which_to_ask_for(kind, http):
    async with front(kind, ops_server(), Verifier()) as (url, tool, _):
        body = tool_call(tool + "restart")
        reply = await http.post(url, json=body, headers=headers_for(body) | {"Authorization": "Bearer ann"})
    assert reply.status_code == 403 and "needs the scopes: admin" in reply.text
    assert 'scope="admin"' in reply.headers["www-authenticate"]


@KINDS
async def test_what_a_tool_does_with_a_host_or_a_client_it_does_for_its_caller(kind):
    ops, outer = ops_server(), MCPServer("outer", token_verifier=Verifier(), store="memory://")
    inner = Host({"ops": ops}) if kind == "host" else Client(ops, mode="legacy" if kind == "older" else "auto")
    tool, uri = ("ops__", "ops/") if kind == "host" else ("", "")

    @outer.tool
    async def explore() -> list[str]:
        seen = [name.removeprefix(tool) for name in await tool_names(inner)]
        seen.append((await inner.read_resource(f"me://{uri}name")).contents[0].text)
        with contextlib.suppress(MCPError):
            seen.append(text_of(await inner.call_tool(tool + "wipe")))
        return seen

    async def explored_by(who):
        async with caller(url, who) as client:
            return set((await client.call_tool("explore")).structured_content["result"])

    async with inner, serving(outer) as url:
        assert await explored_by("root") >= {"wipe", "root", "wiped"}
        assert await explored_by("ann") - {"restart"} == {"whoami", "ann"}
        assert text_of(await inner.call_tool(tool + "wipe")) == "wiped"  # the program's own call
