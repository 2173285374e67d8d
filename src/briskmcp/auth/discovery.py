"""Finding a server's issuer (RFC 9728) and an issuer's endpoints (RFC 8414, OpenID Connect Discovery)."""

from collections.abc import Sequence
from urllib.parse import urlsplit

import msgspec

from briskmcp.auth.addresses import check_referral, covers, origin_text
from briskmcp.auth.documents import Reply, request_json
from briskmcp.auth.errors import AuthorizationError
from briskmcp.protocol.errors import TransportError, clip
from briskmcp.transport.http.client import HttpClient, shown

RESOURCE_METADATA = "/.well-known/oauth-protected-resource"


class ResourceMetadata(msgspec.Struct):
    resource: str
    authorization_servers: list[str] = []
    scopes_supported: list[str] = []
    dpop_bound_access_tokens_required: bool = False


class IssuerMetadata(msgspec.Struct, omit_defaults=True):
    issuer: str
    authorization_endpoint: str = ""
    token_endpoint: str = ""
    registration_endpoint: str = ""
    revocation_endpoint: str = ""
    introspection_endpoint: str = ""
    jwks_uri: str = ""
    scopes_supported: list[str] = []
    code_challenge_methods_supported: list[str] = []
    token_endpoint_auth_methods_supported: list[str] = []
    client_id_metadata_document_supported: bool = False
    authorization_response_iss_parameter_supported: bool = False


class NotPublished(AuthorizationError):
    """Every address answered, and none had the document."""


async def _first_found(http: HttpClient, urls: Sequence[str], member: str, what: str) -> Reply:
    """The first document that has `member`. Sites answer an unknown path with anything, a redirect elsewhere too."""
    tried = {}
    for url in dict.fromkeys(urls):
        try:
            reply = await request_json(http, url)
        except TransportError as error:
            if error.status is None:
                raise
            reply = Reply(url, error.status, {}, None)
        if reply.status == 200 and member in (reply.document or {}):
            return reply
        tried[url] = reply.status
    listed = ", ".join(f"{shown(url)} ({'another document' if s == 200 else f'HTTP {s}'})" for url, s in tried.items())
    # A failing server may well have the document, so nothing is concluded from its silence.
    failing = any(status >= 500 or status == 429 for status in tried.values())
    raise (AuthorizationError if failing else NotPublished)(f"found no {what}; tried {listed}")


async def _published_metadata(http: HttpClient, issuer: str) -> IssuerMetadata:
    origin, path = origin_text(issuer), urlsplit(issuer).path.rstrip("/")
    urls = [
        f"{origin}/.well-known/oauth-authorization-server{path}",
        f"{origin}/.well-known/openid-configuration{path}",
        f"{origin}{path}/.well-known/openid-configuration",
    ]
    reply = await _first_found(http, urls, "issuer", f"metadata of the issuer {issuer}")
    return reply.read(IssuerMetadata, "discovery")


def _named(metadata: IssuerMetadata, *names: str) -> IssuerMetadata:
    if metadata.issuer not in names:
        raise AuthorizationError(
            f"the metadata of the issuer {names[0]!r} names the issuer {clip(metadata.issuer)}; "
            "the two must be identical, down to a trailing slash"
        )
    return metadata


async def issuer_metadata(http: HttpClient, issuer: str) -> IssuerMetadata:
    return _named(await _published_metadata(http, issuer), issuer)


async def resource_metadata(http: HttpClient, server: str, advertised: str | None) -> ResourceMetadata | None:
    root = origin_text(server) + RESOURCE_METADATA
    if advertised:
        await check_referral(advertised, server)
    try:
        urls = [advertised] if advertised else [root + urlsplit(server).path.rstrip("/"), root]
        reply = await _first_found(http, urls, "resource", "protected resource metadata")
    except NotPublished:
        if advertised:
            raise
        return None
    found = reply.read(ResourceMetadata, "discovery")
    if not covers(found.resource, server):
        message = (
            f"its metadata is for another resource, {clip(found.resource)}; connect to that address if it is right"
        )
        raise AuthorizationError(message, address=shown(server))
    return found


async def _own_issuer(http: HttpClient, origin: str) -> IssuerMetadata:
    """Servers from before resource metadata are their own issuer, with fixed paths unless they publish others."""
    try:
        return _named(await _published_metadata(http, origin), origin, origin + "/")
    except NotPublished:
        paths = (f"{origin}/authorize", f"{origin}/token", f"{origin}/register")
        return IssuerMetadata(origin, *paths, code_challenge_methods_supported=["S256"])


async def discover(
    http: HttpClient, server: str, advertised: str | None, required: str | None, preferred: str | None
) -> tuple[ResourceMetadata, IssuerMetadata]:
    """The server's metadata and its issuer's, with every endpoint checked.

    `required` is the issuer that the user named, and `preferred` one that they have logged in at before.
    """
    await check_referral(origin_text(server), server)
    resource = await resource_metadata(http, server, advertised)
    if resource is None and required is None:
        issuer = await _own_issuer(http, origin_text(server))
    else:
        listed = [str(required)] if resource is None else resource.authorization_servers
        name = required or (preferred if preferred in listed else next(iter(listed), None))
        if name is None or name not in listed:
            wanted = f", and these credentials belong to {name!r}" if name else ""
            raise AuthorizationError(f"its issuers are {clip(listed, 300)}{wanted}", address=shown(server))
        await check_referral(name, server, required or preferred)
        issuer = await issuer_metadata(http, name)
    if not issuer.token_endpoint:
        raise AuthorizationError("its metadata has no token_endpoint", address=issuer.issuer)
    endpoints = issuer.authorization_endpoint, issuer.registration_endpoint, issuer.revocation_endpoint
    for endpoint in filter(None, (issuer.token_endpoint, *endpoints)):
        await check_referral(endpoint, issuer.issuer, server)
    return resource or ResourceMetadata(shown(server).rstrip("/")), issuer
