"""What a Host takes for each server, and for all their clients."""

from collections.abc import Sequence
from typing import TypedDict

from briskmcp import types
from briskmcp.client import callbacks
from briskmcp.client.cache import CacheConfig
from briskmcp.client.connect import Target
from briskmcp.extensions.base import Extension
from briskmcp.host.config.load import ServerConfig
from briskmcp.protocol.handler import Middleware
from briskmcp.protocol.limits import Limits
from briskmcp.transport.connection import Trace

Server = Target | ServerConfig


class ClientOptions(TypedDict, total=False):
    """The keywords of `Client` that suit the client of any server, wherever that runs."""

    mode: str
    read_timeout_seconds: float | None
    total_timeout_seconds: float | None
    elicitation_callback: callbacks.ElicitationCallback | None
    elicitation_capabilities: types.ElicitationCapability | None
    sampling_callback: callbacks.SamplingCallback | None
    sampling_capabilities: types.SamplingCapability | None
    list_roots_callback: callbacks.RootsCallback | None
    logging_callback: callbacks.LoggingCallback | None
    log_level: types.LoggingLevel | None
    message_handler: callbacks.MessageHandler | None
    client_info: types.Implementation | None
    input_required_max_rounds: int
    validate_tool_results: bool
    extensions: Sequence[Extension] | None
    middleware: Sequence[Middleware] | None
    cache: CacheConfig | None
    limits: Limits
    trace: Trace | None
    shared: bool
    share_session: bool
    tasks: bool
    raise_exceptions: bool
