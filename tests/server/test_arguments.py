import asyncio
import dataclasses
import datetime
import enum
import functools
import math
import typing
from collections.abc import Iterable
from typing import Annotated, Any

import jsonschema_rs
import pytest
from pydantic import BaseModel, Field, Json, WithJsonSchema, model_validator

from briskmcp import Client, Image, MCPServer, ToolError, types
from tests.support.wire import text_of


class Colour(enum.Enum):
    RED = "red"


class Point(typing.TypedDict):
    x: int
    near: typing.NotRequired[list["Point"]]


@dataclasses.dataclass
class Span:
    begins: datetime.date
    days: int = 1


class Stay(typing.NamedTuple):
    begins: datetime.date
    nights: int


class Order(BaseModel):
    colour: Colour
    span: Span | None = None
    at: datetime.datetime | None = None
    price: float | None = None

    @model_validator(mode="before")
    @classmethod
    def untouched(cls, value):
        return value


class Positive(BaseModel):
    n: int = Field(ge=0)


class Loose(BaseModel, extra="allow"):
    pass


class ByZip(BaseModel):
    n: str
    radius: int


class Tree(BaseModel):
    children: list["Tree"] = []


def server_with(function, **options):
    server = MCPServer()
    server.add_tool(function, "tool", **options)
    return server


async def call(function, arguments=None, **options):
    async with Client(server_with(function, **options)) as client:
        return await client.call_tool("tool", arguments)


async def definition(function, **options):
    return (await server_with(function, **options).list_tools())[0]


def taking(hint):
    def function(value):
        return repr(value)

    function.__annotations__ = {"value": hint}
    return function


def returning(hint, value):
    def function():
        return value

    function.__annotations__ = {"return": hint}
    return function


@pytest.mark.parametrize(
    ("hint", "sent", "received"),
    [
        (int, "7", 7),
        (int, 7.0, 7),
        (float, 7, 7.0),
        (bool, "true", True),
        (list[str], '["a"]', ["a"]),
        (list[int], '["1", 2]', [1, 2]),
        (str | None, "null", "null"),
        (int | None, "null", None),
        (int | str, "7", "7"),
        (str, '{"a": 1}', '{"a": 1}'),
        (Any, "[1]", "[1]"),
        (tuple[int, str], [1, "2"], (1, "2")),
        (Colour, "red", Colour.RED),
        (Positive | ByZip, {"n": "-1", "radius": "5"}, ByZip(n="-1", radius=5)),
        (datetime.date, "2027-01-02", datetime.date(2027, 1, 2)),
        (Point, '{"x": "1", "near": [{"x": 2}]}', {"x": 1, "near": [{"x": 2}]}),
        (list[Point] | None, [{"x": 1}], [{"x": 1}]),
        (Span, {"begins": "2027-01-02"}, Span(datetime.date(2027, 1, 2))),
        (
            Order,
            {"colour": "red", "at": "2027-01-02T03:00:00"},
            Order(colour="red", at=datetime.datetime(2027, 1, 2, 3)),
        ),
    ],
)
async def test_a_value_is_taken_as_sent_and_decoded_only_when_it_fails(hint, sent, received):
    assert text_of(await call(taking(hint), {"value": sent})) == repr(received)


@pytest.mark.parametrize(
    ("hint", "sent", "message"),
    [
        (int, True, "value: Input should be a valid integer (got True)"),
        (list[float], "[true]", "value.0: Input should be a valid number"),
        (datetime.date, 0, "valid date"),
        (bool, 1, "value: Input should be a valid boolean"),
        (float, "NaN", "finite"),
        (str, 7, "valid string"),
        (Span, {"begins": "2027-01-02", "dais": 2}, "value.dais: Unknown field, did you mean 'days'?"),
        (Annotated[int, Field(le=5)], 6, "less than or equal to 5"),
    ],
)
async def test_a_wrong_value_is_a_tool_error_that_names_it(hint, sent, message):
    result = await call(taking(hint), {"value": sent})
    assert result.is_error and message in text_of(result)


async def test_a_misspelled_argument_names_the_near_miss():
    result = await call(lambda limit=1: limit, {"limt": 2})
    assert result.is_error and "limt: Unknown field, did you mean 'limit'?" in text_of(result)


async def test_defaults_aliases_and_bound_arguments():
    def search(key, schema: str = Field("s"), from_: int = Field(3, alias="from"), tags: list[str] = []):  # noqa: B006
        tags.append("mine")
        return f"{key} {schema} {from_} {tags}"

    async with Client(server_with(functools.partial(search, key="k"))) as client:
        assert text_of(await client.call_tool("tool", {"from": 4})) == "k s 4 ['mine']"
        assert text_of(await client.call_tool("tool")) == "k s 3 ['mine']"
        assert (await client.call_tool("tool", {"key": "theirs"})).is_error


