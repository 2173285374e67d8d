"""Reading a server's apps, for a host that shows them."""

import base64

from briskmcp import types
from briskmcp.extensions.apps.metadata import (
    APP_MIME_TYPE,
    EXTENSION_ID,
    ORIGIN,
    ResourceCsp,
    ResourcePermissions,
    app_uri,
    require_ui_scheme,
    ui_of,
)
from briskmcp.extensions.base import Extension
from briskmcp.extensions.base_client import BaseClient
from briskmcp.protocol.errors import InvalidResultError, clip
from briskmcp.protocol.handler import JSON


class App(types.Model, kw_only=True):
    """An app as a host needs it.

    Attributes:
        uri: Its `ui://` resource.
        html: The whole page.
        csp: The origins that it asks to reach; `content_security_policy()` makes a policy of them.
        permissions: The browser features that it asks for; `allow_attribute()` grants them.
        domain: An origin of its own that it asks to be shown under.
        prefers_border: Whether it would like the host to frame it; None leaves that to the host.
    """

    uri: str
    html: str
    csp: ResourceCsp | None = None
    permissions: ResourcePermissions | None = None
    domain: str | None = None
    prefers_border: bool | None = None

    def content_security_policy(self) -> str:
        """The policy to show it under: what it declared and no more, without entries that are no origins."""
        csp = self.csp or ResourceCsp()

        def sources(declared: list[str] | None, *always: str) -> str:
            return " ".join([*always, *filter(ORIGIN.fullmatch, declared or ())]) or "'none'"

        code = sources(csp.resource_domains, "'self'", "'unsafe-inline'")
        media = sources(csp.resource_domains, "'self'", "data:")
        base = sources(csp.base_uri_domains, "'self'")
        return (
            f"default-src 'none'; script-src {code}; style-src {code}; img-src {media}; media-src {media}; "
            f"font-src {sources(csp.resource_domains)}; connect-src {sources(csp.connect_domains)}; "
            f"frame-src {sources(csp.frame_domains)}; base-uri {base}; "
            "object-src 'none'; form-action 'none'"
        )

    def allow_attribute(self) -> str:
        """The frame's `allow` attribute, for a host that grants all that the app asks for."""
        asked = (self.permissions or ResourcePermissions()).model_dump(exclude_none=True)
        return "; ".join(name.replace("_", "-") for name in asked)


def _app_of(tool: types.Tool) -> str:
    if (uri := app_uri(tool.to_json())) is None:
        raise ValueError(f"The tool {clip(tool.name)} has no app")
    return uri


class AppsClient(Extension):
    """The client's side: declares that this host can show apps, and reads them."""

    identifier = EXTENSION_ID
    settings = {"mimeTypes": [APP_MIME_TYPE]}

    def attach(self, owner: BaseClient) -> None:
        """Called once by the `Client` that it was given to, which it then sends its requests through."""
        self._client = owner

    async def read_app(self, source: str | types.Tool) -> App:
        """Read the app at a `ui://` URI, or that of a tool.

        Raises:
            ValueError: The tool has no app, or the URI has another scheme.
            InvalidResultError: What the server has there is no app.
        """
        uri = _app_of(source) if isinstance(source, types.Tool) else source
        require_ui_scheme(uri)
        contents = (await self._client.read_resource(uri)).contents
        pages = [item for item in contents if (item.mime_type or "").replace(" ", "").lower() == APP_MIME_TYPE]
        if not pages:
            raise InvalidResultError(f"{clip(uri)} is not of type {APP_MIME_TYPE}", address=self._client.address)
        page = pages[0].to_json()
        ui = ui_of(page) or await self._listed_ui(uri)
        try:
            html = page["text"] if "text" in page else base64.b64decode(page["blob"]).decode("utf-8-sig")
            return App.model_validate({**ui, "uri": uri, "html": html})
        except ValueError as error:
            message = f"the app {clip(uri)} is malformed: {clip(str(error))}"
            raise InvalidResultError(message, address=self._client.address) from None

    async def _listed_ui(self, uri: str) -> JSON:
        # A server may put an app's settings on its entry in the list alone.
        listed = (await self._client.list_resources()).resources
        return next((ui_of(resource.to_json()) for resource in listed if resource.uri == uri), {})
