"""Values typed on the command line, and values read from a server that may have the wrong shape."""

from typing import Any

import click
import msgspec

from briskmcp.client.client import Client
from briskmcp.protocol.errors import METHOD_NOT_FOUND, RemoteError
from briskmcp.protocol.handler import JSON
from briskmcp.protocol.methods import CATALOGUES, METHODS
from briskmcp.protocol.pages import all_pages
from briskmcp.protocol.subschemas import properties_of, types_of

_NOT_JSON = (msgspec.DecodeError, UnicodeError, RecursionError)


def listed(owner: Any, member: str) -> list[Any]:
    """The list under `member`; anything else counts as empty."""
    found = owner.get(member) if isinstance(owner, dict) else None
    return found if isinstance(found, list) else []


def read_value(text: str, schema: JSON, root: JSON | None = None) -> Any:
    """Text stays text where the schema takes a string, so `007` and `true` survive; elsewhere it is read as JSON."""
    try:
        return text if "string" in types_of(schema, root) else msgspec.json.decode(text)
    except _NOT_JSON:
        return text


def read_pairs(pairs: tuple[str, ...], input_schema: JSON | None) -> JSON:
    """`key=value` as `input_schema` has that argument (None: always text), and `key:=json` as JSON."""
    arguments: JSON = {}
    properties = properties_of(input_schema)
    for pair in pairs:
        key, equals, text = pair.partition("=")
        name = key.removesuffix(":")
        if not equals or not name:
            raise click.UsageError(f"Write arguments as key=value or key:=json, not {pair!r}")
        if name in arguments:
            raise click.UsageError(f"{name} is given twice; write a list as key='[1, 2]'")
        if key.endswith(":"):
            try:
                arguments[name] = msgspec.json.decode(text)
            except _NOT_JSON as error:
                raise click.UsageError(f"The value of {name} is not JSON: {error}") from None
        else:
            arguments[name] = text if input_schema is None else read_value(text, properties.get(name, {}), input_schema)
    return arguments


async def tool_arguments(client: Client, tool: str, pairs: tuple[str, ...]) -> JSON:
    tools = (await client.list_tools()).tools if pairs else []
    schema = next((known.input_schema for known in tools if known.name == tool), {})
    return read_pairs(pairs, schema)


async def offered(client: Client, method: str) -> list[Any]:
    """All the items of a list, as JSON; none if the server has no such list."""
    member = CATALOGUES[method].items
    if METHODS[method].capability not in client.server_capabilities.to_json():
        return []
    try:
        return listed(await all_pages(lambda params: client.request(method, params), member), member)
    except RemoteError as error:
        if error.code != METHOD_NOT_FOUND:
            raise
        return []
