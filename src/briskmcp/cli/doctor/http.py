"""A server on HTTP: what it must refuse, its authorization metadata, and the proxies in front of it."""

import asyncio
from contextlib import aclosing

from briskmcp.auth.challenges import read_challenge
from briskmcp.auth.discovery import discover
from briskmcp.auth.login.probe import probe
from briskmcp.cli.doctor.examined_server import ExaminedServer, RawConnection
from briskmcp.cli.doctor.report import Report
from briskmcp.client.streamable_http import http_client_for
from briskmcp.protocol import methods
from briskmcp.protocol.errors import HEADER_MISMATCH, UNSUPPORTED_PROTOCOL_VERSION, MCPError, RequestTimeoutError
from briskmcp.protocol.handler import JSON
from briskmcp.transport.connection import HttpTarget
from briskmcp.transport.http.client import is_loopback
from briskmcp.transport.http.on_aiohttp import AiohttpClient

UNBUFFER = "Send X-Accel-Buffering: no, and turn off the proxy's buffering and compression for text/event-stream."
_FOREIGN = "doctor.invalid"  # only ever a header's value
_ACKNOWLEDGE_SECONDS = 10


async def _accepts(server: ExaminedServer, mode: str, headers: dict[str, str]) -> bool:
    try:
        async with server.connect(mode, headers) as connection:
            await connection.ask("server/discover")
    except MCPError:
        return False
    return True


async def check_strangers(report: Report, server: ExaminedServer, url: str, modes: list[str]) -> None:
    """Each era has its own way in, and a guard may stand before only one."""
    if any([await _accepts(server, mode, {"Origin": f"https://{_FOREIGN}"}) for mode in modes]):
        message = "A request with a foreign Origin is served, so a web page can use the server through its visitor"
        report.error("origin", message, "Answer 403 when Origin is present and not on a list of your own origins.")
    # A public address is no target for DNS rebinding.
    if is_loopback(url) and any([await _accepts(server, mode, {"Host": _FOREIGN}) for mode in modes]):
        message = "A request with a foreign Host is served, which leaves a local server open to DNS rebinding"
        report.warn("host", message, "Answer 421 unless Host is a loopback name or one that you list.")


async def check_headers(report: Report, server: ExaminedServer, url: str) -> None:
    faults = {
        "an Mcp-Method that contradicts the body": {"Mcp-Method": "tools/list"},
        "no Mcp-Method": {"Mcp-Method": ""},
        "an MCP-Protocol-Version that contradicts the body": {"MCP-Protocol-Version": "2999-01-01"},
    }
    assert isinstance(server.transport, HttpTarget)
    http = http_client_for(server.transport, server.options())
    try:
        for what, changes in faults.items():
            reply = await probe(http, url, changes)
            if reply.status != 400:
                message = f"A request with {what} gets HTTP {reply.status}, so a gateway's rules can be got round"
                fix = f"Check the headers against the body; answer 400 and {HEADER_MISMATCH}."
                report.error("headers", message, fix)
        reply = await probe(http, url, {}, "2999-01-01")
    finally:
        await http.close()
    error = (reply.document or {}).get("error")
    if not isinstance(error, dict) or error.get("code") != UNSUPPORTED_PROTOCOL_VERSION:
        message = (
            "A request in an unknown revision is not told which ones are spoken, so a later client cannot step down"
        )
        report.error("headers", message, f"Answer 400 and {UNSUPPORTED_PROTOCOL_VERSION}, with data.supported.")


async def check_authorization(report: Report, url: str) -> None:
    """As a host that has no token yet. Nobody is logged in, and no client is registered."""
    async with aclosing(AiohttpClient()) as http:
        reply = await probe(http, url, {})
        if reply.status in (200, 401):
            report.facts["authorization"] = "required" if reply.status == 401 else "not asked for"
        if reply.status != 401:
            return
        if "www-authenticate" not in reply.headers:
            fix = 'Send WWW-Authenticate: Bearer resource_metadata="..." with it, and let that through any proxy.'
            report.error("auth", "The 401 has no WWW-Authenticate header", fix)
        advertised = read_challenge(reply.status, reply.headers).resource_metadata
        try:
            resource, issuer = await discover(http, url, advertised, None, None)
        except MCPError as error:
            fix = "Serve each document with no token needed, and spell the resource and the issuer alike everywhere."
            report.error("auth", f"A host cannot find out where to log in: {error.message}", fix)
            return
    if not resource.authorization_servers:
        fix = "Publish /.well-known/oauth-protected-resource (RFC 9728). If fixed keys are all it takes, --ignore auth."
        report.error("auth", "The server wants a token but has no protected resource metadata", fix)
        return
    report.facts["authorization"] = f"required, from {issuer.issuer}"
    if issuer.issuer not in resource.authorization_servers:
        message = f"The issuer calls itself {issuer.issuer!r} and the server spells that otherwise, which hosts refuse"
        report.error("auth", message, "List the issuer exactly as its metadata has it, down to a trailing slash.")
    if issuer.authorization_endpoint and "S256" not in issuer.code_challenge_methods_supported:
        fix = "Turn on PKCE at the issuer, and list S256 in its code_challenge_methods_supported."
        report.error("auth", "The issuer does not declare PKCE, so hosts must refuse to log in", fix)
    if not (issuer.registration_endpoint or issuer.client_id_metadata_document_supported):
        fix = "Turn on client ID metadata documents at the issuer, or tell your users which client id to enter."
        report.warn("auth", "The issuer has no way for a new host to become its client", fix)


async def check_buffering(report: Report, connection: RawConnection) -> None:
    """A subscription is acknowledged at once and then stays open, which shows buffering with no tool called."""
    heard = asyncio.Event()

    async def notify(method: str, params: JSON) -> None:
        heard.set()

    wanted = {"notifications": dict.fromkeys(methods.LIST_FILTERS, True)}
    listening = asyncio.create_task(connection.ask(methods.LISTEN, wanted, notify))
    hearing = asyncio.create_task(heard.wait())
    try:
        await asyncio.wait([listening, hearing], timeout=_ACKNOWLEDGE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
    finally:
        listening.cancel()
        hearing.cancel()
        outcome, _ = await asyncio.gather(listening, hearing, return_exceptions=True)
    if not isinstance(outcome, asyncio.CancelledError | RequestTimeoutError):
        report.skipped["buffering"] = "the server keeps no subscription open; --call a tool that reports progress"
    elif not heard.is_set():
        message = "The first event of a stream did not arrive: progress and change events are being held back"
        report.error("buffering", message, UNBUFFER)
