"""A server behind an OAuthProxy, a provider in the test's own event loop, and a host that goes step by step."""

import asyncio
import base64
import contextlib
import json
import re
import secrets
import time
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx2
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse
from starlette.routing import Mount

from briskmcp import MCPServer, OAuthProxy, get_access_token
from briskmcp.auth.verify.verifiers import s256
from tests.support.processes import free_port
from tests.support.wire import headers_for, serving, tool_call

BACK = "https://host.example/back"
KEYS = {"BRISKMCP_STATE_KEYS": "k" * 32}


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


class MockProvider:
    """It has agreed to the app for good, as a real one has after the first time. Refresh tokens work once."""

    def __init__(self):
        self.users = {name: {"email": f"{name}@example.com", "email_verified": True} for name in ("ann", "bob")}
        self.id_claims, self.reply, self.metadata, self.documents = {}, {}, {}, {}
        self.issued, self.requests = {}, []
        self.status = 200
        self.pause = 0

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            request = Request(scope, receive)
            said = dict(parse_qsl((await request.body()).decode())) | dict(request.query_params)
            self.requests.append((scope["path"], said))
            answer = await self._answer(scope["path"], said, request) if self.status == 200 else ({}, self.status)
            await (JSONResponse(*answer) if isinstance(answer, tuple) else answer)(scope, receive, send)

    def _issue(self, kind, about):
        self.issued[token := f"provider-{kind}-{secrets.token_hex(8)}"] = about
        return token

    async def _answer(self, path, said, request):
        if path.endswith("openid-configuration"):
            names = {"authorization_endpoint": "/login", "token_endpoint": "/token", "userinfo_endpoint": "/userinfo"}
            return {"issuer": self.url, **{name: self.url + end for name, end in names.items()}, **self.metadata}, 200
        if path == "/login":
            code = self._issue("code", {**said, "user": request.headers["x-user"]})
            return RedirectResponse(f"{said['redirect_uri']}?{urlencode({'code': code, 'state': said['state']})}")
        if path == "/token":
            return await self._tokens(said)
        about = self.issued.get(request.headers.get("authorization", "").removeprefix("Bearer "), {})
        if about.get("user") not in self.users:
            return {}, 401
        return self.documents.get(path, lambda said: {"sub": about["user"], **self.users[about["user"]]})(said), 200

    async def _tokens(self, said):
        about = self.issued.pop(said.get("code") or said["refresh_token"], {})
        if about.get("user") not in self.users or (
            "code" in said and s256(said["code_verifier"]) != about["code_challenge"]
        ):
            return {"error": "invalid_grant"}, 400
        await asyncio.sleep(self.pause)
        claims = {
            "iss": self.url,
            "aud": "app",
            "sub": about["user"],
            "exp": time.time() + 60,
            "nonce": about.get("nonce"),
        }
        payload = base64.urlsafe_b64encode(json.dumps(claims | self.id_claims).encode()).decode().rstrip("=")
        tokens = {"access_token": self._issue("access", about), "refresh_token": self._issue("refresh", about)}
        return {**tokens, "expires_in": 3600, "id_token": f"e30.{payload}.", **self.reply}, 200

    def count(self, grant_type):
        return sum(said.get("grant_type") == grant_type for _, said in self.requests)


def behind(proxy, **options):
    mcp = MCPServer("notes", auth=proxy, **options)
    mcp.add_tool(lambda: [get_access_token().subject, *get_access_token().scopes], "whoami", structured_output=False)
    mcp.add_tool(lambda: "ok", "wipe", scopes=["admin"])
    mcp.add_tool(proxy.provider_token, "provider_token")
    mcp.add_tool(proxy.provider_token, "later", task=True)
    return mcp


