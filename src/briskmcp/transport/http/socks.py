"""aiohttp's connections through a SOCKS proxy."""

from typing import Any

from aiohttp.connector import Connection
from aiohttp_socks import ProxyConnectionError, ProxyConnector, ProxyError, ProxyTimeoutError, ProxyType
from yarl import URL

from briskmcp.transport.http.proxies import TunnelError


class SocksConnector(ProxyConnector):
    def __init__(self, proxy: URL, **options: Any) -> None:
        super().__init__(
            proxy_type=ProxyType.SOCKS5 if proxy.scheme.startswith("socks5") else ProxyType.SOCKS4,
            host=proxy.raw_host or "",
            port=proxy.port or 0,
            username=proxy.user,
            password=proxy.password,
            rdns=proxy.scheme in ("socks4a", "socks5h"),  # the proxy resolves names, as with curl
            **options,
        )

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        try:
            return await super().connect(*arguments, **options)
        except (ProxyConnectionError, ProxyError, ProxyTimeoutError, OSError, EOFError) as error:
            # Left as it is, an OSError would look like that of a request that was sent.
            raise TunnelError(error) from None
        except UnicodeEncodeError:
            raise TunnelError("a SOCKS user and password must be ASCII") from None
