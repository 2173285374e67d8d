"""A request on its way to a remote server, under an id of the connection's own."""

from briskmcp.protocol import meta
from briskmcp.protocol.codec import encode, require_finite, to_builtins
from briskmcp.protocol.errors import INVALID_PARAMS, MCPError, too_large
from briskmcp.protocol.handler import JSON, Request
from briskmcp.protocol.jsonrpc import encode_request
from briskmcp.protocol.methods import PROGRESS

_SEARCHED_BYTES = 16 * 1024  # past this, walking the values is quicker than searching their text


def plain(value: JSON) -> JSON:
    """A copy with dataclasses, pydantic models, paths and the like as JSON data. Raises MCPError."""
    try:
        data: JSON = to_builtins(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise not_sent(error) from None
    return data


def not_sent(why: object) -> MCPError:
    return MCPError(INVALID_PARAMS, f"Not sent: {why}")


def encode_outgoing(request: Request, wire_id: int, max_size: int) -> bytes:
    """Raises MCPError, before anything is sent, for what JSON cannot carry."""
    fields = request.meta
    if meta.PROGRESS_TOKEN in fields:
        # Callers that share a connection may have chosen the same token.
        fields = {**fields, meta.PROGRESS_TOKEN: wire_id}
    try:
        data = encode_request(wire_id, request.method, request.params, fields)
        if len(data) > _SEARCHED_BYTES or b"null" in data:  # which is what a NaN has become
            require_finite(request.params, "params")
    except UnicodeEncodeError:
        place = next((f"params.{key}" for key, value in request.params.items() if not _encodes(value)), "_meta")
        raise not_sent(f"{place} holds a lone surrogate, which UTF-8 cannot carry") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise not_sent(error) from None
    if len(data) > max_size:
        raise too_large(max_size)
    return data


def _encodes(value: object) -> bool:
    try:
        encode(value)
    except UnicodeEncodeError:
        return False
    return True


def restore(request: Request, result_or_params: JSON, method: str | None = None) -> JSON:
    """What came back for `request`, with the caller's own progress token and subscription id put back."""
    if method == PROGRESS:
        return {**result_or_params, meta.PROGRESS_TOKEN: request.meta.get(meta.PROGRESS_TOKEN)}
    fields = result_or_params.get("_meta")
    if type(fields) is dict and meta.SUBSCRIPTION_ID in fields:
        return {**result_or_params, "_meta": {**fields, meta.SUBSCRIPTION_ID: request.id}}
    return result_or_params
