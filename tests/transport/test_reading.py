"""What a client makes of results that do not fit the specification's schema."""

import copy
import json
import logging

import jsonschema_rs
import pytest
from hypothesis import given, settings, strategies as st
from mcp_types.methods import validate_server_result

from briskmcp import Client, Host, InvalidResultError, types
from tests.servers.odd import GREETINGS

OBJECT = {"type": "object"}
GOOD = {"name": "good", "inputSchema": OBJECT}
PNG = "iVBORw0KGgo+/w=="


def text(words):
    return {"type": "text", "text": words}


def server(results):
    async def handler(request, exchange):
        return {**GREETINGS["modern"], "tools/list": {"tools": []}, **results}[request.method]

    return handler


async def read(method, result, **params):
    """The result as a gateway would send it on, and what was left out."""
    async with Client(server({method: result})) as client:
        got = await client.request(method, params)
        return {k: v for k, v in got.items() if k not in ("ttlMs", "cacheScope")}, client.left_out


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ({"description": None, "title": None, "outputSchema": None, "annotations": None, "icons": None}, {}),
        ({"annotations": [], "_meta": [], "icons": {}}, {"annotations": {}, "_meta": {}, "icons": []}),
        (
            {"annotations": {"readOnlyHint": "true", "destructive_hint": 0, "title": None}},
            {"annotations": {"readOnlyHint": True, "destructiveHint": False}},
        ),
        ({"description": 7, "unknown": None}, {"description": "7", "unknown": None}),
        ({"inputSchema": None}, {}),
        ({"inputSchema": []}, {}),
        ({"inputSchema": {"type": ["object", "null"]}}, {}),
        ({"inputSchema": None, "input_schema": {"title": "T"}}, {"inputSchema": {**OBJECT, "title": "T"}}),
        ({"inputSchema": None, "parameters": {"title": "T"}}, {"inputSchema": {**OBJECT, "title": "T"}}),
        ({"inputSchema": {"properties": [], "required": None}}, {"inputSchema": {**OBJECT, "properties": {}}}),
        ({"inputSchema": {"required": {"0": "a", "2": "a"}}}, {"inputSchema": {**OBJECT, "required": ["a"]}}),
    ],
)
async def test_a_tool_is_taken_as_it_was_meant(sent, meant):
    result, left_out = await read("tools/list", {"tools": [GOOD | sent]})
    assert (json.dumps(result, sort_keys=True), left_out) == (json.dumps({"tools": [GOOD | meant]}, sort_keys=True), ())


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ([], {}),
        ("str", {"type": "string"}),
        (
            {"type": "OBJECT", "properties": [], "additionalProperties": []},
            OBJECT | {"properties": {}, "additionalProperties": {}},
        ),
        ({"type": "list", "items": [], "minItems": "1"}, {"type": "array", "items": {}, "minItems": 1}),
        ({"anyOf": [{"type": "int", "enum": None}, True]}, {"anyOf": [{"type": "integer"}, True]}),
        ({"description": None, "default": None, "const": [], "required": False}, {"default": None, "const": []}),
        ({"default": {"properties": [], "type": "int"}}, {"default": {"properties": [], "type": "int"}}),
    ],
)
async def test_a_schema_is_mended_at_any_depth_and_its_data_is_left_alone(sent, meant):
    def tool(field):
        return GOOD | {"inputSchema": OBJECT | {"properties": {"type": OBJECT | {"properties": {"required": field}}}}}

    assert await read("tools/list", {"tools": [tool(sent)]}) == ({"tools": [tool(meant)]}, ())


async def test_a_property_that_says_it_is_required_is():
    schema = OBJECT | {"properties": {"a": {"required": True}, "b": {}}, "required": ["b"]}
    result, _ = await read("tools/list", {"tools": [GOOD | {"inputSchema": schema}]})
    assert result["tools"][0]["inputSchema"] == OBJECT | {"properties": {"a": {}, "b": {}}, "required": ["b", "a"]}


