"""Whose token it is. Two users must never pass for one, since a principal owns tasks, handles and sessions."""

from collections.abc import Collection

from briskmcp.auth.errors import Refused
from briskmcp.protocol.errors import clip
from briskmcp.protocol.handler import JSON

_USUAL_CLAIMS = ("sub", "username", "preferred_username", "sid")
# Any other claim may be about a user, such as the `upn` of AD FS.
_ABOUT_TOKEN_OR_CLIENT = frozenset(
    "active aud azp azpacr appid cid cnf exp expires_in iat iss jti nbf scope scp token_type token_use typ ver".split()
)
_USERS_SCOPES = frozenset({"openid", "offline_access"})


class NoSubject(Refused):
    """The token is authentic, and only a setting can tell whose it is."""


def first_name(claims: JSON, *names: str) -> str | None:
    return next((str(claims[name]) for name in names if claims.get(name) not in (None, "")), None)


def subject_of(claims: JSON, scopes: Collection[str], subject_claim: str | None, is_machine: bool) -> str | None:
    """None for a client that acts for itself. Raises NoSubject."""
    if subject_claim is None:
        subject = first_name(claims, *_USUAL_CLAIMS)
        if subject is None and not is_machine and (signs := _signs_of_user(claims, scopes)):
            raise NoSubject(f"it has no sub, and may be a user's, since it has {clip(signs, 200)}")
        return subject
    if type(value := claims.get(subject_claim)) in (str, int) and value != "":
        return str(value)
    if not is_machine:
        raise NoSubject(f"it has no name in the claim {subject_claim!r}")
    return first_name(claims, *_USUAL_CLAIMS)


def _signs_of_user(claims: JSON, scopes: Collection[str]) -> list[str]:
    if first_name(claims, "gty", "grant_type") in ("client-credentials", "client_credentials"):
        return []
    present = {name for name, value in claims.items() if value not in (None, "") and not name.startswith("client_")}
    return sorted((present - _ABOUT_TOKEN_OR_CLIENT) | _USERS_SCOPES.intersection(scopes))
