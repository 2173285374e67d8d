"""Where well-known providers want something else than the standards say.

A provider is known by its authorization endpoint, which stays the same in its other clouds and where a server
republishes its metadata. Anybody can imitate that, so nothing here may loosen a check.
"""

from urllib.parse import urlsplit

from briskmcp.auth.issuers import IssuerMetadata

OFFLINE_ACCESS = "offline_access"
# Slack names the token's holder where its type belongs.
BEARER_TYPES = ("bearer", "user", "bot")
# The standard's code, GitHub's and Slack's.
DEAD_REFRESH_TOKEN = ("invalid_grant", "bad_refresh_token", "invalid_refresh_token")
# The standard's code, and Keycloak's for a user who may have no offline tokens.
REFUSED_SCOPE = ("invalid_scope", "not_allowed")


def is_entra(issuer: IssuerMetadata) -> bool:
    endpoint = urlsplit(issuer.authorization_endpoint)
    return endpoint.path.endswith("/oauth2/v2.0/authorize") or endpoint.hostname == "login.microsoftonline.com"


def _is_google(issuer: IssuerMetadata) -> bool:
    return urlsplit(issuer.authorization_endpoint).path in ("/o/oauth2/v2/auth", "/o/oauth2/auth")


def offline_parameters(issuer: IssuerMetadata, scopes: list[str]) -> dict[str, str]:
    """What an authorization request needs, besides its scopes, to end in a refresh token."""
    if _is_google(issuer):
        # It gives one only with a consent, which it otherwise asks of each user once.
        return {"access_type": "offline", "prompt": "consent"}
    # OpenID Connect demands it. Entra does not, and would set aside what an admin has consented to for everybody.
    return {"prompt": "consent"} if OFFLINE_ACCESS in scopes and not is_entra(issuer) else {}
