"""From what an issuer says about a token to its caller, for JWTs and for introspection alike."""

import json
import logging
import math
import time
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

from briskmcp.auth.addresses import secure_setting
from briskmcp.auth.challenges import Scopes, scope_list
from briskmcp.auth.errors import Refused
from briskmcp.protocol.errors import clip
from briskmcp.protocol.handler import JSON, AccessToken
from briskmcp.protocol.weight import weigh

logger = logging.getLogger("briskmcp.auth")


_CACHED_BYTES = 32 * 2**20
# What a remembered token takes besides its text and its claims.
_ENTRY_BYTES = 512
# How far the issuer's clock may run ahead of ours.
_CLOCK_SKEW_SECONDS = 60


class _Verified(NamedTuple):
    caller: AccessToken
    until: float
    size: int


class ClaimsVerifier(ABC):
    """Checks the claims that an issuer makes about a token, and remembers the tokens that passed.

    Attributes:
        issuer: What a token's `iss` must be.
        audiences: A token's `aud` must hold one of them.
    """

    def __init__(self, issuer: str, audience: str | Sequence[str], scope_claims: Sequence[str]) -> None:
        self.issuer = secure_setting(issuer, "issuer")
        self.audiences = [str(name) for name in (audience if isinstance(audience, list | tuple) else [audience])]
        if not audience or not all(self.audiences):
            raise ValueError("audience= is required: without it, a token issued for another server would be accepted")
        self._scope_claims = scope_list(scope_claims)
        self._verified: OrderedDict[str, _Verified] = OrderedDict()
        self._size = 0

    @abstractmethod
    async def _claims_of(self, token: str) -> tuple[JSON, float]:
        """The token's authentic claims, and the time until which they need no second look. Raises Refused."""

    async def verify_token(self, token: str) -> AccessToken | None:
        """Find a token's caller. None if it is not valid here, and the log says why at `INFO`.

        Raises:
            TransportError: The issuer had to be asked, and gave no usable answer.
        """
        known = self._verified.get(token)
        if known is not None and time.time() < known.until:
            return known.caller
        self._forget(token)
        try:
            claims, trusted_until = await self._claims_of(token)
            caller = self._caller(token, claims)
        except Refused as reason:
            logger.info("Refused a token: %s", reason)
            return None
        # The standard library's JSON, since a JWT's claims may hold half a surrogate pair.
        size = _ENTRY_BYTES + len(token) + weigh(json.dumps([claims, caller.scopes]).encode())[0]
        self._forget(token)  # a request with the same token may have come first
        self._verified[token] = _Verified(caller, min(trusted_until, caller.expires_at or math.inf), size)
        self._size += size
        while self._size > _CACHED_BYTES:
            self._forget(next(iter(self._verified)))
        return caller

    def _forget(self, token: str) -> None:
        if (known := self._verified.pop(token, None)) is not None:
            self._size -= known.size

    def _forget_all(self) -> None:
        self._verified.clear()
        self._size = 0

    def _caller(self, token: str, claims: JSON) -> AccessToken:
        if claims.get("iss") != self.issuer:
            raise Refused(f"its issuer is {clip(claims.get('iss'))}, not {self.issuer!r}")
        audience = next((name for name in self.audiences if name in audiences_of(claims)), None)
        if audience is None:
            raise Refused(f"its audience is {clip(claims.get('aud'))}, not one of {self.audiences}")
        if _is_another_kind(claims):
            raise Refused("it is not an access token")
        expires_at, not_before = _time(claims, "exp"), _time(claims, "nbf")
        if expires_at is not None and expires_at <= time.time():
            raise Refused("it has expired")
        if not_before is not None and not_before > time.time() + _CLOCK_SKEW_SECONDS:
            raise Refused("it is not valid yet")
        client_id = _first(claims, "client_id", "azp", "cid", "appid")
        # Where an issuer leaves `sub` out, the users of one client must still not share what they own.
        subject = _first(claims, "sub", "username", "preferred_username", "sid")
        if client_id is None and subject is None:
            raise Refused("it names neither a subject nor a client")
        return AccessToken(
            token=token,
            client_id=client_id or "",
            scopes=scope_list(*(_scopes(claims.get(name)) for name in self._scope_claims)),
            expires_at=expires_at,
            resource=audience,
            subject=subject,
            claims=claims,
        )


def audiences_of(claims: JSON) -> list[object]:
    return claims["aud"] if isinstance(claims.get("aud"), list) else [claims.get("aud")]


def _is_another_kind(claims: JSON) -> bool:
    """Issuers sign, and answer for, their ID tokens and refresh tokens too. The audience can be the same."""
    # The marks of Keycloak, Cognito and Ory Hydra.
    if claims.get("typ") in ("ID", "Refresh", "Offline") or claims.get("token_use") in ("id", "refresh_token"):
        return True
    # OpenID Connect's claims for ID tokens, which some issuers copy into access tokens.
    return bool(claims.keys() & {"nonce", "at_hash", "c_hash"}) and not claims.keys() & {"scope", "scp"}


def _time(claims: JSON, name: str) -> int | None:
    if name not in claims:
        return None
    if type(claims[name]) not in (int, float) or not 0 <= claims[name] < 2**53:
        raise Refused(f"its {name} is not a time")
    return int(claims[name])


def _first(claims: JSON, *names: str) -> str | None:
    return next((str(claims[name]) for name in names if claims.get(name) not in (None, "")), None)


def _scopes(claim: object) -> Scopes:
    if isinstance(claim, list):
        return [scope for scope in claim if isinstance(scope, str) and len(scope.split()) == 1]
    return claim if isinstance(claim, str) else None
