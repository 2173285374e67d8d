"""The HTTP headers that mirror a request's body: derived and checked by the same rules."""

import base64
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from briskmcp.protocol import meta
from briskmcp.protocol.errors import HEADER_MISMATCH, MCPError, clip
from briskmcp.protocol.handler import JSON, Request
from briskmcp.protocol.methods import name_of
from briskmcp.protocol.subschemas import SchemaPath, walk

ANNOTATION = "x-mcp-header"
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_WHOLE_NUMBER = re.compile(r"(-?[0-9]{1,20})(\.0+)?")
_SAFE_INTEGER = 2**53 - 1


class HeaderParameter(NamedTuple):
    """A tool argument that travels in an `Mcp-Param-*` header too."""

    header: str
    path: tuple[str, ...]

    def value(self, arguments: Any) -> Any:
        value = arguments
        for key in self.path:
            value = value.get(key) if isinstance(value, dict) else None
        return value


def header_parameters(input_schema: JSON) -> tuple[HeaderParameter, ...]:
    """The annotated arguments of a tool. Raises ValueError for an annotation that the specification forbids."""
    found: dict[str, HeaderParameter] = {}
    for schema_path, schema in walk(input_schema, into_unknown=True):
        if ANNOTATION not in schema:
            continue
        name, kind, path = schema[ANNOTATION], schema.get("type"), _argument_path(schema_path)
        if not isinstance(name, str) or not _TOKEN.fullmatch(name):
            raise ValueError(f"{ANNOTATION} {clip(name)} is not a valid header name")
        if not path:
            raise ValueError(f"{ANNOTATION} {name!r} must be on a property reached through `properties` alone")
        kinds = [k for k in kind if k != "null"] if isinstance(kind, list) else [kind]
        if not kinds or any(k not in ("string", "integer", "boolean") for k in kinds):
            raise ValueError(f"{ANNOTATION} {name!r} must be on a string, integer or boolean property")
        if name.lower() in found:
            raise ValueError(f"{ANNOTATION} {name!r} is used twice")
        found[name.lower()] = HeaderParameter(f"Mcp-Param-{name}", path)
    return tuple(found.values())


def _argument_path(path: SchemaPath) -> tuple[str, ...]:
    """The names that lead to an argument. Empty unless its schema is reached through `properties` alone."""
    keywords, names = path[::2], path[1::2]
    return tuple(map(str, names)) if all(keyword == "properties" for keyword in keywords) else ()


def _is_wrapped(text: str) -> bool:
    return text.startswith("=?base64?") and text.endswith("?=")


def encode_value(text: str) -> str:
    """The text itself, or its Base64 form if a header cannot carry it unchanged."""
    if text.isascii() and text.isprintable() and text == text.strip() and not _is_wrapped(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def decode_value(value: str) -> str:
    """Raises ValueError for characters that a header may not hold, and for broken Base64."""
    if _is_wrapped(value):
        return base64.b64decode(value[9:-2], validate=True).decode()
    if not (value.isascii() and value.replace("\t", " ").isprintable()):
        raise ValueError("only visible ASCII is allowed; use the =?base64?...?= form")
    return value


def _as_text(value: Any) -> str | None:
    if isinstance(value, msgspec.Raw):  # a number that keeps its spelling in the body, such as 1e3
        value = msgspec.json.decode(value)
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):
        if abs(value) > _SAFE_INTEGER:
            raise ValueError(f"{value} is outside the range of integers that a header may mirror")
        return str(int(value)) if value == int(value) else str(value)
    return None


def derive(method: str, params: JSON, parameters: Sequence[HeaderParameter] = ()) -> dict[str, str]:
    """Every mirrored header of a request."""
    headers = {"MCP-Protocol-Version": meta.PROTOCOL_VERSION, "Mcp-Method": method}
    name = name_of(method, params)
    if name is not None:
        headers["Mcp-Name"] = encode_value(name)
    for parameter in parameters:
        text = _as_text(parameter.value(params.get("arguments")))
        if text is not None:
            headers[parameter.header] = encode_value(text)
    return headers


def check_standard(headers: Mapping[str, str], request: Request) -> None:
    """Refuse a request whose standard headers (names in lower case) disagree with its body."""
    version = request.meta.get(meta.VERSION)
    if version is None:
        return  # the body is malformed, which has an error of its own
    if headers.get("mcp-protocol-version") != version and type(version) is str:
        raise _mismatch("MCP-Protocol-Version", headers.get("mcp-protocol-version"), version)
    if headers.get("mcp-method") != request.method:
        raise _mismatch("Mcp-Method", headers.get("mcp-method"), request.method)
    if (name := name_of(request.method, request.params)) is not None:
        _check("Mcp-Name", headers.get("mcp-name"), name)


def check_parameters(headers: Mapping[str, str], request: Request, parameters: Sequence[HeaderParameter]) -> None:
    """Refuse a call whose `Mcp-Param-*` headers (names in lower case) disagree with its arguments."""
    for parameter in parameters:
        value = request.params.get("arguments")
        for key in parameter.path:
            if type(value) is str:  # the server would decode it, and run with a value that no header showed
                raise MCPError(HEADER_MISMATCH, f"Header mismatch: send what holds {key!r} as an object, not as text")
            value = value.get(key) if isinstance(value, dict) else None
        _check(parameter.header, headers.get(parameter.header.lower()), value)


def _check(header: str, sent: str | None, value: Any) -> None:
    if sent == value and sent is not None and sent.isascii() and sent.isidentifier():
        return  # a plain word has no other reading
    try:
        text = None if sent is None else decode_value(sent)
        expected = _as_text(value)
    except ValueError as error:
        raise MCPError(HEADER_MISMATCH, f"Header mismatch: {header} is malformed: {error}") from None
    if text != expected:
        number = _WHOLE_NUMBER.fullmatch(text or "") if type(value) in (int, float) else None
        if number is None or int(number[1]) != value:
            raise _mismatch(header, text, expected)


def _mismatch(header: str, sent: str | None, expected: str | None) -> MCPError:
    got = "is missing" if sent is None else f"is {clip(sent)}"
    body = "has no such value" if expected is None else f"says {clip(expected)}"
    return MCPError(HEADER_MISMATCH, f"Header mismatch: {header} {got}, and the body {body}")