class Site:
    """Each request goes to the next replica, under the name of the first."""

    def __init__(self, http, provider, origins):
        self.http, self.provider, self.origins = http, provider, origins
        self.base, self.client_id, self._turn = origins[0], None, 0

    async def send(self, method, path, browser=None, **options):
        self._turn += 1
        url = self.origins[self._turn % len(self.origins)] + path.removeprefix(self.base)
        return await (browser or self.http).request(method, url, **options)

    async def register(self, **metadata):
        given = {"client_name": "Desk", "redirect_uris": [BACK], "token_endpoint_auth_method": "none", **metadata}
        return await self.send("POST", "/oauth/register", json=given)

    def browser(self, user="ann"):
        return httpx2.AsyncClient(headers={"x-user": user}, trust_env=False, timeout=60)

    async def ask(self, browser, **changes):
        given = {"response_type": "code", "client_id": self.client_id, "redirect_uri": BACK, "state": "s & 1"}
        given |= {
            "code_challenge": s256("v" * 43),
            "code_challenge_method": "S256",
            "resource": self.base + "/mcp",
            **changes,
        }
        return await self.send(
            "GET", "/oauth/authorize", browser, params={k: v for k, v in given.items() if v is not None}
        )

    async def choose(self, browser, page, choice="allow", **options):
        sealed = re.search(r'name="request" value="(.+?)"', page.text)[1]
        return await self.send(
            "POST", "/oauth/authorize", browser, data={"request": sealed, "choice": choice}, **options
        )

    async def to_callback(self, browser, **changes):
        chosen = await self.choose(browser, await self.ask(browser, **changes))
        return (await browser.get(chosen.headers["location"])).headers["location"]

    async def authorize(self, user="ann", **changes):
        """What the host finds in the address that the user comes back to."""
        async with self.browser(user) as browser:
            return query_of(
                (await self.send("GET", await self.to_callback(browser, **changes), browser)).headers["location"]
            )

    async def token(self, **form):
        form = {name: value for name, value in {"client_id": self.client_id, **form}.items() if value is not None}
        return await self.send("POST", "/oauth/token", data=form)

    async def redeem(self, code, **changes):
        return await self.token(
            **{
                "grant_type": "authorization_code",
                "code": code,
                "code_verifier": "v" * 43,
                "redirect_uri": BACK,
                **changes,
            }
        )

    async def log_in(self, user="ann", **changes):
        code = (await self.authorize(user, **changes))["code"]
        return (await self.redeem(code, client_id=changes.get("client_id", self.client_id))).json()

    async def refresh(self, tokens, **changes):
        return await self.token(grant_type="refresh_token", refresh_token=tokens["refresh_token"], **changes)

    async def call(self, tokens, name="whoami"):
        """The tool's text, or the status of a refusal."""
        body = tool_call(name)
        headers = {**headers_for(body), "Authorization": f"Bearer {tokens['access_token']}"}
        reply = await self.send("POST", "/mcp", json=body, headers=headers)
        return (
            " ".join(block["text"] for block in reply.json()["result"]["content"])
            if reply.status_code == 200
            else reply.status_code
        )


@contextlib.asynccontextmanager
async def site(store, replicas=2, issuer=None, server=None, mount="", **options):
    async with contextlib.AsyncExitStack() as stack:
        provider = MockProvider()
        provider.url = (await stack.enter_async_context(serving(provider, lifespan="off"))).removesuffix("/mcp")
        ports = [free_port() for _ in range(replicas)]
        origins = [f"http://127.0.0.1:{port}{mount}" for port in ports]
        given = {
            "client_id": "app",
            "client_secret": "secret",
            "base_url": origins[0],
            "allow": ["*@example.com"],
            **options,
        }
        for port in ports:
            proxy = OAuthProxy(issuer=issuer(provider.url) if issuer else provider.url, **given)
            app = behind(proxy, store=store, **server or {}).streamable_http_app()
            await stack.enter_async_context(serving(Starlette(routes=[Mount(mount, app)]) if mount else app, port))
        found = Site(
            await stack.enter_async_context(httpx2.AsyncClient(trust_env=False, timeout=60)), provider, origins
        )
        found.client_id = (await found.register()).json()["client_id"]
        yield found
