"""JSON to and from bytes, within the limits."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import msgspec

from briskmcp.protocol.budget import SMALL, UNCOUNTED, Claim
from briskmcp.protocol.errors import INVALID_REQUEST, PARSE_ERROR, TOO_LARGE, MCPError
from briskmcp.protocol.limits import Limits
from briskmcp.protocol.weight import depth_of, weigh


def _foreign_to_json(value: Any) -> Any:
    """What msgspec does not know: a subclass of str or of a number, a path, a pydantic model."""
    for kind, exact in ((str, str.__str__), (float, float.__float__), (int, int.__int__)):
        if isinstance(value, kind):
            return exact(value)  # type: ignore[arg-type]
    from pydantic_core import PydanticSerializationError, SchemaSerializer

    dump = SchemaSerializer({"type": "any"}).to_python
    try:
        data = dump(value, mode="json", by_alias=True)
    except PydanticSerializationError:
        raise TypeError(f"a {type(value).__name__} cannot be written as JSON") from None
    require_finite(dump(value), type(value).__name__)  # in JSON mode, pydantic has already turned it into null
    return data


encode = msgspec.json.Encoder(enc_hook=_foreign_to_json).encode
decode = msgspec.json.Decoder().decode
to_builtins = functools.partial(msgspec.to_builtins, str_keys=True, enc_hook=_foreign_to_json)

_ALWAYS_FINITE = frozenset([str, int, bool, type(None)])
_FEW = 16
_KEPT_MESSAGE = 2**20
_ARRAYS = (list, tuple, set, frozenset)


def parse(data: bytes, limits: Limits, claim: Claim = UNCOUNTED) -> Any:
    """Decode a peer's JSON, which `claim` counts. Of a repeated key only the last value exists from here on."""
    weight, structure = weigh(data, limits.max_depth)
    keeps = claim is not UNCOUNTED and len(data) <= _KEPT_MESSAGE
    if keeps:
        weight += len(data)
    if weight > SMALL and weight > (most := min(limits.memory * 3 // 4, claim.most)):
        message = f"Decoded, the message would take {weight} bytes, and one may take {most} (Limits.max_buffered_bytes)"
        raise MCPError(TOO_LARGE, message)
    if claim is not UNCOUNTED:
        claim.add_message(weight)
        claim.message = data if keeps else b""
    try:
        value = decode(data)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise MCPError(PARSE_ERROR, f"The message is not valid UTF-8 JSON: {error}") from None
    except RecursionError:
        raise _too_deep(limits.max_depth) from None
    if structure and depth_of(structure) > limits.max_depth:
        raise _too_deep(limits.max_depth)
    return value


def weight_of(value: Any) -> int:
    """About how many bytes JSON data takes in memory."""
    return weigh(encode(value))[0]


def _too_deep(max_depth: int) -> MCPError:
    return MCPError(INVALID_REQUEST, f"The message is nested more than {max_depth} levels deep (Limits.max_depth)")


def base64_text(data: bytes | bytearray) -> str:
    import pybase64  # some twenty times as quick as the standard library

    return pybase64.b64encode_as_string(data)


def require_finite(value: Any, name: str) -> None:
    """Raise ValueError naming the place of a NaN or infinity, which `encode` would write as null."""
    if (place := _non_finite_place({name: value})) is not None:
        raise ValueError(f"{place} is NaN or infinite, which JSON cannot carry")


def _members(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, _ARRAYS):
        return () if len(value) > _FEW and _sums_finitely(value) else enumerate(value)
    names = getattr(value, "__struct_fields__", None) or getattr(value, "__dataclass_fields__", ())
    return ((name, getattr(value, name, None)) for name in names)


def _sums_finitely(items: Iterable[Any]) -> bool:
    """Clears a long list of numbers at once."""
    try:
        return math.isfinite(sum(items))
    except (TypeError, ArithmeticError):
        return False


def _non_finite_place(container: Any) -> str | None:
    # A walk never reads the text, which is most of a large message.
    for key, value in container.items() if type(container) is dict else _members(container):
        if type(value) in _ALWAYS_FINITE:
            continue
        if isinstance(value, float):
            if not math.isfinite(value):
                return str(key)
        elif (place := _non_finite_place(value)) is not None:
            return f"{key}.{place}"
    return None
