"""Proofs that a token's sender holds the key that it is bound to (DPoP, RFC 9449): making them and checking them."""

import secrets
import time
from collections.abc import Callable, Collection
from urllib.parse import urlsplit

from joserfc import jwk

from briskmcp.auth.addresses import is_web_address
from briskmcp.auth.errors import Refused
from briskmcp.auth.signatures import ALGORITHMS, MALFORMED, header_of, sign, verified_claims
from briskmcp.auth.verify.verifiers import s256
from briskmcp.protocol.handler import JSON
from briskmcp.store import Store
from briskmcp.transport.http.client import origin_of, shown

# A nonce is given out for one period and accepted for one more. It dates a proof, so the client's clock need not.
_NONCE_SECONDS = 150
_KEPT_SECONDS = 3 * _NONCE_SECONDS


def new_key() -> JSON:
    return dict(jwk.ECKey.generate_key("P-256").as_dict(private=True))


def make_proof(private: JSON, method: str, url: str, nonce: str | None, token: str | None = None) -> str:
    key = jwk.ECKey.import_key(private)
    claims = {"htm": method, "htu": shown(url), "nonce": nonce, "ath": token and s256(token)}
    header = {"typ": "dpop+jwt", "jwk": key.as_dict(private=False)}
    return sign(header, {name: value for name, value in claims.items() if value}, key)


def _place(url: str) -> object:
    return is_web_address(url) and (origin_of(url), urlsplit(url).path.rstrip("/"))


class ProofChecker:
    """Nonces and used proofs are in the store, so a proof works once among all replicas."""

    def __init__(self, store: Callable[[], Store]) -> None:
        self._store = store
        self._nonces: dict[int, str] = {}

    async def _nonce(self, period: int) -> str:
        if period not in self._nonces:
            key, fresh = f"dpop-nonce:{period}", secrets.token_urlsafe(16).encode()
            await self._store().swap(key, None, fresh, _KEPT_SECONDS)
            nonce = (await self._store().get(key) or fresh).decode()
            self._nonces = {p: n for p, n in self._nonces.items() if p >= period - 1} | {period: nonce}
        return self._nonces[period]

    async def check(self, proof: str, token: str, thumbprint: object, method: str, urls: Collection[str]) -> str | None:
        """None for a good proof, or the nonce to send it again with. Raises Refused."""
        header = header_of(proof, ALGORITHMS)
        try:
            key = jwk.import_key(dict(header["jwk"]))
        except MALFORMED:
            raise Refused("it carries no key") from None
        if header.get("typ") != "dpop+jwt" or key.is_private or key.thumbprint() != thumbprint:
            raise Refused("it is not a proof by the key that the token is bound to")
        claims = verified_claims(proof, header["alg"], [key])
        place = _place(str(claims.get("htu")))
        is_for_here = place and place in map(_place, urls)
        if not is_for_here or claims.get("htm") != method or claims.get("ath") != s256(token):
            raise Refused("it was made for another request")
        if not isinstance(claims.get("jti"), str) or "iat" not in claims:
            raise Refused("it lacks jti or iat")
        period = int(time.time() // _NONCE_SECONDS)
        if claims.get("nonce") not in (current := await self._nonce(period), await self._nonce(period - 1)):
            return current
        used = f"dpop-used:{s256(ascii([thumbprint, claims['jti']]))}"
        if not await self._store().swap(used, None, b"1", _KEPT_SECONDS):
            raise Refused("it was used before")
        return None
