"""Clients, a gateway and an issuer, as both `make.py` and the tests use them."""

import contextlib
import json
import sys
from pathlib import Path

from briskmcp import AccessToken, Client, Gateway
from tests.auth.issuer import protected, running_issuer
from tests.released.shop import CENTURY
from tests.support.processes import eventually
from tests.support.wire import CAN_ELICIT, headers_for, message, serving

HERE = Path(__file__).parent
# A saved login names its addresses. These ports are below those that other tests take.
ISSUER_PORT, BEARER_PORT, DPOP_PORT = 9471, 9472, 9473
_TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
_CAPABILITIES = {name: value | _TASKS for name, value in CAN_ELICIT.items()}


def answer_to(asking, text):
    """The `inputResponses` for the one question of a result or task."""
    (key,) = asking["inputRequests"]
    return {key: {"action": "accept", "content": {"text": text}}}


class Caller:
    """One user of the shop, on the wire."""

    def __init__(self, http, url, user="ann"):
        self.http, self.url, self.token = http, url, {"Authorization": f"Bearer {user}-token"}

    async def reply(self, method, **params):
        body = message(method, params, meta=_CAPABILITIES)
        return (await self.http.post(self.url, json=body, headers=headers_for(body) | self.token)).json()

    async def result(self, method, **params):
        reply = await self.reply(method, **params)
        assert "result" in reply, reply
        return reply["result"]

    async def call(self, name, **arguments):
        return await self.result("tools/call", name=name, arguments=arguments)

    async def task(self, task_id, until):
        """The task, once its JSON holds the text `until`."""

        async def reached():
            task = await self.result("tasks/get", taskId=task_id)
            return task if until in json.dumps(task) else None

        return await eventually(reached)

    def older_headers(self, session=None):
        known = {"Mcp-Session-Id": session, "MCP-Protocol-Version": "2025-06-18"} if session else {}
        return {"Accept": "application/json, text/event-stream", **self.token, **known}

    async def older(self, session, method, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return await self.http.post(self.url, json=body, headers=self.older_headers(session))


def gateway_config(folder, store, edition):
    upstream = {"command": sys.executable, "args": [str(HERE / "upstream.py"), str(edition)]}
    settings = {
        "name": "front",
        "store": store,
        "pins": True,
        "audit": {"path": "audit.jsonl", "arguments": True},
        "auth": {"tokens": {"ann": "ann-token"}},
    }
    (path := folder / "gateway.json").write_text(json.dumps({"mcpServers": {"files": upstream}, "gateway": settings}))
    return path


async def use_gateway(config):
    """Call one tool, and return the descriptions of those that are offered."""
    async with serving(Gateway.from_config(config, startup_wait=60)) as url, Client(url, auth="ann-token") as client:
        tools = (await client.list_tools()).tools
        await client.call_tool("files__same", {"path": "thé.txt"})
    return {tool.name: tool.description for tool in tools}


def tokens_for(user, token_type="Bearer"):
    tokens = {"access_token": f"{user}-access", "refresh_token": f"{user}-refresh"}
    return {**tokens, "token_type": token_type, "expires_in": CENTURY}


class _Holders:
    """A verifier of the tokens that it is told of."""

    def __init__(self):
        self.tokens = {}

    def admit(self, user, **claims):
        token = f"{user}-access"
        self.tokens[token] = AccessToken(token=token, client_id="app", scopes=["read"], subject=user, claims=claims)

    async def verify_token(self, token):
        return self.tokens.get(token)


@contextlib.asynccontextmanager
async def login_parties():
    """Yields an issuer, the tokens that pass, a server that takes bearer tokens and one that demands DPoP."""
    holders = _Holders()
    async with contextlib.AsyncExitStack() as stack:

        async def take_issuers_port():
            with contextlib.suppress(OSError):
                return await stack.enter_async_context(running_issuer(port=ISSUER_PORT))

        # Whoever has the issuer's port has the others, so tests that run at once take turns.
        issuer = await eventually(take_issuers_port, 120)
        async with (
            protected(issuer.url, port=BEARER_PORT, make_verifier=lambda url: holders) as bearer,
            protected(issuer.url, port=DPOP_PORT, make_verifier=lambda url: holders, require_dpop=True) as dpop,
        ):
            yield issuer, holders, bearer, dpop
