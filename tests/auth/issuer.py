"""An issuer whose behaviour a test can set, and a protected server that trusts it."""

import asyncio
import contextlib
import json
import secrets
import time
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

import httpx2
import jwt
import platformdirs
from cryptography.hazmat.primitives.asymmetric import ec
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from briskmcp import AuthSettings, Context, JWTVerifier, MCPServer, get_access_token
from tests.support.processes import free_port
from tests.support.wire import serving


class Issuer:
    """It signs with PyJWT, which the product does not use. `requests` holds (last path segment, parameters)."""

    def __init__(self, path="", port=None):
        self.port = port or free_port()
        self.origin = f"http://127.0.0.1:{self.port}"
        self.url = self.origin + path
        self.metadata_path = path.rstrip("/") + "/.well-known/openid-configuration"
        names = ("authorization", "token", "registration", "revocation", "introspection")
        self.metadata = {
            "issuer": self.url,
            **{f"{name}_endpoint": f"{self.origin}/{name}" for name in names},
            "jwks_uri": f"{self.origin}/keys",
            "code_challenge_methods_supported": ["S256"],
        }
        self.keys, self.requests, self.grants, self.introspected, self.replies = {}, [], {}, {}, {}
        self.user, self.audience, self.withheld, self.down = "ann", None, set(), False
        self.proceed = asyncio.Event()
        self.proceed.set()
        self.add_key()

    def add_key(self):
        self.keys[secrets.token_hex(4)] = ec.generate_private_key(ec.SECP256R1())

    def token(self, aud, header=None, **claims):
        kid, key = list(self.keys.items())[-1]
        usual = {"iss": self.url, "aud": aud, "sub": "ann", "client_id": "app", "exp": int(time.time()) + 600}
        claims = {**usual, "scope": "read", "jti": secrets.token_hex(4), **claims}
        return jwt.encode(
            {k: v for k, v in claims.items() if v is not None}, key, "ES256", {"kid": kid, **(header or {})}
        )

    def seen(self, name, **values):
        return [said for path, said in self.requests if path == name and values.items() <= said.items()]

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            request = Request(scope, receive)
            body, name = (await request.body()).decode(), scope["path"].rpartition("/")[2]
            said = json.loads(body) if body.startswith("{") else dict(parse_qsl(body or request.url.query))
            self.requests.append((name, {**said, "headers": dict(request.headers)}))
            reply = (
                Response(status_code=503) if self.down else self.replies.get(name) or self._answer(scope, name, said)
            )
            await self.proceed.wait()
            await (JSONResponse(reply) if isinstance(reply, dict) else reply)(scope, receive, send)

    def _answer(self, scope, name, said):
        if scope["path"] == self.metadata_path:
            return self.metadata
        if name == "keys":
            public = {kid: jwt.algorithms.ECAlgorithm.to_jwk(k.public_key(), True) for kid, k in self.keys.items()}
            return {"keys": [{"kty": "unknown"}, *({**key, "kid": kid} for kid, key in public.items())]}
        if name == "registration":
            return {"client_id": secrets.token_hex(4)}
        if name == "authorization":
            self.grants[code := secrets.token_hex(8)] = {**said, "sub": self.user}
            return RedirectResponse(f"{said['redirect_uri']}?{urlencode({'code': code, 'state': said['state']})}", 302)
        if name == "token":
            return self._grant(said)
        if name == "introspection":
            return self.introspected.get(said["token"], {"active": False})
        return Response(status_code=200 if name == "revocation" else 404)

    def _grant(self, said):
        by_user = said["grant_type"] in ("authorization_code", "refresh_token")
        # Codes and refresh tokens work once.
        grant = self.grants.pop(said.get("code") or said.get("refresh_token"), None) if by_user else said
        if grant is None:
            return JSONResponse({"error": "invalid_grant"}, 400)
        audience = self.audience or grant.get("audience") or grant.get("resource")
        scope = " ".join(set(grant.get("scope", "").split()) - self.withheld)
        token = self.token(audience, sub=grant.get("sub", "robot"), client_id=grant.get("client_id"), scope=scope)
        self.grants[refresh := secrets.token_hex(8)] = grant
        return {
            "access_token": token,
            "token_type": "bearer",
            "expires_in": "600",
            "refresh_token": (by_user and refresh) or None,
        }


@contextlib.asynccontextmanager
async def running_issuer(path="", port=None):
    issuer = Issuer(path, port)
    async with serving(issuer, issuer.port, lifespan="off"):
        yield issuer


def notes(issuer_url, url, verifier=None, **settings):
    verifier = verifier or JWTVerifier(issuer=issuer_url, audience=url)
    auth = AuthSettings(issuer_url=issuer_url, resource_server_url=url, **{"required_scopes": ["read"], **settings})
    mcp = MCPServer("notes", token_verifier=verifier, auth=auth, store="memory://")

    @mcp.tool()
    async def whoami() -> str:
        return get_access_token().subject or get_access_token().client_id

    @mcp.tool(scopes=["write"])
    async def write(ctx: Context) -> str:
        return " ".join(sorted(ctx.principal.scopes))

    @mcp.resource("notes://mine", ttl=600)
    async def mine() -> str:
        return f"notes of {get_access_token().subject}"

    return mcp


@contextlib.asynccontextmanager
async def protected(issuer_url, path="/mcp", port=None, make_verifier=None, **settings):
    """Yields the server, with its address as `url`."""
    port = port or free_port()
    url = f"http://127.0.0.1:{port}{path}"
    mcp = notes(issuer_url, url, make_verifier and make_verifier(url), **settings)
    mcp.url, mcp.port = url, port
    async with serving(mcp.streamable_http_app(streamable_http_path=path), port):
        yield mcp


async def visit(url):
    """What a browser does at an issuer that asks nothing."""
    async with httpx2.AsyncClient(trust_env=False, follow_redirects=True, timeout=60) as browser:
        await browser.get(url)


async def whoami(client):
    return (await client.call_tool("whoami")).structured_content["result"]


def saved_files():
    return sorted(Path(platformdirs.user_state_path("briskmcp"), "logins").glob("*.json"))


def edit_saved(**changes):
    (path,) = saved_files()
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))
