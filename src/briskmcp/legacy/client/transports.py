"""The older transports that lead to the same server as a modern connection does."""

from briskmcp.legacy.client.connection import OlderConnection
from briskmcp.legacy.client.link import ChannelLink, OwningLink
from briskmcp.protocol.handler import TimeoutPause
from briskmcp.transport.connection import ConnectOptions, RemoteConnection
from briskmcp.transport.http.connection import HttpConnection
from briskmcp.transport.stdio.connection import StdioConnection


def older_connection(modern: RemoteConnection, options: ConnectOptions) -> OlderConnection:
    """It uses the process or the HTTP client of `modern`, which stays its owner's to close."""
    if isinstance(modern, StdioConnection):
        return _over_stdio(modern, options)
    assert isinstance(modern, HttpConnection)
    return _over_http(modern, options)


def _over_stdio(modern: StdioConnection, options: ConnectOptions) -> OlderConnection:
    async def same_process(pause: TimeoutPause) -> ChannelLink:
        return ChannelLink(await modern.running_channel())

    async def new_process(pause: TimeoutPause) -> OwningLink:
        another = StdioConnection(modern.parameters, options)
        try:
            return OwningLink(await another.running_channel(), another.close)
        except BaseException:
            await another.close()
            raise

    return OlderConnection([same_process], options, lambda caller: [new_process])


def _over_http(modern: HttpConnection, options: ConnectOptions) -> OlderConnection:
    from briskmcp.legacy.client.http_sse import SseLink
    from briskmcp.legacy.client.streamable_http import HttpLink

    async def streamable_http(pause: TimeoutPause) -> HttpLink:
        return HttpLink(modern.url, modern.http, options)

    async def http_sse(pause: TimeoutPause) -> SseLink:
        return await SseLink(modern.url, modern.http, options).open(pause)

    return OlderConnection([streamable_http, http_sse], options)