async def test_input_schemas_have_the_shape_that_hosts_accept():
    def function(order: Order, pair: tuple[int, str], anything: list, tree: Tree, limit: int | None = None) -> Order:
        """Order.

        Args:
            limit: How many.
        """
        return order

    tool = await definition(function)
    fields = tool.input_schema["properties"]
    assert tool.input_schema["type"] == "object" and list(tool.input_schema["$defs"]) == ["Tree"]
    assert fields["limit"] == {"type": "integer", "description": "How many."}
    assert fields["order"]["properties"]["colour"]["enum"] == ["red"]
    assert fields["order"]["properties"]["span"]["properties"]["begins"] == {"type": "string", "format": "date"}
    assert "items" in fields["pair"] and "items" in fields["anything"]
    assert {"type": "null"} in tool.output_schema["properties"]["price"]["anyOf"]
    arguments = {"order": {"colour": "red"}, "pair": [1, "a"], "anything": [], "tree": {"children": [{}]}}
    assert jsonschema_rs.is_valid(tool.input_schema, arguments)
    assert (await call(function, {**arguments, "limit": None})).structured_content["price"] is None


async def test_a_hand_written_schema_goes_out_unchanged_and_is_enforced():
    schema = {
        "type": "object",
        "properties": {"n": {"$ref": "#/$defs/n"}},
        "$defs": {"n": {"type": ["integer", "null"]}},
    }
    options = {"input_schema": schema, "output_schema": {"type": "array", "maxItems": 1}}
    assert (await definition(lambda n: [n], **options)).input_schema == schema
    assert (await call(lambda n: [n], {"n": 1}, **options)).structured_content == [1]
    assert "n: " in text_of(await call(lambda n: [n], {"n": "1"}, **options))
    assert "output schema" in text_of(await call(lambda n: [n, n], {"n": 1}, **options))
    with pytest.raises(ValueError, match="never fetched"):
        server_with(lambda: 1, input_schema={"type": "object", "$ref": "http://127.0.0.1:1/schema"})


@pytest.mark.parametrize(
    ("hint", "value", "structured"),
    [
        (None, None, {"result": None}),
        (float, 1, {"result": 1.0}),
        (list[int], (1, 2), {"result": [1, 2]}),
        (dict[str, int], {"a": 1}, {"a": 1}),
        (dict[int, int], {1: 1}, {"result": {"1": 1}}),
        (Point, {"x": 1}, {"x": 1}),
        (Span, Span(datetime.date(2027, 1, 2)), {"begins": "2027-01-02", "days": 1}),
        (Tree, {"children": [{}]}, {"children": [{"children": []}]}),
        (list[Tree], [Tree()], {"result": [{"children": []}]}),
        (Any, {"a": 1}, None),
        (list[Image | str], ["a"], None),
        (
            Annotated[types.CallToolResult, Point],
            types.CallToolResult(content=[], structured_content={"x": 1}),
            {"x": 1},
        ),
    ],
)
async def test_the_return_type_decides_the_structured_content(hint, value, structured):
    result = await call(returning(hint, value))
    assert (result.is_error, result.structured_content) == (False, structured)


@pytest.mark.parametrize(
    ("hint", "value", "message"),
    [
        (int, "7", "result: Input should be a valid integer (got str)"),
        (int, None, "result: "),
        (float, math.nan, "result is NaN"),
        (dict, {"a": [None, math.inf]}, "result.a.1 is NaN or infinite"),
        (Any, {"a": math.nan}, "result.a is NaN"),
        (list[float | None], [None, -math.inf], "result.1 is NaN or infinite"),
        (Loose, Loose(extra=math.nan), "result.extra is NaN"),
        (list, [math.nan], "result.0 is NaN"),
        (Any, Order(colour="red", price=math.nan), "result.price is NaN"),
        (Order, Order(colour="red", price=math.nan), "result.price is NaN"),
        (Order, Order.model_construct(colour=Colour.RED, price="free"), "result.price"),
        (Point, {"x": "hunter2"}, "result.x"),
        (Span, Span(None), "begins: the value is not"),
        (Positive, Positive.model_construct(n=-4), "n: the value is less than"),
        (Any, object(), "cannot be written as JSON"),
    ],
)
async def test_an_off_schema_result_is_a_tool_error_that_names_the_place(hint, value, message):
    result = await call(returning(hint, value))
    assert result.is_error and message in text_of(result) and "hunter2" not in text_of(result)


class Logged:
    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self, *args, **kwargs):
        return self.__wrapped__(*args, **kwargs)


async def test_hints_are_found_under_a_decorator_object():
    assert text_of(await call(Logged(taking("int")), {"value": "1"})) == "1"


async def test_a_table_keeps_its_rows():
    assert [block.text for block in (await call(lambda: [[1, None], [], None])).content] == ["[1,null]", "[]", "null"]


async def test_a_tool_error_comes_out_of_a_task_group_and_a_panic_stays_in():
    async def fail(error):
        raise error

    async def grouped():
        async with asyncio.TaskGroup() as group:
            group.create_task(fail(ToolError("Sold out")))

    assert text_of(await call(grouped)) == "Sold out"
    assert "reference" in text_of(await call(functools.partial(fail, BaseException("panic"))))


