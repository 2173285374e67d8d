"""A request that runs nothing, to see what a server asks of a caller."""

from collections.abc import Mapping

from briskmcp.auth.documents import Reply, request_json
from briskmcp.protocol import meta
from briskmcp.protocol.codec import encode
from briskmcp.protocol.headers import derive
from briskmcp.transport.http.client import HttpClient
from briskmcp.transport.http.reply import POST_HEADERS

_METHOD = "server/discover"


async def probe(http: HttpClient, url: str, changes: Mapping[str, str], version: str = meta.PROTOCOL_VERSION) -> Reply:
    """`changes` are headers to add or to replace; an empty one is left out."""
    fields = {meta.VERSION: version, meta.CLIENT_CAPABILITIES: {}}
    body = encode({"jsonrpc": "2.0", "id": 1, "method": _METHOD, "params": {"_meta": fields}})
    headers = {**POST_HEADERS, **derive(_METHOD, {}), "MCP-Protocol-Version": version, **changes}
    return await request_json(http, url, body, {name: value for name, value in headers.items() if value})
