"""The token endpoint: getting, refreshing and revoking a login's tokens."""

import re
import time
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from briskmcp.auth.errors import AuthorizationError
from briskmcp.auth.login.logins import Login, Logins
from briskmcp.protocol.errors import clip
from briskmcp.transport.http.client import HttpClient

_REFRESH_AHEAD_SECONDS = 30
# Errors that say nothing about the refresh token.
_TEMPORARY_ERRORS = (
    None,
    "temporarily_unavailable",
    "server_error",
    "slow_down",
    "invalid_dpop_proof",
    "use_dpop_nonce",
)


class TokenReply(msgspec.Struct):
    access_token: str
    token_type: str = "Bearer"
    expires_in: float | None = None
    refresh_token: str | None = None


async def request_token(http: HttpClient, login: Login, grant: Mapping[str, str]) -> Login:
    """`login` with the tokens that `grant` is good for."""
    url, nonce, began = login.issuer.token_endpoint, None, time.time()
    for _ in range(2):
        headers = {}
        if login.dpop_key is not None:
            from briskmcp.auth.dpop import make_proof

            headers["DPoP"] = make_proof(login.dpop_key, "POST", url, nonce)
        reply = await login.client.post(http, login.issuer, url, {**login.target, **grant}, headers)
        nonce = reply.headers.get("dpop-nonce")
        if not (headers and nonce and (reply.document or {}).get("error") == "use_dpop_nonce"):
            break
    tokens = reply.read(TokenReply, "the token request")
    token_type = {"bearer": "Bearer", "dpop": login.dpop_key and "DPoP"}.get(tokens.token_type.lower())
    if not token_type or not re.fullmatch(r"[!-~]+", tokens.access_token):
        raise AuthorizationError(f"it gave an unusable token of type {clip(tokens.token_type, 40)}", address=url)
    life = tokens.expires_in
    return replace(
        login,
        token_type=token_type,
        access_token=tokens.access_token,
        refresh_token=tokens.refresh_token or login.refresh_token,
        obtained_at=time.time(),
        refresh_at=began + life - min(_REFRESH_AHEAD_SECONDS, life / 2) if life else None,
    )


async def refresh(http: HttpClient, logins: Logins, stale: Login) -> Login | None:
    """The successor of `stale`, or None after a logout. A refresh token may work once, so one process goes first."""
    async with logins.locked(stale):
        login = next(iter(await logins.named(stale.name)), None)
        if login is None or not login.refresh_token or (login.obtained_at != stale.obtained_at and not login.is_due):
            return login
        try:
            grant = {"grant_type": "refresh_token", "refresh_token": login.refresh_token}
            login = await request_token(http, login, grant)
        except AuthorizationError as error:
            # After anything but the issuer's own "no", the refresh token may still be good.
            if error.status not in (200, 400, 401, 403) or error.oauth_error in _TEMPORARY_ERRORS:
                raise
            lapsed = error.oauth_error == "invalid_client" and login.registration == "dynamic"
            login = replace(login, refresh_token=None, registration="lapsed" if lapsed else login.registration)
        await logins.update(login)
        return login


async def revoke(http: HttpClient, login: Login) -> None:
    """Ask the issuer to end the login, if it offers that (RFC 7009)."""
    if url := login.issuer.revocation_endpoint:
        kind = "refresh_token" if login.refresh_token else "access_token"
        form = {"token": login.refresh_token or login.access_token, "token_type_hint": kind}
        if (status := (await login.client.post(http, login.issuer, url, form)).status) != 200:
            raise AuthorizationError(f"revocation failed with HTTP {status}", address=url, status=status)
