"""Sending the user to the issuer, and receiving the address that they are sent back to."""

import asyncio
import socket
import sys
import threading
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import parse_qsl, urlsplit

from aiohttp import web

from briskmcp.auth.errors import AuthorizationError
from briskmcp.auth.issuers import IssuerMetadata
from briskmcp.protocol.errors import clip
from briskmcp.transport.http.client import is_loopback

ANY_PORT = "http://127.0.0.1:0/callback"
_PAGE_HEADERS = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", "Connection": "close"}


async def open_browser(url: str) -> None:
    print(f"Log in at this address, if no browser opens it:\n\n{url}\n", file=sys.stderr, flush=True)
    # Some browsers' commands return only when their window is closed.
    threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()


def _bind(redirect_uri: str, may_move: bool) -> socket.socket:
    parts = urlsplit(redirect_uri)
    host = "127.0.0.1" if parts.hostname == "localhost" else str(parts.hostname)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, 80 if parts.port is None else parts.port), family=family)
    except OSError as error:
        if may_move:
            return socket.create_server((host, 0), family=family)
        raise AuthorizationError(f"cannot listen for the login at {redirect_uri}: {error.strerror}") from None


@asynccontextmanager
async def listening(redirect_uri: str, may_move: bool, state: str, returned: asyncio.Future[str]) -> AsyncIterator[str]:
    """Yields the redirect URI with its real port. `returned` gets the first address that carries `state`."""
    if not (redirect_uri.startswith("http://") and is_loopback(redirect_uri)):
        yield redirect_uri
        return

    async def answer(request: web.BaseRequest) -> web.Response:
        # Any web page can send the browser here, and must not be able to end the login.
        if request.query.get("state") != state or returned.done():
            return web.Response(status=400, text="This is not the login that is waited for.", headers=_PAGE_HEADERS)
        returned.set_result(request.raw_path)
        return web.Response(text="You can close this page and return to the program.", headers=_PAGE_HEADERS)

    # No access log: the address holds the code.
    runner = web.ServerRunner(web.Server(answer, access_log=None), shutdown_timeout=1)
    with _bind(redirect_uri, may_move) as sock:
        await runner.setup()
        try:
            await web.SockSite(runner, sock).start()
            asked, port = urlsplit(redirect_uri).port, sock.getsockname()[1]
            yield redirect_uri.replace(f":{asked}", f":{port}", 1)
        finally:
            await runner.cleanup()


def authorization_code(address: str, state: str, issuer: IssuerMetadata) -> str:
    """The code in an authorization response, once it is known to answer our request and to come from our issuer."""
    pairs = parse_qsl(address.strip().partition("#")[0].partition("?")[2], keep_blank_values=True)
    said = dict(pairs)
    if said.get("state") != state or len(said) != len(pairs):
        raise AuthorizationError("the address that came back is not from this login: use the whole of the newest one")
    expected = "iss" in said or issuer.authorization_response_iss_parameter_supported
    if expected and not issuer.may_answer_as(said.get("iss", "")):
        raise AuthorizationError(f"the login was answered by {clip(said.get('iss'))}, not by {issuer.issuer!r} (iss)")
    if "error" in said or not said.get("code"):
        reason = ", ".join(clip(said[name], 300) for name in ("error", "error_description") if name in said)
        error = AuthorizationError("the login was refused", address=issuer.issuer, excerpt=reason)
        error.oauth_error = said.get("error")
        raise error
    return said["code"]
