"""Who a client is at one issuer, and how it proves that."""

import base64
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import msgspec

from briskmcp.auth.documents import FORM, Reply, request_json
from briskmcp.auth.issuers import IssuerMetadata
from briskmcp.transport.http.client import HttpClient, origin_of

_SECRET_METHODS = ["client_secret_basic", "client_secret_post"]
_ASSERTION_SECONDS = 120
_ASSERTION_TYPE = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"


def refuses_client(status: int | None, oauth_error: object) -> bool:
    """Whether the issuer does not know the client, or does not take its proof."""
    # With 400, the second means a known client that may not use this grant. The official Python SDK 1.x sends 401.
    return oauth_error == "invalid_client" or (status, oauth_error) == (401, "unauthorized_client")


class Proof(NamedTuple):
    """What authenticates one request."""

    form: dict[str, str]
    headers: dict[str, str]


class Credentials(msgspec.Struct, omit_defaults=True):
    """The members have the names of a registration's reply (RFC 7591)."""

    client_id: str
    client_secret: str | None = None
    token_endpoint_auth_method: str | None = None
    client_secret_expires_at: float = 0

    def __repr__(self) -> str:
        return f"Credentials({self.client_id!r})"

    def _methods(self, issuer: IssuerMetadata, url: str) -> list[str]:
        """Those that the client may be registered with, the likeliest first."""
        if not self.client_secret:
            return ["none"]
        if self.token_endpoint_auth_method:
            return [self.token_endpoint_auth_method]
        offered = issuer.token_endpoint_auth_methods_supported
        with_secret = [method for method in _SECRET_METHODS if method in offered]
        return with_secret or ["none" if "none" in offered else "client_secret_basic"]

    def _proof(self, method: str, issuer: IssuerMetadata, url: str) -> Proof:
        if not self.client_secret or method == "none":
            return Proof({"client_id": self.client_id}, {})
        if method == "client_secret_post":
            return Proof({"client_id": self.client_id, "client_secret": self.client_secret}, {})
        pair = f"{quote(self.client_id, safe='')}:{quote(self.client_secret, safe='')}"
        return Proof({}, {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"})

    async def post(
        self,
        http: HttpClient,
        issuer: IssuerMetadata,
        url: str,
        form: Mapping[str, str],
        make_headers: Callable[[], Mapping[str, str]] = dict,
    ) -> Reply:
        """Metadata does not say which method a client has. If the first is refused, the next is tried and kept."""
        for refusals, method in enumerate(self._methods(issuer, url)):
            proof = self._proof(method, issuer, url)
            body = urlencode({**form, **proof.form}).encode()
            reply = await request_json(http, url, body, {**FORM, **proof.headers, **make_headers()})
            if not refuses_client(reply.status, (reply.document or {}).get("error")):
                if refusals and reply.status == 200:
                    self.token_endpoint_auth_method = method
                break
        return reply


class KeyCredentials(Credentials):
    """A client that signs an assertion for each request (`private_key_jwt`, RFC 7523)."""

    key: Any = None
    header: dict[str, str] = {}

    def _methods(self, issuer: IssuerMetadata, url: str) -> list[str]:
        """Okta takes only the endpoint as the audience."""
        # An issuer could give another's endpoint as its own, and so have us fetch it that one's token.
        if origin_of(url) != origin_of(issuer.issuer):
            return ["to_issuer"]
        kept = self.token_endpoint_auth_method
        return [kept] if kept else ["to_issuer", "to_endpoint"]

    def _proof(self, method: str, issuer: IssuerMetadata, url: str) -> Proof:
        from briskmcp.auth.signatures import sign

        # Only ever the endpoint that gets this very request, so that nobody can replay the assertion at another.
        audience = url if method == "to_endpoint" else issuer.issuer
        expiry = int(time.time()) + _ASSERTION_SECONDS
        claims = {"iss": self.client_id, "sub": self.client_id, "aud": audience, "exp": expiry}
        return _asserted(self.client_id, sign(self.header, claims, self.key))


class FederatedCredentials(Credentials):
    """A client whose assertion was signed by its platform."""

    assertion: str = ""

    def _proof(self, method: str, issuer: IssuerMetadata, url: str) -> Proof:
        return _asserted(self.client_id, self.assertion)


def _asserted(client_id: str, assertion: str) -> Proof:
    return Proof({"client_id": client_id, "client_assertion_type": _ASSERTION_TYPE, "client_assertion": assertion}, {})
