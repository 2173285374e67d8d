"""A refusal, as OAuth names it."""

import re

_OUTSIDE_THE_RFC = re.compile(r'[^ -~]|["\\]')


class OAuthError(Exception):
    """Its description goes to the client or the user, so it never holds a token."""

    def __init__(self, error: str, description: str, status: int = 400) -> None:
        super().__init__(description)
        self.error = error
        self.status = status

    def members(self) -> dict[str, str]:
        return {"error": self.error, "error_description": _OUTSIDE_THE_RFC.sub("'", str(self))}


def not_now(why: str) -> OAuthError:
    return OAuthError("temporarily_unavailable", f"{why}: try again in a moment", 503)
