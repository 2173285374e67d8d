"""A protected server on the official SDK 1.x: python FILE PORT [ISSUER]. With no ISSUER, it is its own."""

import asyncio
import secrets
import sys
import time

import jwt
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.fastmcp import FastMCP
from mcp.shared.auth import OAuthToken
from starlette.responses import Response

port, issuer = int(sys.argv[1]), sys.argv[2] if sys.argv[2:] else None
origin = f"http://127.0.0.1:{port}"
kept = {}


class InMemory:
    """Everybody is ann, and consents at once."""

    async def get_client(self, client_id):
        return kept.get(client_id)

    async def register_client(self, client):
        kept[client.client_id] = client

    async def authorize(self, client, params):
        code, said = secrets.token_hex(8), params.model_dump(exclude={"state"})
        kept[code] = AuthorizationCode(code=code, client_id=client.client_id, expires_at=time.time() + 600, **said)
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return kept.pop(code, None)

    load_refresh_token = load_authorization_code

    async def exchange_authorization_code(self, client, code):
        return await self.exchange_refresh_token(client, None, code.scopes)

    async def exchange_refresh_token(self, client, token, scopes):
        access, refresh = secrets.token_hex(8), secrets.token_hex(8)
        kept[access] = AccessToken(token=access, client_id=client.client_id, scopes=scopes)
        kept[refresh] = RefreshToken(token=refresh, client_id=client.client_id, scopes=scopes)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=600)

    async def load_access_token(self, token):
        return found if isinstance(found := kept.get(token), AccessToken) else None

    async def revoke_token(self, token):
        print("revoked", flush=True)


class ByIssuer:
    async def verify_token(self, token):
        key = await asyncio.to_thread(jwt.PyJWKClient(f"{issuer}/keys").get_signing_key_from_jwt, token)
        claims = jwt.decode(token, key, ["ES256"], audience=f"{origin}/mcp")
        return AccessToken(token=token, client_id=claims["client_id"], scopes=claims["scope"].split())


settings = AuthSettings(
    issuer_url=issuer or origin,
    resource_server_url=f"{origin}/mcp",
    required_scopes=["read"],
    client_registration_options=ClientRegistrationOptions(enabled=True, valid_scopes=["read"]),
    revocation_options=RevocationOptions(enabled=True),
)
checker = {"token_verifier": ByIssuer()} if issuer else {"auth_server_provider": InMemory()}
server = FastMCP("older", port=port, log_level="ERROR", auth=settings, **checker)


@server.tool()
def whoami() -> str:
    return "ann" if get_access_token() else "nobody"


@server.custom_route("/restart", ["POST"])
async def restart(request):
    kept.clear()
    return Response()


server.run("streamable-http")