@pytest.mark.parametrize(
    ("odd", "kept", "said"),
    [
        (None, None, "tools[1] was left out: it is null, not an object"),
        ({"inputSchema": OBJECT}, None, "tools[1] was left out: it has no name"),
        (
            {"name": "x", "inputSchema": {"type": "array"}},
            None,
            "tools['x'] was left out: its inputSchema has the type",
        ),
        ({"name": "x", "inputSchema": "{}"}, None, "its inputSchema is text, not an object"),
        ({"name": "x", "description": ["a"]}, {}, "tools['x'].description was left out: it is an array, not text"),
        ({"name": "x", "outputSchema": {"$ref": "#/$defs/Gone"}}, {}, "has a $ref that leads nowhere, '#/$defs/Gone'"),
        ({"name": "x", "icons": [{}]}, {"icons": []}, "tools['x'].icons[0] was left out: it has no src"),
        ({"name": "x", "annotations": {"readOnlyHint": "maybe"}}, {"annotations": {}}, "readOnlyHint was left out"),
    ],
)
async def test_only_the_part_that_cannot_be_read_is_left_out_and_that_is_said_once(odd, kept, said, caplog):
    tools = [GOOD, odd, GOOD | {"name": "last"}]
    async with Host({"odd": server({"tools/list": {"tools": tools}})}) as host:
        await host.list_tools()
        listed = [tool.to_json() for tool in (await host.list_tools()).tools]
        [words] = host.status()["odd"].left_out
    middle = [] if kept is None else [GOOD | {"name": "odd__x"} | kept]
    assert listed == [GOOD | {"name": "odd__good"}, *middle, GOOD | {"name": "odd__last"}]
    assert said in words
    assert [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING] == [f"odd: {words}"]


async def test_what_a_list_lacked_is_forgotten_once_the_server_has_mended_it():
    tools = [GOOD, None]
    async with Client(server({"tools/list": {"tools": tools}})) as client:
        await client.list_tools()
        assert len(client.left_out) == 1
        tools.pop()
        await client.list_tools()
        assert client.left_out == ()


async def test_a_name_that_stands_twice_is_listed_once():
    result, [said] = await read("tools/list", {"tools": [GOOD, GOOD | {"title": "Second"}]})
    assert result == {"tools": [GOOD | {"title": "Second"}]}
    assert "['good'] stands in the list 2 times" in said


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ({"content": None, "isError": None, "_meta": None}, {"content": []}),
        ({}, {"content": []}),
        ({"content": "Hi"}, {"content": [text("Hi")]}),
        ({"content": text("Hi")}, {"content": [text("Hi")]}),
        (
            {"content": ["a", {"text": "b"}, text(3), text({"c": 1})]},
            {"content": [*map(text, ["a", "b", "3", '{"c":1}'])]},
        ),
        ({"content": [], "is_error": True}, {"content": [], "isError": True}),
        ({"content": [], "isError": "false"}, {"content": [], "isError": False}),
        ({"content": [], "isError": "It broke"}, {"content": [], "isError": True}),
        ({"structuredContent": {"a": 1}}, {"structuredContent": {"a": 1}, "content": [text('{"a":1}')]}),
        ({"content": [{"type": "error", "text": "No"}]}, {"content": [text("No")], "isError": True}),
        ({"toolResult": {"content": [text("a")], "isError": True}}, {"content": [text("a")], "isError": True}),
        ({"toolResult": 5}, {"toolResult": 5, "content": [text('{"toolResult":5}')]}),
        ({"error": "No"}, {"error": "No", "content": [text('{"error":"No"}')], "isError": True}),
        *(
            (
                {"content": [{"type": "image", "data": data}]},
                {"content": [{"type": "image", "data": PNG, "mimeType": "image/png"}]},
            )
            for data in (PNG, f"data:image/png;base64,{PNG}", "iVBORw0K\nGgo-_w")
        ),
        (
            {
                "content": [
                    {"type": "resource", "resource": {"uri": "a:b", "text": "c", "blob": None, "mime_type": "x/y"}}
                ]
            },
            {"content": [{"type": "resource", "resource": {"uri": "a:b", "text": "c", "mimeType": "x/y"}}]},
        ),
    ],
)
async def test_a_tools_result_is_taken_as_it_was_meant(sent, meant):
    assert await read("tools/call", sent, name="x") == (meant, ())


async def test_a_block_that_cannot_be_read_becomes_text_between_its_neighbours():
    video = {"type": "video", "data": "AAAA" * 1000}
    result, left_out = await read(
        "tools/call", {"content": [text("a"), {"type": "json", "json": [1]}, video, text("z")]}
    )
    a, data, note, z = (block["text"] for block in result["content"])
    assert (a, data, z) == ("a", '{"type":"json","json":[1]}', "z")
    assert note == "[A block of 4,026 bytes was left out here: it has the unknown type 'video']"
    assert len(left_out) == 2


