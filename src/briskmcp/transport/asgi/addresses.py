"""Where a request goes and where it comes from, as uvicorn's own cycle would tell an ASGI app.

Both are nearly always the same as before, so short ones are remembered.
"""

import copy
import functools
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

import httptools
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from briskmcp.transport.asgi.call import RequestTarget

_SHORT = 256


def target_of(url: bytes) -> RequestTarget:
    """One with a query is not remembered, since that may hold a secret."""
    return _target_of(url) if len(url) > _SHORT or b"?" in url else _remembered_target_of(url)


def origin_of(proxies: ProxyHeadersMiddleware, peer: str, scheme: str, headers: Mapping[str, str]) -> tuple[str, str]:
    """The caller's address and scheme, which a peer may name if it is a trusted proxy."""
    said = headers.get("x-forwarded-for"), headers.get("x-forwarded-proto")
    follow = _remembered_origin if len(said[0] or "") + len(said[1] or "") < _SHORT else _origin
    return follow(proxies, peer, scheme, *said)


def _target_of(url: bytes) -> RequestTarget:
    parsed = httptools.parse_url(url)
    path = unquote(parsed.path.decode("ascii"))
    return RequestTarget(path.removesuffix("/"), "", path, "", parsed.query or b"")


_remembered_target_of = functools.lru_cache(maxsize=64)(_target_of)


def _origin(
    proxies: ProxyHeadersMiddleware, peer: str, scheme: str, forwarded_for: str | None, forwarded_proto: str | None
) -> tuple[str, str]:
    """uvicorn's middleware decides whom to believe, and never waits."""
    alone = copy.copy(proxies)
    alone.app = _no_app
    said = [(b"x-forwarded-for", forwarded_for), (b"x-forwarded-proto", forwarded_proto)]
    headers = [(name, value.encode("latin-1")) for name, value in said if value is not None]
    scope: Any = {"type": "http", "client": (peer, 0) if peer else None, "scheme": scheme, "headers": headers}
    for _ in alone(scope, _no_app, _no_app).__await__():
        raise RuntimeError("uvicorn's ProxyHeadersMiddleware has begun to wait")
    return scope["client"][0] if scope["client"] else "", scope["scheme"]


_remembered_origin = functools.lru_cache(maxsize=4096)(_origin)


async def _no_app(*arguments: Any) -> Any:
    pass
