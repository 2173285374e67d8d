"""Which of a provider's users are let in, or may have a scope."""

import inspect
import logging
import re
from collections.abc import Awaitable, Callable, Sequence

from briskmcp.auth.proxy.errors import not_now
from briskmcp.protocol.errors import clip
from briskmcp.protocol.handler import JSON

logger = logging.getLogger("briskmcp.auth")

Test = Callable[[JSON], bool | Awaitable[bool]]
Allow = str | Test | Sequence[str | Test]

_ENTRY = re.compile(r"anyone|(group|role|subject):\S.*|(\*|[^@*:\s]+)@[^@*\s]+")
_CLAIMS = {"group": "groups", "role": "roles", "subject": "sub"}


class People:
    """`claims` have an `email` only if the provider has verified it."""

    def __init__(self, allow: Allow, setting: str, domain_claim: str | None) -> None:
        self._entries = list(allow) if isinstance(allow, Sequence) and not isinstance(allow, str) else [allow]
        self._domain_claim = domain_claim
        wrong = [e for e in self._entries if not (callable(e) or (isinstance(e, str) and _ENTRY.fullmatch(e)))]
        if wrong or not self._entries:
            raise ValueError(
                f'{setting} says who may: "ann@example.com", "*@example.com", "group:NAME", "role:NAME", '
                f'"subject:ID", a function of the claims, or "anyone". It cannot use {clip(wrong or allow)}'
            )

    async def include(self, claims: JSON) -> bool:
        for entry in self._entries:
            if self._names(entry, claims) if isinstance(entry, str) else await _passes(entry, claims):
                return True
        return False

    def _names(self, entry: str, claims: JSON) -> bool:
        kind, _, name = entry.partition(":")
        if kind in _CLAIMS:
            held = claims.get(_CLAIMS[kind])
            return name in held if isinstance(held, list) else name == held
        email, wanted = _folded(str(claims.get("email", ""))), _folded(entry)
        if not wanted.startswith("*@"):
            return entry == "anyone" or email == wanted
        is_managed = self._domain_claim is None or _folded(str(claims.get(self._domain_claim))) == wanted[2:]
        return is_managed and email.partition("@")[2] == wanted[2:]


def _folded(address: str) -> str:
    """Outside ASCII, lower case would make one address of two."""
    return address.lower() if address.isascii() else address


async def _passes(test: Test, claims: JSON) -> bool:
    try:
        answer = test(dict(claims))
        return bool(await answer if inspect.isawaitable(answer) else answer)
    except Exception:  # no verdict, so nobody is let in and nobody is logged out
        logger.exception("A function in the allow= or scopes= of OAuthProxy failed")
        raise not_now("The server could not decide on this user") from None
