"""What a protected server asks of tokens, and tells its clients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from briskmcp.auth.addresses import is_web_address, secure_setting
from briskmcp.auth.challenges import checked_scopes


@dataclass(kw_only=True)
class AuthSettings:
    """What a protected server asks of tokens and tells its clients: `MCPServer(auth=...)`, beside `token_verifier=`.

    With both URLs set, the server publishes its metadata (RFC 9728), from which clients learn where to log in.

    Attributes:
        issuer_url: Where clients log in. HTTPS, or HTTP on loopback.
        resource_server_url: The endpoint as clients write it. Its host counts as an allowed `Host`.
        required_scopes: Every request needs all of them.
        scopes_supported: What clients ask for at their first login, besides `required_scopes`.
        implied_scopes: For a scope, the narrower ones that come with it. Implications chain.
        scope_prefix: Put before each scope that clients are told to ask for, where the issuer leaves it off in tokens.
        validate_token_resource: By default, a token from your own verifier is refused when its `resource` is set to
            another server. True also refuses one with no `resource`, and False checks nothing.
        require_dpop: Accept only tokens that are bound to a key (RFC 9449).
    """

    issuer_url: str | None = None
    resource_server_url: str | None = None
    required_scopes: Sequence[str] | None = None
    scopes_supported: Sequence[str] | None = None
    implied_scopes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    scope_prefix: str = ""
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
