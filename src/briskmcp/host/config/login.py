"""A config entry's `oauth` settings, and the place that its login belongs to."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from briskmcp.protocol.handler import JSON
from briskmcp.transport.http.client import Auth

# By folded name, as Claude Code, Cursor, VS Code, Codex and Gemini CLI spell them.
_SETTINGS = {
    "account": "account",
    "clientid": "client_id",
    "clientsecret": "client_secret",
    "scope": "scope",
    "scopes": "scope",
    "redirecturi": "redirect_uri",
    "callbackurl": "redirect_uri",
    "issuer": "issuer",
    "audience": "audience",
    "clientmetadataurl": "client_metadata_url",
    "privatekey": "private_key",
    "keyid": "key_id",
    "clientassertionfile": "client_assertion",
}
_FLAGS = {"sendresource": "send_resource", "assumepkce": "assume_pkce", "dpop": "dpop"}
LOGIN_FIELDS = {*_SETTINGS, *_FLAGS, "parameters", "callbackport", "granttype", "enabled"}
_PERSONS_ONLY = ("client_metadata_url", "assume_pkce", "parameters")
_PROGRAMS_ONLY = ("private_key", "key_id", "client_assertion")


@dataclass(frozen=True)
class EntryPlace:
    """Where an entry stands. `names` are those of all the file's entries."""

    file: str
    name: str
    project: str
    names: frozenset[str] = field(compare=False, repr=False)  # a reload must not restart a server for its neighbours


@dataclass(frozen=True)
class LoginSettings:
    """Plain values, so that two readings of a file compare equal."""

    place: EntryPlace
    settings: JSON = field(default_factory=dict, repr=False)
    unattended: bool = False

    @classmethod
    def read(cls, place: EntryPlace, members: dict[str, Any]) -> "LoginSettings":
        """Raises ValueError. `members` has folded names."""
        settings = {_SETTINGS[name]: value for name, value in members.items() if name in _SETTINGS and value}
        if port := members.get("callbackport"):
            settings.setdefault("redirect_uri", f"http://localhost:{port}/callback")
        for name, value in settings.items():
            parts = value if name == "scope" and isinstance(value, list) else [value]
            if not all(isinstance(part, str) for part in parts):
                raise ValueError(f"{name} must be text, in quotes")
        settings |= _flags(members) | _parameters(members)
        if "client_assertion" in settings:
            settings["client_assertion"] = Path(place.file).parent / Path(settings["client_assertion"]).expanduser()
        grant = members.get("granttype", "authorization_code")
        if grant not in ("authorization_code", "client_credentials"):
            raise ValueError("grantType is authorization_code or client_credentials")
        login = cls(place, settings, unattended=grant == "client_credentials")
        _check_fit(settings, login.unattended)
        login.auth()
        return login

    def auth(self) -> Auth:
        if self.unattended:
            from briskmcp.auth.login.unattended import ClientCredentials

            return ClientCredentials(**self.settings)
        from briskmcp.auth.login.entry import Entry
        from briskmcp.auth.login.logins import Owner
        from briskmcp.auth.login.oauth import OAuth

        place = self.place
        entry = Entry(Owner(place.name, place.file, place.project), place.names)
        # A host starts its servers in the background, where no browser may open.
        return OAuth(interactive=False, entry=entry, **self.settings)


def _flags(members: dict[str, Any]) -> JSON:
    flags = {}
    for member, name in _FLAGS.items():
        if (value := members.get(member)) is not None:
            if str(value).lower() not in ("true", "false"):  # a variable's value is text
                raise ValueError(f"{name} must be true or false")
            flags[name] = str(value).lower() == "true"
    return flags


def _parameters(members: dict[str, Any]) -> JSON:
    given = members.get("parameters") or {}
    if not isinstance(given, dict) or not all(isinstance(value, str | None) for value in given.values()):
        raise ValueError("parameters must be an object whose values are text, or null to leave a parameter out")
    return {"parameters": given} if given else {}


def _check_fit(settings: JSON, unattended: bool) -> None:
    if not unattended:
        if misplaced := [name for name in _PROGRAMS_ONLY if name in settings]:
            raise ValueError(f'{misplaced[0]} goes with "grantType": "client_credentials"')
    elif "redirect_uri" in settings or not {"issuer", "client_id"} <= settings.keys():
        raise ValueError("client_credentials takes an issuer, a clientId and a clientSecret, and no redirect")
    elif "account" in settings:
        raise ValueError("account names a person's login, and client_credentials has none")
    elif misplaced := [name for name in _PERSONS_ONLY if name in settings]:
        raise ValueError(f"{misplaced[0]} is for a person's login, and client_credentials has none")
