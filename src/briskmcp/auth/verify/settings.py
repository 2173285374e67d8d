"""What a protected server asks of tokens, and tells its clients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from briskmcp.auth.addresses import is_web_address, secure_setting
from briskmcp.auth.challenges import checked_scopes


@dataclass(kw_only=True)
class AuthSettings:
    """With `issuer_url` and `resource_server_url` (the endpoint as clients write it), clients learn where to log in."""

    issuer_url: str | None = None
    resource_server_url: str | None = None
    required_scopes: Sequence[str] | None = None
    # What clients ask for at their first login; the default is `required_scopes`.
    scopes_supported: Sequence[str] | None = None
    # A scope, and the narrower ones that come with it.
    implied_scopes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # Put before each scope that clients are told to ask for, where the issuer leaves it off in tokens.
    scope_prefix: str = ""
    # Whether `AccessToken.resource` must be `resource_server_url`. None: it must if a verifier of yours sets it.
    validate_token_resource: bool | None = None
    require_dpop: bool = False

    def __post_init__(self) -> None:
        if self.issuer_url is not None:
            self.issuer_url = secure_setting(self.issuer_url, "issuer_url")
        if self.resource_server_url is not None:
            self.resource_server_url = str(self.resource_server_url)
            if not is_web_address(self.resource_server_url):
                raise ValueError("resource_server_url must be the endpoint's address, such as https://example.com/mcp")
        elif self.validate_token_resource:
            raise ValueError("validate_token_resource needs resource_server_url")
        self.required_scopes = checked_scopes(self.required_scopes, "required_scopes")
        if self.scopes_supported is not None:
            self.scopes_supported = checked_scopes(self.scopes_supported, "scopes_supported")
        self.implied_scopes = {
            scope: checked_scopes(narrower, "implied_scopes") for scope, narrower in self.implied_scopes.items()
        }
        checked_scopes(self.scope_prefix, "scope_prefix")
