"""Protected resource metadata (RFC 9728): the document, where it is served, and the challenges that point to it."""

from collections.abc import Iterable
from urllib.parse import quote, urlsplit

from briskmcp.auth.addresses import origin_text
from briskmcp.auth.challenges import format_challenge, scope_list
from briskmcp.auth.discovery import RESOURCE_METADATA
from briskmcp.auth.verify.settings import AuthSettings
from briskmcp.protocol.codec import encode
from briskmcp.transport.asgi.messages import Receive, Scope, Send, respond


class ResourceDescription:
    """An ASGI app for `paths`. All addresses come from the settings, never from headers that a caller chooses."""

    def __init__(self, settings: AuthSettings, endpoint_path: str) -> None:
        self._settings = settings
        self._endpoint_path = endpoint_path
        self._resource = settings.resource_server_url or ""
        self._resource_path = urlsplit(self._resource).path.rstrip("/")
        self.first_scopes = scope_list(settings.required_scopes, settings.scopes_supported)
        self.paths: set[str] = set()
        if settings.issuer_url and self._resource:
            self.paths = {RESOURCE_METADATA, RESOURCE_METADATA + self._resource_path, endpoint_path + RESOURCE_METADATA}

    def _as_requested(self, scopes: Iterable[str]) -> list[str]:
        return [self._settings.scope_prefix + scope for scope in scopes]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] not in ("GET", "HEAD"):
            await respond(send, 405, b"", [(b"allow", b"GET, HEAD")])
            return
        document = {
            "resource": self._resource,
            "authorization_servers": [self._settings.issuer_url],
            "bearer_methods_supported": ["header"],
            "scopes_supported": self._as_requested(self.first_scopes),
            "dpop_bound_access_tokens_required": self._settings.require_dpop,
        }
        await respond(send, 200, encode({name: value for name, value in document.items() if value}))

    def _address(self, root_path: str) -> str | None:
        if not self.paths:
            return None
        public = quote(root_path.rstrip("/") + self._endpoint_path)
        if not (public + "/").startswith(self._resource_path + "/"):
            public = self._resource_path  # a proxy changes the path on the way
        if public == self._endpoint_path:
            return origin_text(self._resource) + RESOURCE_METADATA + self._resource_path
        # The site's /.well-known is somebody else's to serve; what lies below the endpoint is ours.
        return origin_text(self._resource) + public + RESOURCE_METADATA

    def challenge(self, root_path: str, scheme: str, error: str | None, scopes: Iterable[str]) -> str:
        wanted = " ".join(self._as_requested(scopes))
        return format_challenge(
            scheme, {"error": error, "scope": wanted, "resource_metadata": self._address(root_path)}
        )