@pytest.mark.parametrize(
    ("method", "sent", "meant"),
    [
        ("prompts/list", {"prompts": None, "nextCursor": None}, {"prompts": []}),
        (
            "resources/list",
            {"resources": [{"uri": "a:b", "size": "12"}]},
            {"resources": [{"uri": "a:b", "name": "a:b", "size": 12}]},
        ),
        ("resources/read", {"contents": [{"text": "Hi", "blob": ""}]}, {"contents": [{"uri": "a:b", "text": "Hi"}]}),
        (
            "prompts/get",
            {
                "messages": [
                    {"role": "system", "content": "a"},
                    {"role": "Assistant", "content": [text("b"), text("c")]},
                ]
            },
            {
                "messages": [
                    {"role": role, "content": text(words)}
                    for role, words in [("user", "a"), ("assistant", "b"), ("assistant", "c")]
                ]
            },
        ),
        (
            "completion/complete",
            {"completion": {"values": [1, "b"], "total": None}},
            {"completion": {"values": ["1", "b"]}},
        ),
    ],
)
async def test_other_results_are_taken_as_they_were_meant(method, sent, meant):
    assert await read(method, sent, uri="a:b") == (meant, ())


@pytest.mark.parametrize(
    ("method", "sent", "why"),
    [
        ("resources/read", {"content": [{"uri": "a:b", "text": "Hi"}]}, "it has no contents"),
        ("resources/read", {"contents": [{"txt": "Hi"}]}, r"its contents\[0\] has no text"),
        ("tools/list", {"tools": [1], "resultType": "partial"}, "a list with the resultType 'partial'"),
        ("prompts/list", {"prompts": "none"}, "its prompts is text, not an array"),
        ("tools/list", {"tools": [], "nextCursor": {"page": 2}}, "its nextCursor is not text"),
        ("tools/list", {"tools": [0] * 20_000}, "more than 10000 parts"),
        ("tools/call", {"resultType": "input_required", "inputRequests": {"a": {}}}, r"\['a'\] has no method"),
    ],
)
async def test_a_result_whose_meaning_is_in_doubt_is_an_error_and_not_an_empty_one(method, sent, why):
    with pytest.raises(InvalidResultError, match=why):
        await read(method, sent, uri="a:b")


async def test_a_result_that_breaks_only_a_format_is_taken():
    fields = {"at": {"type": "string", "format": "date-time"}}
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", **OBJECT, "properties": fields}
    result = {"content": [], "structuredContent": {"at": "2027-01-02 10:00"}}
    async with Client(
        server({"tools/list": {"tools": [GOOD | {"outputSchema": schema}]}, "tools/call": result})
    ) as client:
        assert (await client.call_tool("good")).structured_content == {"at": "2027-01-02 10:00"}
        result["structuredContent"] = {"at": 5}
        with pytest.raises(InvalidResultError, match="does not fit"):
            await client.call_tool("good")


COLOUR = {"type": "string", "enum": ["red"]}
LITERALS = [{"type": "string", "const": name} for name in "ab"]
TITLED = [literal | {"title": literal["const"]} for literal in LITERALS]
NESTED = OBJECT | {"properties": {"a": COLOUR}, "default": {}}


@pytest.mark.parametrize(
    ("written", "flat"),
    [
        (
            {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None, "title": "Age"},
            {"type": "integer", "title": "Age"},
        ),
        ({"$ref": "#/$defs/Colour", "default": "red"}, COLOUR | {"default": "red"}),
        ({"format": "uuid"}, {"type": "string"}),
        ({"anyOf": [*LITERALS, {"type": "null"}]}, {"type": "string", "oneOf": TITLED}),
        ({"type": "array", "items": {"oneOf": LITERALS}}, {"type": "array", "items": {"anyOf": TITLED}}),
        ({"type": "array", "items": {"$ref": "#/$defs/Colour"}}, {"type": "array", "items": COLOUR}),
        (
            {"type": "array", "items": {"enum": ["red"]}, "default": "red"},
            {"type": "array", "items": COLOUR, "default": ["red"]},
        ),
        ({"type": "integer", "default": "5"}, {"type": "integer", "default": 5}),
        ({"type": "boolean", "default": "false"}, {"type": "boolean", "default": False}),
        ({"type": "number", "default": ""}, {"type": "number"}),
        ({"type": "string", "oneOf": TITLED}, {"type": "string", "oneOf": TITLED}),
        (NESTED, NESTED),
    ],
)
async def test_a_form_as_pydantic_zod_or_a_person_writes_it_is_asked_with_flat_fields(written, flat):
    form = copy.deepcopy({"properties": {"a": written}, "$defs": {"Colour": COLOUR}})
    asked = []

    async def handler(request, exchange):
        if request.method == "prompts/get" and "inputResponses" not in request.params:
            question = {"method": "elicitation/create", "params": {"message": "?", "requestedSchema": form}}
            return {"resultType": "input_required", "inputRequests": {"q": question}}
        return await server({"prompts/get": {"messages": []}})(request, exchange)

    def answer(context, params):
        asked.append(params.requested_schema["properties"])
        return types.ElicitResult(action="decline")

    async with Client(handler, elicitation_callback=answer) as client:
        await client.get_prompt("p")
    assert asked == [{"a": flat}]


