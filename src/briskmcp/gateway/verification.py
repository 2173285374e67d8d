"""From the `auth` settings to the verifier of callers."""

import re
from typing import TYPE_CHECKING

import msgspec

from briskmcp import auth
from briskmcp.gateway.settings import Auth, Token
from briskmcp.host.config.load import ConfigError
from briskmcp.protocol.handler import JSON, AccessToken

if TYPE_CHECKING:
    from briskmcp.auth.verify.settings import AuthSettings
    from briskmcp.auth.verify.verifiers import TokenVerifier


class ReloadableTokens:
    """Static tokens that a reload can replace."""

    def __init__(self, tokens: dict[str, str | Token]) -> None:
        entries = {name: Token(token=entry) if isinstance(entry, str) else entry for name, entry in tokens.items()}
        holders = {entry.token.strip(): {"client_id": name, "scopes": entry.scopes} for name, entry in entries.items()}
        if len(holders) < len(tokens):
            raise ValueError("two holders have the same token")
        self.verifier = auth.StaticTokenVerifier(holders)

    async def verify_token(self, token: str) -> AccessToken | None:
        return await self.verifier.verify_token(token)


def _in_snake_case(section: JSON) -> JSON:
    return {re.sub(r"[A-Z]", r"_\g<0>", key).lower(): value for key, value in section.items()}


def verification(section: Auth | None) -> tuple["TokenVerifier | None", "AuthSettings | None"]:
    """A Service's `token_verifier` and `auth`. Raises ConfigError."""
    if section is None:
        return None, None
    options = msgspec.structs.asdict(section)
    tokens, jwt, introspection = (options.pop(kind) for kind in ("tokens", "jwt", "introspection"))
    try:
        if [tokens, jwt, introspection].count(None) != 2:
            raise ValueError("give exactly one of tokens, jwt and introspection")
        if tokens is not None:
            return ReloadableTokens(tokens), auth.AuthSettings(**options)
        kind = auth.IntrospectionVerifier if jwt is None else auth.JWTVerifier
        verifier = kind(**_in_snake_case(introspection if jwt is None else jwt))
        options["issuer_url"] = section.issuer_url or verifier.issuer
        return verifier, auth.AuthSettings(**options)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"gateway.auth cannot be used: {error}") from None
