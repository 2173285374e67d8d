"""What a peer can make authorization hold, whose context its shared work has, and what its errors say of a call."""

import asyncio
import contextvars
import gc
import itertools
import tracemalloc

import httpx2
import pytest
from starlette.responses import JSONResponse, StreamingResponse

from briskmcp import (
    AuthorizationError,
    Client,
    ClientCredentials,
    IntrospectionVerifier,
    JWTVerifier,
    OAuth,
    TransportError,
    WorkloadIdentity,
)
from tests.auth.issuer import edit_saved, protected, visit, whoami
from tests.support.processes import eventually
from tests.support.wire import headers_for, message, serving

HERE = "https://notes.example.test/mcp"


def introspection(issuer, audience=HERE):
    return IntrospectionVerifier(issuer=issuer.url, audience=audience, client_id="server", client_secret="secret")


def active(audience=HERE, **claims):
    return {"active": True, "aud": audience, "sub": "ann", "scope": "read", **claims}


async def test_remembered_tokens_are_bounded_in_bytes(issuer):
    verifier = introspection(issuer)
    issuer.replies["introspection"] = active(groups="x" * 1_000_000)
    tracemalloc.start()
    try:
        for number in range(80):
            assert await verifier.verify_token(f"token-{number}")
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 50_000_000
    await verifier.verify_token("token-79")
    assert len(issuer.seen("introspection")) == 80


async def test_made_up_tokens_from_one_address_leave_room_for_another_caller(issuer):
    async def status(address, token):
        body = message("tools/list")
        headers = {**headers_for(body), "Authorization": f"Bearer {token}"}
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app, client=(address, 1))) as http:
            return (await http.post(server.url, json=body, headers=headers)).status_code

    async with protected(issuer.url, make_verifier=lambda url: introspection(issuer, url)) as server:
        app = server.streamable_http_app()  # called in process, where a caller can have any address
        issuer.introspected = dict.fromkeys(("known", "new"), active(server.url))
        assert await status("192.0.2.1", "known") == 200
        issuer.proceed.clear()
        flood = [asyncio.create_task(status("192.0.2.1", f"made-up-{number}")) for number in range(257)]
        await asyncio.wait(flood, return_when=asyncio.FIRST_COMPLETED)
        other = asyncio.create_task(status("192.0.2.2", "new"))
        await eventually(lambda: other.done() or issuer.seen("introspection", token="new"))
        assert await status("192.0.2.1", "known") == 200
        issuer.proceed.set()
        assert (await other, set(await asyncio.gather(*flood))) == (200, {401, 503})


@pytest.mark.parametrize("kind", ["jwt", "introspection"])
async def test_a_question_to_the_issuer_sees_nothing_of_the_request_that_led_to_it(issuer, kind):
    def note_user(loop, work, context=None, **options):
        seen.append((contextvars.copy_context() if context is None else context).get(user))
        return asyncio.Task(work, loop=loop, context=context, **options)

    verifier = JWTVerifier(issuer=issuer.url, audience=HERE) if kind == "jwt" else introspection(issuer)
    issuer.replies["introspection"] = active()
    user, seen = contextvars.ContextVar("user"), []
    user.set("ann")
    asyncio.get_running_loop().set_task_factory(note_user)
    assert await verifier.verify_token(issuer.token(HERE))
    assert set(seen) == {None}


async def test_a_server_cannot_pile_up_scopes_for_ever(issuer):
    async def greedy(scope, receive, send):
        challenge = f'Bearer error="insufficient_scope", scope="{next(numbers):04000}"'
        await JSONResponse({}, 403, {"WWW-Authenticate": challenge})(scope, receive, send)

    numbers, auth = itertools.count(), ClientCredentials(issuer=issuer.url, client_id="app", client_secret="secret")
    issuer.replies["token"] = {"access_token": "token"}
    async with serving(greedy, lifespan="off") as url:
        for _ in range(4):
            with pytest.raises(TransportError) as caught:
                await Client(url, auth=auth, mode="2026-07-28").__aenter__()
    assert "bytes of scopes" in caught.value.message
    assert max(len(said["scope"]) for said in issuer.seen("token")) <= 16_384


async def test_a_server_that_keeps_respelling_its_resource_leaves_one_login(issuer):
    async def fickle(scope, receive, send):
        document = {"resource": url + "/" * next(numbers), "authorization_servers": [issuer.url]}
        await JSONResponse(document, 200 if scope["method"] == "GET" else 401)(scope, receive, send)

    numbers, auth = itertools.count(), ClientCredentials(issuer=issuer.url, client_id="app", client_secret="secret")
    async with serving(fickle, lifespan="off") as url:
        for _ in range(3):
            with pytest.raises(TransportError, match="401"):
                await Client(url, auth=auth, mode="2026-07-28").__aenter__()
    assert (len(issuer.seen("token")), len(await auth.logins.named())) == (3, 1)


async def test_clients_that_share_a_function_for_their_assertion_do_not_share_a_user(issuer, server):
    auth = WorkloadIdentity(issuer=issuer.url, client_id="app", assertion=lambda: user)
    for user in ("ann", "bob"):
        issuer.replies["token"] = {"access_token": issuer.token(server.url, sub=user)}
        async with Client(server.url, auth=auth) as client:
            assert await whoami(client) == user
    assert [said["assertion"] for said in issuer.seen("token")] == ["ann", "bob"]


async def test_a_call_that_got_no_token_has_not_run(issuer, server):
    async def broken_off():
        yield b"{"
        raise ConnectionResetError

    await OAuth(redirect_handler=visit).login(server.url)
    async with Client(server.url, auth=OAuth(interactive=False)) as client:
        with pytest.raises(AuthorizationError, match="more scopes") as lacking:
            await client.call_tool("write")
    edit_saved(access_token="expired")
    issuer.replies["token"] = StreamingResponse(broken_off())
    with pytest.raises(TransportError, match=issuer.origin) as broken:
        await Client(server.url, auth=OAuth(interactive=False)).__aenter__()
    assert (lacking.value.may_have_run, broken.value.may_have_run) == (False, False)
