"""From a target to a Connection."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from briskmcp.client.era import Edge, EitherEra
from briskmcp.protocol.errors import clip
from briskmcp.protocol.handler import JSON, Connection, Request
from briskmcp.protocol.headers import HeaderParameter
from briskmcp.protocol.limits import Limits
from briskmcp.protocol.meta import PROTOCOL_VERSION
from briskmcp.runtime.rounds import Answerer
from briskmcp.transport.http.client import Auth
from briskmcp.transport.http.wiretap import Trace
from briskmcp.transport.stdio.child import StdioServerParameters

if TYPE_CHECKING:
    from briskmcp.client.streamable_http import HttpTarget


@dataclass(kw_only=True)
class ConnectOptions:
    limits: Limits
    mode: str
    headers: Mapping[str, str] | None
    auth: str | Auth | None
    trace: Trace | None
    raise_exceptions: bool = False
    # What the client declares on its own requests.
    meta: JSON
    header_parameters: Callable[[Request], Sequence[HeaderParameter]]
    # Gets each notification that belongs to no request.
    on_notification: Callable[[str, JSON], None]
    # Answers a question that belongs to no one call; None where the connection serves many people.
    answer_directly: Answerer | None
    # Whether principals use an older server's common session, and have none of their own.
    share_session: bool = False
    # Gets an owner, and a list change of that principal's own session.
    on_own_change: Callable[[str, str], None] = lambda owner, method: None


def normalize(target: Any) -> "HttpTarget | StdioServerParameters | Callable[..., Any]":
    if isinstance(target, list | tuple) and target:
        return StdioServerParameters(command=os.fspath(target[0]), args=[os.fspath(part) for part in target[1:]])
    if isinstance(target, StdioServerParameters) or callable(target):
        return target  # type: ignore[no-any-return]
    from briskmcp.client.streamable_http import HttpTarget

    if isinstance(target, HttpTarget):
        return target
    # A string is never run as a command: it may be an address that somebody else typed.
    if not str(target).lower().startswith(("http://", "https://")):
        raise ValueError(
            f"{clip(target)} is not a target. Give an http(s):// URL, a command as a list or as "
            "StdioServerParameters, or a server object"
        )
    return HttpTarget(str(target))


def connector(target: Any, options: ConnectOptions) -> Callable[[], Connection]:
    """Checks the options now, and returns what makes a Connection. Nothing is opened until its first request."""
    forced = options.mode not in ("auto", PROTOCOL_VERSION)
    if forced:
        from briskmcp.legacy.client.connection import check_mode

        check_mode(options.mode)
    if not (isinstance(target, StdioServerParameters) or callable(target)):
        from briskmcp.client.streamable_http import HttpConnection, http_client_for

        return _in_its_era(lambda: HttpConnection(target.url, http_client_for(target, options), options), options)
    if options.headers or options.auth:
        raise ValueError("headers= and auth= apply to a URL; a local server takes its credentials from its environment")
    if isinstance(target, StdioServerParameters):
        from briskmcp.client.stdio import StdioConnection

        return _in_its_era(lambda: StdioConnection(target, options), options)
    if forced:
        from briskmcp.legacy.client.in_process import connector as older_connector

        return older_connector(target, options)
    from briskmcp.client.in_process import InProcessConnection

    return lambda: InProcessConnection(target, options.limits, options.raise_exceptions)


def _in_its_era(open_edge: Callable[[], Edge], options: ConnectOptions) -> Callable[[], Connection]:
    if options.mode == PROTOCOL_VERSION:
        return open_edge
    was_older = False

    def remember(is_older: bool) -> None:
        nonlocal was_older
        was_older = is_older

    return lambda: EitherEra(open_edge(), forced=options.mode != "auto", older_first=was_older, on_found=remember)