def generator():
    yield


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda *a: 1, "by position"),
        (generator, "generator"),
        (taking(list[MCPServer]), "parameter value of function has a type that JSON cannot carry: list.*MCPServer"),
        (taking(typing.Callable), "JSON cannot carry"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_refused_when_added(function, message):
    with pytest.raises(TypeError, match=message):
        server_with(function)


HEADER = {"x-mcp-header": "A"}


@pytest.mark.parametrize(
    "function",
    [
        lambda a=Field(1.5, json_schema_extra=HEADER): a,
        taking(Annotated[float, Field(json_schema_extra=HEADER)]),
        taking(list[Annotated[str, Field(json_schema_extra=HEADER)]] | None),
        taking(Annotated[Any, WithJsonSchema({"items": HEADER})]),
    ],
)
def test_a_header_annotation_in_a_signature_is_checked_when_the_tool_is_added(function):
    with pytest.raises(TypeError, match="x-mcp-header 'A' must be"):
        server_with(function)


async def test_a_model_inside_json_text_leaves_no_reference_behind():
    schema = (await definition(taking(Json[Positive]))).input_schema
    assert list(schema["properties"]["value"]["contentSchema"]["properties"]) == ["n"]


@pytest.mark.parametrize("count", [100, 20_000])
@pytest.mark.parametrize(
    ("hint", "sent", "received"),
    [
        (int, "7", 7),
        (int, 7.0, 7),
        (int | str, "7", "7"),
        (Colour, "red", Colour.RED),
        (Point, {"x": "1"}, {"x": 1}),
        (Stay, ["2027-01-02", "3"], Stay(datetime.date(2027, 1, 2), 3)),
        (Span, {"begins": "2027-01-02"}, Span(datetime.date(2027, 1, 2))),
        (Span, {"begins": "2027-01-02", "days": "2"}, Span(datetime.date(2027, 1, 2), 2)),
        (Positive | ByZip, {"n": "a", "radius": 5}, ByZip(n="a", radius=5)),
        (Order, {"colour": "red", "at": "2027-01-02T03:00:00"}, Order(colour="red", at="2027-01-02T03:00:00")),
    ],
)
async def test_a_long_list_takes_what_a_short_one_does(hint, sent, received, count):
    assert text_of(await call(taking(list[hint]), {"value": [sent] * count})) == repr([received] * count)


async def test_a_bool_is_no_number_at_the_end_of_a_long_list_either():
    result = await call(taking(list[int]), {"value": [7.0] * 20_000 + [True]})
    assert result.is_error and "value.20000: Input should be a valid int" in text_of(result)


class Batch(BaseModel):
    items: str | Iterable[int]


@pytest.mark.parametrize(
    ("hint", "sent", "received"),
    [
        (str | Iterable[str], "abc", "abc"),
        (Iterable[str], '["a"]', ["a"]),
        (Iterable[int], [7.0, "8"], [7, 8]),
        (Iterable[int] | Iterable[str], ["a"], ["a"]),
        (Batch, {"items": "12"}, "12"),
        (Batch, {"items": [1, 2]}, [1, 2]),
    ],
)
async def test_an_iterable_is_read_as_the_array_that_is_listed(hint, sent, received):
    def function(value: hint):
        items = getattr(value, "items", value)
        return repr(items if isinstance(items, str) else [next(items), *items])

    assert text_of(await call(function, {"value": sent})) == repr(received)


@pytest.mark.parametrize(
    ("sent", "fault"),
    [("abc", "value: Input should be a valid array"), ({"a": 1}, "value: Input should"), (["a", 1], "value.1: Input")],
)
async def test_a_wrong_iterable_is_refused_before_the_function_runs(sent, fault):
    result = await call(taking(Iterable[str]), {"value": sent})
    assert result.is_error and fault in text_of(result)


class ByAge(BaseModel):
    name: str = ""
    age: int | None = None


class ByTags(BaseModel):
    name: str = ""
    limit: int | None = None
    tags: list[str] = Field([], alias="anyOfTags")


@dataclasses.dataclass
class ByDays:
    name: str
    days: int


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ({"limit": "1"}, ByTags(limit=1)),
        ({"name": "a", "limit": 1.0}, ByTags(name="a", limit=1)),
        ({"anyOfTags": '["x"]'}, ByTags(anyOfTags=["x"])),
        ({"name": "a", "days": "2"}, ByDays("a", 2)),
        ({"age": "3"}, ByAge(age=3)),
        ({"name": "a"}, ByAge(name="a")),
        ({"limit": "many"}, ByAge()),  # the listed schema allows it, as an object with an unknown key
    ],
)
async def test_a_union_takes_the_member_that_drops_least_also_if_a_value_must_be_decoded(sent, meant):
    server, seen = MCPServer("unions"), []

    @server.tool()
    def find(filters: list[ByAge | ByTags | ByDays]) -> None:
        seen.extend(filters)

    async with Client(server) as client:
        result = await client.call_tool("find", {"filters": [sent]})
    assert (result.is_error, seen) == (False, [meant])
