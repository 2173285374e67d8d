"""Sealed state: authenticated encryption of what a client carries for us.

Each worker makes its own key, replaces it every hour and leaves it in the store under a random id, so workers need no
agreement and a store that lost its data is put right by the next seal. Keys from settings need no store.
One worker seals and another opens, so expiry goes by the store's clock.
"""

import base64
import hashlib
import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from briskmcp.protocol.codec import decode, encode
from briskmcp.protocol.errors import MCPError, invalid_params

if TYPE_CHECKING:
    from briskmcp.store import Store

_TOKEN = re.compile(r"v1\.([0-9a-f]{16})\.([A-Za-z0-9_-]{38,})")
_ROTATE_SECONDS = 3600
_REWRITE_SECONDS = 5
_KNOWN_KEYS = 1024


@dataclass(frozen=True, kw_only=True)
class RequestStateSecurity:
    """Your own secrets of 32 bytes or more: the first seals, all open. `ttl` replaces `Limits.input_timeout`."""

    keys: Sequence[bytes | str] = field(default=(), repr=False)
    ttl: float | None = None

    def __post_init__(self) -> None:
        if isinstance(self.keys, str | bytes) or any(len(key) < 32 for key in self.keys):
            raise ValueError("keys must be a list of secrets of 32 bytes or more, such as secrets.token_hex(32)")


def _text(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class Seal:
    """Encrypts and authenticates JSON that a client carries for us, such that any replica can open it.

    Attributes:
        has_own_keys: Whether its keys come from settings, and so are not in the store.
    """

    def __init__(self, audience: str, store: Callable[[], "Store"], security: RequestStateSecurity | None) -> None:
        self._audience = audience
        self._store = store
        self._keys: dict[str, AESGCM] = {}
        from_environment = os.environ.get("BRISKMCP_STATE_KEYS", "").replace(",", " ").split()
        for secret in (security and security.keys) or RequestStateSecurity(keys=from_environment).keys:
            derivation = HKDF(SHA256(), 32, None, b"briskmcp state v1")
            key = derivation.derive(secret.encode() if isinstance(secret, str) else secret)
            self._keys[hashlib.sha256(key).hexdigest()[:16]] = AESGCM(key)
        self.has_own_keys = bool(self._keys)
        self._own = "", b""
        self._made_at = self._written_at = self._stored_until = 0.0

    async def seal(self, value: Any, bound_to: str, ttl: float) -> str:
        """`value` as an opaque string that opens only with the same `bound_to`, for `ttl` seconds."""
        now = await self._now()
        key_id, cipher = next(iter(self._keys.items())) if self.has_own_keys else await self._own_key(now, ttl)
        nonce = os.urandom(12)
        sealed = cipher.encrypt(nonce, encode([now + ttl, value]), encode([self._audience, bound_to]))
        return f"v1.{key_id}.{_text(nonce + sealed)}"

    async def _now(self) -> float:
        try:
            return await self._store().now()
        except MCPError:
            if not self.has_own_keys:
                raise
            return time.time()  # the store has never been reached, and these keys work without it

    async def _own_key(self, now: float, ttl: float) -> tuple[str, AESGCM]:
        # A key's life is never extended: of two writes at once, the shorter could land last.
        if now - self._made_at > _ROTATE_SECONDS or now + ttl > self._stored_until:
            self._own, self._made_at = (os.urandom(8).hex(), os.urandom(32)), now
            self._written_at, self._stored_until = 0, now + ttl + _ROTATE_SECONDS
        key_id, key = self._own
        if not self._written_at:
            await self._store().set(f"seal:{key_id}", key, self._stored_until - now)
            if self._own[0] == key_id:
                self._written_at = now
        elif now - self._written_at > _REWRITE_SECONDS:
            self._written_at = now
            with suppress(MCPError):  # this worker can still open what it seals
                await self._store().set(f"seal:{key_id}", key, self._stored_until - now)
        return key_id, self._keys.get(key_id) or self._remember(key_id, key)

    def _remember(self, key_id: str, key: bytes) -> AESGCM:
        if len(self._keys) >= _KNOWN_KEYS:
            del self._keys[next(iter(self._keys))]
        cipher = self._keys[key_id] = AESGCM(key)
        return cipher

    async def open(self, token: Any, bound_to: str, what: str = "requestState") -> Any:
        """The sealed value. Raises MCPError for a token that is altered, foreign or expired."""
        found = _TOKEN.fullmatch(token) if isinstance(token, str) else None
        if found is None:
            raise invalid_params(f"The {what} was not issued by this server: send it back exactly as received")
        cipher = self._keys.get(found[1])
        if cipher is None and not self.has_own_keys and (key := await self._store().get(f"seal:{found[1]}")):
            cipher = self._remember(found[1], key)
        if cipher is None:
            raise invalid_params(
                f"The {what} was sealed with a key that this server does not have: it is too old, or comes from "
                "another server, or the replicas do not share one store= setting. Start the call again"
            )
        try:
            data = base64.urlsafe_b64decode(found[2] + "==")
            if _text(data) != found[2]:
                raise InvalidTag
            expires, value = decode(cipher.decrypt(data[:12], data[12:], encode([self._audience, bound_to])))
        except (InvalidTag, ValueError):
            raise invalid_params(f"The {what} was altered, or belongs to another caller or another request") from None
        if await self._now() > expires:
            raise invalid_params(f"The {what} has expired: start the call again")
        return value
