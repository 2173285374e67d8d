"""The fields of an entry that briskmcp does not act on. Each is harmless, refused, or named in a warning."""

from collections.abc import Iterable

from briskmcp.host.config.fields import EntryFields
from briskmcp.host.config.login import LOGIN_FIELDS
from briskmcp.host.config.syntax import fold, is_note
from briskmcp.protocol.errors import clip

# Labels, hints to a host's own interface, and leave to skip its questions: without them nobody may do more.
_HARMLESS = (
    "alwaysAllow alwaysLoad autoApprove description dev gallery icon id logoUrl metadata name provider providerUrl "
    "required source supports_parallel_tool_calls tags title transportType trust version watchPaths"
).split()
# To go on without one of these would run the server with less protection, elsewhere, or as somebody else.
_REFUSED = {
    "sandboxEnabled sandbox": "briskmcp has no sandbox; remove the field to run the server without one",
    "headersHelper http_headers_helper": "briskmcp runs no command for headers; give headers, with ${VARIABLE}",
    "environment_id experimental_environment": "briskmcp starts servers on this machine only",
    "authProviderType targetServiceAccount auth": "briskmcp has no such login; use oauth, or a token under headers",
    "caFile caCert caBundle": "an entry has no authority of its own; move the path to $NODE_EXTRA_CA_CERTS",
    "certFile keyFile clientCert clientKey": "an entry has no client certificate; use streamable_http_client()",
    "proxy proxyUrl": "an entry has no proxy of its own; set HTTPS_PROXY and NO_PROXY, and remove the field",
}
_AS_BRISKMCP_DOES: dict[str, list[object]] = {
    "environment_id": ["local"],
    "experimental_environment": ["local"],
    "authProviderType": ["dynamic_discovery"],
    "auth": ["oauth", "none", True],
}
REFUSED_FIELDS = [field for fields in _REFUSED for field in fields.split()]
_EMPTY: tuple[object, ...] = (None, "", [], {})


def check_unsupported(entry: EntryFields, supported: Iterable[str]) -> None:
    """Raise a ConfigError, or add to the entry's warnings."""
    for fields, why in _REFUSED.items():
        for field in fields.split():
            value = entry.get(field)
            is_login = field == "auth" and isinstance(value, dict)
            if value and not is_login and value not in _AS_BRISKMCP_DOES.get(field, ()):
                raise entry.fault(field, why)
    known = set(map(fold, [*supported, *_HARMLESS, *REFUSED_FIELDS]))
    ignored = [key for key in entry.keys if fold(key) not in known and entry.get(key) not in _EMPTY]
    ignored += _unused_by_login(entry)
    for tool, settings in entry.tool_settings().items():
        ignored += [f"tools.{tool}.{key}" for key, value in settings.items() if key != "enabled" and value != "approve"]
    if ignored:
        entry.warnings.append(f"briskmcp does not act on {', '.join(map(clip, ignored))}")


def _unused_by_login(entry: EntryFields) -> list[str]:
    field = entry.login_field
    members = entry.get(field) if isinstance(entry.get(field), dict) else {}
    given = [key for key, value in members.items() if value not in _EMPTY and not is_note(key)]
    unused = [f"{field}.{key}" for key in given if fold(key) not in LOGIN_FIELDS]
    is_set_aside = field != "auth" and isinstance(entry.get("auth"), dict) and entry.get("auth")
    return unused + (["auth"] if is_set_aside else [])
