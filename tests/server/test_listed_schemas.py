"""What we list is true: arguments are drawn from each listed input schema, and results checked by the listed one."""

import asyncio
import functools
import json
import re

import hypothesis
import jsonschema_rs
import pytest
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema

from briskmcp.protocol.subschemas import resolve, rewrite
from tests.servers import signatures
from tests.servers.signatures import RESULTS, TYPES, mcp
from tests.support.processes import run, served
from tests.support.programs import PEERS, node
from tests.support.wire import text_of

pytestmark = pytest.mark.filterwarnings("ignore:Overriding standard format")
# Where the library has no strategy, or one that goes beyond what Python's types can hold.
LOCAL = st.datetimes().map(lambda at: at.isoformat())
FORMATS = {
    "iso-date-time": LOCAL,
    "date-time": st.builds("{}{}".format, LOCAL, st.sampled_from(["Z", "-08:00"])),
    "duration": st.sampled_from(["P1D", "P2W", "PT0S", "P1Y2M3DT4H5M6S", "PT90M"]),
    "uuid": st.uuids(version=4).map(str) | st.uuids().map(str),
    "uri": st.sampled_from(["https://example.com", "http://a.example:8080/b?c=d#e", "ftp://a.example/", "urn:a:b"]),
}
FORMATS["zoned-time"] = FORMATS["date-time"].map(lambda text: text.partition("T")[2])


@functools.cache
def listed():
    return {tool.name: tool for tool in asyncio.run(mcp.list_tools())}


def in_draft_7(schema, root, depth=2):
    """The library knows neither `prefixItems` nor recursion."""

    def edit(part):
        if "$ref" in part:
            target = resolve(part.pop("$ref"), root)
            part.update(in_draft_7(target, root, depth - 1) if depth else {"not": {}})
        if part.get("format") == "time":  # it checks that one by draft 3, which has no zones
            part["format"] = "zoned-time"
        if "prefixItems" in part:
            part["additionalItems"], part["items"] = part.get("items", {}), part.pop("prefixItems")
        if part.get("type") == "number":  # more digits are refused for a Decimal, with the advice to send a string
            part["multipleOf"] = 0.125
            part.setdefault("minimum", -1e9), part.setdefault("maximum", 1e9)

    return rewrite({key: value for key, value in schema.items() if key != "$defs"}, after=edit)


@functools.cache
def arguments_for(name):
    schema, found = listed()[name].input_schema, []
    allows = jsonschema_rs.validator_for(schema, validate_formats=True).is_valid

    @hypothesis.settings(max_examples=12)  # drawing is slow, and types are many
    @hypothesis.given(from_schema(in_draft_7(schema, schema), custom_formats=FORMATS).filter(allows))
    def draw(arguments):
        found.append(arguments)

    draw()
    return found


def check(name, arguments):
    result = asyncio.run(mcp.call_tool(name, arguments))
    assert not result.is_error, (arguments, text_of(result))
    if name != "any":
        jsonschema_rs.validate(listed()[name].output_schema, result.structured_content, validate_formats=True)


@pytest.mark.parametrize("name", TYPES)
def test_what_an_input_schema_allows_is_accepted_and_its_echo_fits_the_output_schema(name):
    for arguments in arguments_for(name):
        check(name, arguments)


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_fits_its_output_schema(name):
    check(f"give.{name}", {})


def survives_javascript(arguments):
    return not re.search(r"\d{16}", json.dumps(arguments))  # it would round a longer integer


@pytest.fixture(scope="module")
def url():
    with served(signatures.__file__) as server:
        yield server.url


@pytest.mark.parametrize("major", ["1", "2"])
def test_the_typescript_client_lists_every_tool_and_takes_every_result(major, url):
    calls = [(name, arguments) for name in TYPES for arguments in arguments_for(name) if survives_javascript(arguments)]
    calls += [(f"give.{name}", {}) for name in RESULTS]
    done = asyncio.run(run(node(), PEERS / "typescript_calls.mjs", major, url, stdin=json.dumps(calls).encode()))
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert seen["faults"] == {} and seen["made"] == len(calls)
    # Before 2026-07-28 an output schema had to be of an object.
    assert set(listed()) - set(seen["checked"]) == ({"any", "as_text"} if major == "1" else {"any"})