ANNOTATIONS = {"audience": ["user"], "priority": 0.5, "lastModified": "2027-01-02T10:00:00Z"}
DESCRIBED = {
    "title": "T",
    "description": "D",
    "icons": [{"src": "https://a.example/i", "sizes": ["any"], "theme": "dark"}],
}
SCHEMA = OBJECT | {
    "properties": {
        "a": {"type": "array", "items": {"$ref": "#/$defs/B"}, "minItems": 1},
        "c": {"anyOf": [{"type": "string", "pattern": "^c"}, {"enum": [1]}], "description": "C"},
    },
    "required": ["a"],
    "additionalProperties": False,
    "$defs": {"B": {"type": "number", "maximum": 3}},
}
BLOCKS = [
    text("a") | {"annotations": ANNOTATIONS, "_meta": {"a": 1}},
    {"type": "image", "data": PNG, "mimeType": "image/png"},
    {"type": "resource_link", "uri": "a:b", "name": "n", "size": 1},
    {"type": "resource", "resource": {"uri": "a:b", "blob": PNG}},
]
HINTS = {
    "ttlMs": 5,
    "cacheScope": "public",
    "_meta": {"io.modelcontextprotocol/serverInfo": {"name": "n", "version": "1"}},
}
TOOL = {"name": "t", "inputSchema": SCHEMA, "outputSchema": SCHEMA, "annotations": {"readOnlyHint": True}, **DESCRIBED}
FIT = {
    "server/discover": {
        "supportedVersions": ["2026-07-28"],
        "capabilities": {"tools": {"listChanged": True}, "extensions": {"a/b": {}}},
        **HINTS,
    },
    "tools/list": {"tools": [TOOL, GOOD], "nextCursor": "2", **HINTS},
    "prompts/list": {"prompts": [{"name": "p", "arguments": [{"name": "a", "required": True}], **DESCRIBED}], **HINTS},
    "resources/list": {"resources": [{"uri": "a:b", "name": "r", "size": 3, "annotations": ANNOTATIONS}], **HINTS},
    "resources/templates/list": {"resourceTemplates": [{"uriTemplate": "a:{b}", "name": "r"}], **HINTS},
    "resources/read": {
        "contents": [{"uri": "a:b", "text": "t", "mimeType": "a/b"}, {"uri": "a:c", "blob": PNG}],
        **HINTS,
    },
    "tools/call": {"content": BLOCKS, "structuredContent": {"a": None}, "isError": False},
    "prompts/get": {"description": "D", "messages": [{"role": "user", "content": block} for block in BLOCKS]},
    "completion/complete": {"completion": {"values": ["a"], "total": 1, "hasMore": False}},
}
STRANGE = [
    None,
    [],
    {},
    "",
    "7",
    "true",
    "word",
    0,
    -1,
    2.5,
    True,
    False,
    [None],
    [[]],
    ["a"],
    {"0": "a"},
    {"a": []},
    ...,
]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def spoiled(result, changes):
    """With some of its parts replaced, or for `...` removed."""
    result = json.loads(json.dumps(result))
    for number, strange in changes:
        if found := [(holder, key) for holder, key in places(result)]:
            holder, key = found[number % len(found)]
            if strange is ...:
                del holder[key]
            else:
                holder[key] = copy.deepcopy(strange)
    return result


async def as_sent_on(method, result):
    results = {}
    async with Client(server(results)) as client:
        results[method] = result
        return await client.request(method, {"uri": "a:b"}, cache_mode="bypass")


@pytest.mark.parametrize("method", FIT)
async def test_a_result_that_fits_is_not_changed(method):
    assert json.dumps(await as_sent_on(method, FIT[method])) == json.dumps(FIT[method])


@pytest.mark.parametrize("method", FIT)
@settings(max_examples=settings.default.max_examples * 2)
@given(st.lists(st.tuples(st.integers(0, 500), st.sampled_from(STRANGE)), min_size=1, max_size=4))
async def test_whatever_is_sent_is_refused_or_fits_the_official_sdks_schema(method, changes):
    try:
        result = await as_sent_on(method, spoiled(FIT[method], changes))
    except InvalidResultError as error:
        assert "is malformed" in str(error)
        return
    validate_server_result(method, "2026-07-28", {"resultType": "complete", **result})
    assert json.dumps(await as_sent_on(method, result)) == json.dumps(result)
    for tool in result.get("tools", ()):
        jsonschema_rs.meta.validate({**tool["inputSchema"], "$schema": "http://json-schema.org/draft-07/schema#"})
