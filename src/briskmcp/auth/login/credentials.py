"""Who a client is at one issuer, and how it proves that."""

import base64
import time
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import msgspec

from briskmcp.auth.discovery import IssuerMetadata
from briskmcp.auth.documents import FORM, Reply, request_json
from briskmcp.transport.http.client import HttpClient

_ASSERTION_SECONDS = 120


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

    def proof(self, issuer: IssuerMetadata) -> Proof:
        offered = issuer.token_endpoint_auth_methods_supported
        method = self.token_endpoint_auth_method
        if method is None and offered:
            method = next((m for m in ("client_secret_basic", "client_secret_post", "none") if m in offered), None)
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
        headers: Mapping[str, str] | None = None,
    ) -> Reply:
        proof = self.proof(issuer)
        body = urlencode({**form, **proof.form}).encode()
        return await request_json(http, url, body, {**FORM, **proof.headers, **(headers or {})})


class KeyCredentials(Credentials):
    """A client that signs an assertion for each request (`private_key_jwt`, RFC 7523)."""

    key: Any = None
    header: dict[str, str] = {}

    def proof(self, issuer: IssuerMetadata) -> Proof:
        from briskmcp.auth.signatures import sign

        # Not the endpoint for an audience: another issuer could claim that address, and replay the assertion.
        claims = {"iss": self.client_id, "sub": self.client_id, "aud": issuer.issuer}
        form = {
            "client_id": self.client_id,
            "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
            "client_assertion": sign(self.header, {**claims, "exp": int(time.time()) + _ASSERTION_SECONDS}, self.key),
        }
        return Proof(form, {})
