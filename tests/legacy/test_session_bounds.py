"""What one host can make a server keep, and what a session does when its record cannot be written."""

import asyncio
import contextlib
import socket
from urllib.parse import urlsplit

import pytest

from briskmcp import AuthSettings, Limits, MCPError, MCPServer, StaticTokenVerifier
from briskmcp.legacy.server import session_id, sessions
from briskmcp.legacy.server.session import Greeting
from briskmcp.store import StoreError
from tests.legacy.scripted import Host, call, messages_of, reply_in, rpc, updates_of
from tests.support.processes import eventually
from tests.support.wire import serving


async def subscribes(host, uri):
    return "result" in reply_in(await host.post(rpc("resources/subscribe", {"uri": uri})))


async def test_each_principal_has_a_quota_in_the_store(http, monkeypatch):
    monkeypatch.setattr(sessions, "_LEAST_QUOTA", 1)
    mcp = MCPServer(
        "quota",
        store="memory://",
        limits=Limits(max_sessions=6, session_timeout=10**10),
        token_verifier=StaticTokenVerifier({"ann": "ann", "bob": "bob"}),
        auth=AuthSettings(issuer_url="https://login.example", resource_server_url="https://mcp.example/mcp"),
    )
    async with serving(mcp) as url:
        ann = [await Host(http, url, {"Authorization": "Bearer ann"}).initialize() for _ in range(5)]
        assert await subscribes(ann[0], "a://" + "x" * 2500)
        assert [await subscribes(host, "a://1") for host in ann[1:]] == [True, True, True, False]
        assert not await subscribes(ann[0], "b://" + "x" * 2500)
        assert await subscribes(ann[1], "a://2")  # it fits in what was counted
        assert await ann[4].status() == 200
        assert await subscribes(await Host(http, url, {"Authorization": "Bearer bob"}).initialize(), "a://1")
        await http.delete(url, headers=ann[4].headers)
        assert await ann[4].status() == 404


async def test_an_anonymous_host_cannot_use_up_the_quota_of_one_at_another_address(http, monkeypatch):
    monkeypatch.setattr(sessions, "_LEAST_QUOTA", 1)
    mcp = MCPServer("quota", store="memory://", limits=Limits(max_sessions=200, session_timeout=10**10))
    async with serving(mcp) as url:
        # As a proxy on this machine would name them.
        greedy, other = [await Host(http, url, {"X-Forwarded-For": f"192.0.2.{n}"}).initialize() for n in (1, 2)]
        granted = [await subscribes(greedy, f"a://{n}/" + "x" * 8000) for n in range(30)]
        assert granted[0] and not granted[-1]
        assert await subscribes(other, "a://1")


async def test_a_stream_that_opened_while_the_store_was_away_still_gets_events(http, monkeypatch):
    async def away(*arguments):
        raise StoreError("memory://", "away")

    mcp = MCPServer("away", store="memory://")
    async with serving(mcp) as url:
        host = await Host(http, url).initialize()
        async with host.stream():
            monkeypatch.setattr(mcp.worker.store, "swap", away)
        async with host.stream() as stream:
            assert not await subscribes(host, "a://unrecorded")
            monkeypatch.undo()
            assert await subscribes(host, "a://1")
            await mcp.notify_resource_updated("a://1")
            assert await asyncio.wait_for(anext(updates_of(stream)), 20) == "a://1"


def guarded(secrets, most=99):
    async def guard(request, exchange, call_next):
        uris = request.params.get("notifications", {}).get("resourceSubscriptions", ())
        if secrets & {*uris} or len(uris) > most:
            raise MCPError(-32602, "Not for you")
        return await call_next(request, exchange)

    return MCPServer("guarded", store="memory://", middleware=[guard])


@pytest.mark.parametrize("streaming", [True, False])
async def test_a_refused_subscription_does_not_spoil_the_next(http, streaming):
    async with serving(guarded({"a://secret"})) as url:
        host = await Host(http, url).initialize()
        async with host.stream() if streaming else contextlib.nullcontext():
            assert [await subscribes(host, uri) for uri in ("a://secret", "a://1")] == [False, True]


async def test_a_subscription_that_is_refused_later_silences_only_itself(http):
    mcp, uris = guarded(secrets := set()), [f"a://{n}" for n in range(5)]
    async with serving(mcp) as url:
        host = await Host(http, url).initialize()
        assert all([await subscribes(host, uri) for uri in uris])
        secrets |= {"a://0", "a://3"}
        async with host.stream() as stream:
            assert await subscribes(host, "a://last")
            for uri in [*uris, "a://last"]:
                await mcp.notify_resource_updated(uri)
            messages = messages_of(stream)
            heard = [(await asyncio.wait_for(anext(messages), 20))["params"]["uri"] for _ in range(4)]
    assert heard == ["a://1", "a://2", "a://4", "a://last"]


async def test_of_subscriptions_that_are_refused_only_together_the_oldest_stay(http):
    async with serving(mcp := guarded(set(), most=2)) as url:
        host = await Host(http, url).initialize()
        for number in range(4):
            await subscribes(host, f"a://{number}")
        async with host.stream() as stream:
            assert not await subscribes(host, "a://4")
            for number in reversed(range(5)):
                await mcp.notify_resource_updated(f"a://{number}")
            messages = messages_of(stream)
            heard = [(await asyncio.wait_for(anext(messages), 20))["params"]["uri"] for _ in range(2)]
    assert heard == ["a://1", "a://0"]


async def test_an_sse_host_that_asks_without_reading_loses_its_session(http):
    mcp = MCPServer("sse", store="memory://", limits=Limits(max_buffered_bytes=2**22, write_timeout=2))
    mcp.tool(name="large")(lambda: "x" * 2**20)
    async with serving(mcp.sse_app()) as url:
        origin = url.removesuffix("/mcp")
        with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as stream:
            stream.sendall(b"GET /sse HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
            text = b""
            while not text.partition(b"data: ")[2].count(b"\n"):
                text += await asyncio.to_thread(stream.recv, 4096)
            host = Host(http, origin + text.partition(b"data: ")[2].split()[0].decode())
            for number in range(40):
                await host.post(call("large", id=number))

            async def ended():
                return await host.status() == 404

            await eventually(ended)


def test_an_id_that_a_host_made_up_declares_no_more_than_initialize_could():
    claimed = {"elicitation": 7, "extensions": {"io.modelcontextprotocol/tasks": {}}}
    greeting = session_id.read(session_id.issue(Greeting("2025-11-25", claimed), "", 0), "").greeting
    assert greeting.capabilities == {}
