"""The small seam between the protocol and an HTTP library. Authorization and tracing wrap it."""

import io
import ipaddress
from collections.abc import Mapping
from typing import Protocol, runtime_checkable
from urllib.parse import urljoin, urlsplit

from briskmcp.protocol.budget import SMALL, UNCOUNTED, Claim
from briskmcp.protocol.errors import TransportError, printable, too_large
from briskmcp.protocol.handler import NO_PAUSE, TimeoutPause
from briskmcp.protocol.meta import PACKAGE_VERSION

_MAX_REDIRECTS = 5
USER_AGENT = {"User-Agent": f"briskmcp/{PACKAGE_VERSION}"}


class HttpResponse(Protocol):
    status: int
    headers: Mapping[str, str]  # case-insensitive

    async def read_chunk(self) -> bytes:
        """The next part of the body, or b"" at its end. Raises TransportError when the connection breaks."""

    async def close(self) -> None:
        """Always call it. Before the body's end it closes the connection, which cancels the request."""


class HttpClient(Protocol):
    @property
    def identity(self) -> str | None:
        """Changes whenever the credentials do; None when that cannot be known."""

    async def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        pause: TimeoutPause = NO_PAUSE,
    ) -> HttpResponse:
        """One request, with no redirect followed. A login enters `pause` while it gets a token.

        Raises:
            TransportError: No reply came.
        """

    async def close(self) -> None: ...


@runtime_checkable
class Auth(Protocol):
    """What `Client(url, auth=...)` takes, besides a bearer token."""

    def wrap(self, http: HttpClient, url: str) -> HttpClient:
        """An HttpClient that adds credentials for the server at `url` and answers its challenges."""


def shown(url: str) -> str:
    """An address for messages, without the parts that may hold secrets."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def origin_of(url: str) -> tuple[str, str | None, int | None]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or {"http": 80, "https": 443}.get(parts.scheme)


def is_loopback_host(host: str) -> bool:
    """By its spelling: a name that merely resolves to loopback may resolve elsewhere next time."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def is_loopback(url: str) -> bool:
    return is_loopback_host(urlsplit(url).hostname or "")


def may_get_credentials(url: str, server_url: str) -> bool:
    """Whether credentials for `server_url` may go to `url`: it has the same origin, or is that origin's HTTPS."""
    if url == server_url:
        return True
    here, there = origin_of(server_url), origin_of(url)
    return here == there or (here, there) == (("http", here[1], 80), ("https", here[1], 443))


async def send_following(
    http: HttpClient,
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes | None = None,
    pause: TimeoutPause = NO_PAUSE,
) -> HttpResponse:
    """Send, following only the redirects to where the credentials may go."""
    for _ in range(_MAX_REDIRECTS + 1):
        response = await http.send(method, url, headers, body, pause)
        if response.status not in (301, 302, 307, 308) or "location" not in response.headers:
            return response
        await response.close()
        try:
            target = urljoin(url, response.headers["location"])
            allowed, schemes = may_get_credentials(target, url), (origin_of(url)[0], origin_of(target)[0])
        except ValueError:
            raise TransportError("refused a malformed redirect", address=shown(url), status=response.status) from None
        if not allowed:
            kind = "from HTTPS to HTTP" if schemes == ("https", "http") else "to another origin"
            message = f"refused a redirect {kind}; if you trust it, connect to {printable(shown(target))}"
            raise TransportError(message, address=shown(url), status=response.status)
        url = target
    raise TransportError(f"more than {_MAX_REDIRECTS} redirects", address=shown(url), status=response.status)


async def read_body(response: HttpResponse, max_size: int, claim: Claim = UNCOUNTED) -> bytes:
    """`claim` is the caller's on whose behalf it is read; the body counts for that caller while it arrives."""
    chunk = await response.read_chunk()
    if len(chunk) <= min(SMALL, max_size):  # as small as a result that is never refused, so it needs no counting
        if not (more := chunk and await response.read_chunk()):
            return chunk
        chunk += more
    body = io.BytesIO()  # joining a list of chunks would hold the body twice
    with claim.another() as arriving:
        while chunk:
            arriving.add_result(len(chunk))
            body.write(chunk)
            if body.tell() > max_size:
                raise too_large(max_size)
            chunk = await response.read_chunk()
    return body.getvalue()


def status_error(
    url: str, response: HttpResponse, body: bytes, what: str = "", *, was_refused: bool = False
) -> TransportError:
    """A 4xx is a refusal. A 503 is one only if the body says so, since a proxy may give it to a broken call."""
    return TransportError(
        f"HTTP {response.status}{what and ', '}{what}",
        address=shown(url),
        status=response.status,
        excerpt=printable(" ".join(body[:1000].decode(errors="replace").split())[:400]),
        headers=response.headers,
        may_have_run=not (was_refused or 400 <= response.status < 499),
    )
