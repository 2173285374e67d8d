"""A result is what the function returned, or an error."""

import abc
import collections
import dataclasses
import datetime as dt
import enum
import io
import ipaddress
import math
import pathlib
import sqlite3
import types as python_types
import uuid
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

import msgspec
import pydantic
import pytest
import yarl
from hypothesis import given, strategies as st
from pydantic import BaseModel, ConfigDict, Field, computed_field, field_serializer, model_serializer, model_validator
from typing_extensions import TypedDict

from briskmcp import Client, Context, MCPError, MCPServer, ToolError, types
from tests.server.returning import as_json, data_of, error_of, result_of
from tests.support.wire import text_of

T = TypeVar("T", bound=BaseModel)


class Hits(BaseModel):
    items: list[str] = []
    total: int = 0


class Ranked(Hits):
    score: int = 9


class Counts(TypedDict, total=False):
    total: int


@dataclasses.dataclass
class Tally:
    total: int = 0


class Shape(BaseModel, abc.ABC):
    model_config = ConfigDict(extra="forbid")
    name: str


class Circle(Shape):
    radius: int


class Envelope(BaseModel):
    body: BaseModel = Field(serialization_alias="Body")
    trimmed: Hits = Ranked()
    inner: "Envelope | None" = None


@pydantic.dataclasses.dataclass
class Parcel:
    body: BaseModel


class Stamped(BaseModel):
    body: BaseModel

    @model_serializer(mode="wrap")
    def stamp(self, handler):
        return {**handler(self), "stamp": 1}


class Page(BaseModel, Generic[T]):
    rows: list[T]


class Loose(BaseModel):
    model_config = ConfigDict(extra="allow")
    anything: Any = None


class Measure(BaseModel):
    x: float


class Computed(BaseModel):
    n: int

    @computed_field
    def twice(self) -> int:
        return self.n * 2


class Looser(Loose):
    more: int = 1


class Trimming(BaseModel):
    model_config = ConfigDict(extra="ignore")
    name: str
    hits: Hits | dict | None = None


class Renaming(BaseModel):
    name: str

    @model_validator(mode="before")
    @classmethod
    def rename(cls, data):
        return {"name": data["title"]}


class OwnInit(BaseModel):
    name: str = Field("", alias="Name")

    def __init__(self, **fields):
        super().__init__(**fields)


class Ticket:
    def __str__(self):
        return "ticket hunter2"


class Printed:
    def __repr__(self):
        return "Printed(hunter2)"


class Table(Ticket):
    def __len__(self):
        return 1000


HITS, RANKED = {"items": [], "total": 0}, {"items": [], "total": 0, "score": 9}
SEALED = {"Body": RANKED, "trimmed": HITS, "inner": None}


@pytest.mark.parametrize(
    ("hint", "value", "data"),
    [
        (BaseModel, Ranked(), RANKED),
        (list[BaseModel], [Hits(), Ranked()], [HITS, RANKED]),
        (dict[str, BaseModel | None], {"a": Ranked(), "b": None}, {"a": RANKED, "b": None}),
        (BaseModel | str, Ranked(), RANKED),
        (Sequence[BaseModel], (Ranked(),), [RANKED]),
        (Shape, Circle(name="c", radius=2), {"name": "c", "radius": 2}),
        (Envelope, Envelope(body=Ranked(), inner=Envelope(body=Ranked())), {**SEALED, "inner": SEALED}),
        (Any, Envelope(body=Ranked()), SEALED),
        (dict, {"a": Envelope(body=Ranked())}, {"a": SEALED}),
        (Loose | Looser, Looser(), {"anything": None, "more": 1}),
        (list[Loose] | list[Looser], [Looser()], [{"anything": None, "more": 1}]),
        (Parcel, Parcel(Ranked()), {"body": RANKED}),
        (Any, Stamped(body=Ranked()), {"body": RANKED, "stamp": 1}),
        (Page, Page(rows=[Ranked()]), {"rows": [RANKED]}),
        (Page[BaseModel], Page[BaseModel](rows=[Ranked()]), {"rows": [RANKED]}),
    ],
)
async def test_a_declared_base_gives_the_instances_own_fields(hint, value, data):
    assert await data_of(hint, value) == as_json(data)


@pytest.mark.parametrize("hint", [Hits, Hits | dict, Hits | list[Any] | None])
async def test_a_concrete_declared_model_trims_a_subclass(hint):
    assert await data_of(hint, Ranked()) == as_json(HITS)


@pytest.mark.parametrize("value", [{"error": "x"}, {"total": 3}, {"total": "3"}, {}])
@pytest.mark.parametrize("hint", [Hits | dict, dict[str, Any] | Hits, Counts | dict, Tally | dict | None, Loose | dict])
async def test_a_dict_stays_as_it_is_where_a_union_allows_a_dict(hint, value):
    assert await data_of(hint, value) == as_json(value)
    assert await data_of(list[hint], [value]) == as_json([value])


@pytest.mark.parametrize(
    ("hint", "value", "place"),
    [
        (Hits, {"error": "hunter2"}, "result.error"),
        (Counts, {"total": 1, "error": "hunter2"}, "result.error"),
        (Tally, {"error": "hunter2"}, "result.error"),
        (Hits | None, {"error": "hunter2"}, "result.error"),
        (Hits | Counts, {"error": "hunter2"}, "result.error"),
        (list[Hits], ({}, {"error": "hunter2"}), "result.1.error"),
        (Iterable[Hits], iter([{"error": "hunter2"}]), "result.0.error"),
        (tuple[Loose, Hits], ({"free": 1}, {"error": "hunter2"}), "result.1.error"),
        (Computed, {"n": 1, "error": "hunter2"}, "result.error"),
        (OwnInit, {"Name": "a", "error": "hunter2"}, "result.error"),
        (BaseModel, {"error": "hunter2"}, "result.error"),
        (tuple[Loose, Parcel], ({}, {"body": {"error": "hunter2"}}), "result.1.body.error"),
    ],
)
async def test_a_key_that_the_declared_type_would_drop_is_an_error(hint, value, place):
    text = await error_of(hint, value)
    assert place in text and "would be lost" in text and "hunter2" not in text


@pytest.mark.parametrize(
    ("hint", "value", "data"),
    [
        (Hits, {"total": 2}, {"items": [], "total": 2}),
        (Trimming, {"name": "a", "password": "b"}, {"name": "a", "hits": None}),
        (Trimming, {"name": "a", "hits": {"error": "x"}}, {"name": "a", "hits": {"error": "x"}}),
        (Loose, {"free": 1}, {"anything": None, "free": 1}),
        (Computed, Computed(n=1).model_dump(), {"n": 1, "twice": 2}),
        (Renaming, {"title": "a"}, {"name": "a"}),
        (OwnInit, {"Name": "a"}, {"Name": "a"}),
        (list[int], (n for n in (1, 2)), [1, 2]),
        (Iterable[int], range(2), [0, 1]),
        (list[str], {"a": 1}.keys(), ["a"]),
        (set[int], [1], [1]),
    ],
)
async def test_a_value_is_converted_where_nothing_is_lost_that_the_type_does_not_say_to_drop(hint, value, data):
    assert await data_of(hint, value) == as_json(data)


@pytest.mark.parametrize(
    ("hint", "value", "words"),
    [
        (Any, {"a": {1: "x", "1": "y"}}, "result.a has two keys"),
        (dict, {None: 1, "None": 2}, "result has two keys"),
        (dict[int | str, int], {1: 1, "1": 2}, "result has two keys"),
        (dict[float, int], {2**60: 1, 2**60 + 1: 2}, "would be lost"),
        (Loose, Loose(anything={True: 1, "true": 2}), "result.anything has two keys"),
        (Any, {Ticket(): 1}, "result has a Ticket for a key"),
        (set[int], [1, 1], "would be lost"),
        (list, Hits(), "should be a valid list"),
        (list[int], ("7",), "result.0: Input should be a valid integer"),
        (Iterable[str], {"a": 1}, "should be a valid list"),
        (Any, {"a": iter([1.0, math.nan])}, "result.a.1 is NaN"),
        (dict, {"a": iter([math.nan])}, "result.a.0 is NaN"),
        (Loose, Loose(free=[math.inf]), "result.free.0 is NaN"),
        (Any, {"a": [Measure(x=1)] * 20 + [Measure(x=math.nan)]}, "result.a.20.x is NaN"),
        (Any, {"a": io.BytesIO(b"a")}, "read it first"),
    ],
)
async def test_what_would_merge_or_change_on_the_way_is_an_error(hint, value, words):
    assert words in await error_of(hint, value)


async def test_a_value_that_holds_itself_is_an_error():
    loop = []
    loop += [loop, loop]
    assert "result holds itself" in await error_of(dict, {"a": loop})


@pytest.mark.parametrize("unknown", [Ticket(), Printed(), ValueError("hunter2")], ids=type)
@pytest.mark.parametrize(
    ("hint", "wrap", "place"),
    [
        (Any, lambda x: {"a": [x]}, "result.a.0"),
        (dict[str, Any], lambda x: {"a": x}, "result.a"),
        (list, lambda x: [1, x], "result.1"),
        (Hits | dict, lambda x: {"a": x}, "result.a"),
        (list[Loose], lambda x: [Loose(), Loose(anything={"a": x})], "result.1.anything.a"),
        (Any, lambda x: {"a": Loose(free=x)}, "result.a.free"),
        (Any, lambda x: types.CallToolResult(content=[], structured_content={"a": x}), "result.structuredContent.a"),
    ],
)
async def test_an_unknown_object_in_data_is_an_error_that_names_the_place_and_the_fix(hint, wrap, place, unknown):
    text = await error_of(hint, wrap(unknown))
    assert f"{place} is no data" in text and "convert it" in text and "hunter2" not in text


async def test_an_object_that_is_a_block_by_itself_gives_its_own_text_unless_it_is_a_container():
    assert text_of(await result_of(Any, Ticket())) == text_of(await result_of(Ticket, Ticket())) == "ticket hunter2"
    for value in (Printed(), Table()):
        assert "cannot be written as JSON" in await error_of(Any, value)


class Colour(enum.Enum):
    RED = "red"


class Struct(msgspec.Struct, rename="camel"):
    first_day: dt.date


class Pair(NamedTuple):
    left: Any
    right: int


def database_row():
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    try:
        return connection.execute("select 1 as id").fetchone()
    finally:
        connection.close()


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (pathlib.PurePosixPath("/a"), "/a"),
        (uuid.UUID(int=0), "00000000-0000-0000-0000-000000000000"),
        (yarl.URL("https://example.com/a"), "https://example.com/a"),
        (pydantic.HttpUrl("https://example.com/a"), "https://example.com/a"),
        (pydantic.SecretStr("hunter2"), "**********"),
        (ipaddress.ip_interface("10.0.0.1/8"), "10.0.0.1/8"),
        (Decimal("1.10"), "1.10"),
        (dt.timedelta(seconds=90), "PT1M30S"),
        (b"\xff", "_w=="),
        (
            {Colour.RED: Colour.RED, 1: 1, dt.date(2027, 1, 2): 2, ("a", 1): 3},
            {"red": "red", "1": 1, "2027-01-02": 2, "a,1": 3},
        ),
        (range(2), [0, 1]),
        ({"a": 1}.items(), [["a", 1]]),
        (frozenset([1]), [1]),
        (collections.deque([1]), [1]),
        (python_types.MappingProxyType({"a": 1}), {"a": 1}),
        (Struct(dt.date(2027, 1, 2)), {"firstDay": "2027-01-02"}),
        (Tally(), {"total": 0}),
        (Pair(1, 2), [1, 2]),
        (database_row(), {"id": 1}),
        (types.TextContent(text="a"), {"type": "text", "text": "a"}),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_containers_come_out_as_data_and_values_whose_text_is_their_value_as_text(value, data):
    assert await data_of(Any, {"a": value}) == await data_of(dict, {"a": value}) == as_json({"a": data})
    assert await data_of(Loose, Loose(anything=value)) == as_json({"anything": data})


async def test_a_model_is_still_written_as_it_says():
    class Cat(BaseModel):
        kind: Literal["cat"] = "cat"
        toy: Any = dt.timedelta(seconds=2)

    class Dog(BaseModel):
        kind: Literal["dog"] = "dog"

    class Styled(BaseModel):
        model_config = ConfigDict(defer_build=True, ser_json_timedelta="float")
        pet: Annotated[Cat | Dog, Field(discriminator="kind")] = Cat()
        pair: Pair = Pair(None, 2)
        secret: pydantic.SecretStr = pydantic.SecretStr("hunter2")
        hidden: Any = Field(Ticket(), exclude=True)
        ticket: Any = Ticket()
        rows: pydantic.RootModel[list[Any]] = pydantic.RootModel[list[Any]]([1])
        whole: pydantic.SerializeAsAny[Hits] = Ranked()
        by_day: dict[dt.date, int] = {dt.date(2027, 1, 2): 1}
        lazy: Iterable[int] = Field(default_factory=lambda: iter([1, 2]))

        @field_serializer("ticket")
        def shout(self, ticket, info):
            return f"{ticket} {info.context}"

        @computed_field
        def twice(self) -> Any:
            return (self.pet.kind,) * 2

    data = Styled().model_dump(mode="json")
    assert await data_of(Styled, Styled()) == await data_of(Any, Styled()) == as_json(data)


@pytest.mark.parametrize("count", [1, 20])
async def test_a_field_of_another_type_goes_out_as_it_is_where_no_schema_promises_one(count):
    rows = [Hits.model_construct(items=iter(["a"]), total="many") for _ in range(count)]
    assert await data_of(Any, {"rows": rows}) == as_json({"rows": [{"items": ["a"], "total": "many"}] * count})
    rows[-1].total = Printed()
    assert f"result.rows.{count - 1}.total is no data" in await error_of(Any, {"rows": rows})


class Report(BaseModel):
    pages: dict[str, list[Hits]] = {}
    best: Hits | None = Field(None, serialization_alias="Best")


class Rows(pydantic.RootModel[list[Hits]]):
    pass


MISFIT = Hits.model_construct(total="hunter2")


@pytest.mark.parametrize(
    ("hint", "value", "place"),
    [
        (Hits, MISFIT, "result.total"),
        (Hits, Hits.model_construct(total=["hunter2"]), "result.total"),
        (Hits, Hits.model_construct(items=["a", 1]), "result.items.1"),
        (Report, Report(best=MISFIT), "result.best.total"),
        (Report, Report(pages={"a": [], "b": [Hits()] * 37 + [MISFIT, Hits(), MISFIT]}), "result.pages.b.37.total"),
        (Rows, Rows([Hits(), MISFIT]), "result.1.total"),
        (list[Hits | Loose], [Loose(), MISFIT], "result.1.total"),
    ],
)
async def test_a_field_that_was_given_another_type_is_an_error_that_names_its_place(hint, value, place):
    text = await error_of(hint, value)
    assert f"{place} cannot be written as its declared type" in text and "hunter2" not in text


class Aliased(BaseModel):
    name: str = Field("", validation_alias=pydantic.AliasChoices("title", pydantic.AliasPath("names", 0)))
    hits: Hits = Field(Hits(), validation_alias="found")
    city: str = Field("", validation_alias=pydantic.AliasPath("address", "city"))


@pydantic.dataclasses.dataclass
class AliasedData:
    name: str = Field("", validation_alias=pydantic.AliasChoices("title", pydantic.AliasPath("names", 0)))
    hits: Hits = Field(default_factory=Hits, validation_alias="found")
    city: str = Field("", validation_alias=pydantic.AliasPath("address", "city"))


@pytest.mark.parametrize("kind", [Aliased, AliasedData])
async def test_a_key_that_an_alias_takes_is_not_lost(kind):
    hint = tuple[Loose, kind]  # beside a model that takes any key
    for value in ({"name": "a"}, {"title": "a"}, {"names": ["a"], "address": {"city": ""}, "found": {}}):
        assert await data_of(hint, ({}, value)) == as_json(
            [{"anything": None}, {"name": "a", "hits": HITS, "city": ""}]
        )
    assert "result.1.found.error is not a field" in await error_of(hint, ({}, {"found": {"error": 1}}))


async def test_an_object_whose_text_only_tells_its_identity_gives_no_block():
    class Handle:
        def __str__(self):
            return repr(self)

    class Crash:
        __str__ = __repr__ = lambda self: "A fault at 0x7f00"

    assert "cannot be written as JSON" in await error_of(Any, Handle())
    assert text_of(await result_of(Any, Crash())) == "A fault at 0x7f00"


async def test_an_error_that_an_iterator_raises_is_the_tools_own():
    def rows():
        yield 1
        raise ToolError("The rest is gone")

    assert await error_of(Loose | dict, Loose(anything=rows())) == await error_of(Any, rows()) == "The rest is gone"


async def test_a_resource_prompt_or_completion_says_what_it_cannot_send():
    server = MCPServer("results")
    server.add_resource(lambda: {"a": Ticket()}, "data://a")
    server.add_prompt(lambda: {"a": Ticket()}, "prompt")
    server.completion(
        lambda ref, argument, context: {"p": [Printed()], "c": [Colour.RED, 1]}.get(argument.value, "one")
    )
    async with Client(server) as client:

        async def complete(value):
            result = await client.complete(types.PromptReference(name="prompt"), {"name": "a", "value": value})
            return result.completion.values

        for request in (client.read_resource("data://a"), client.get_prompt("prompt"), complete("p")):
            with pytest.raises(MCPError, match="returned an invalid result: (result.a|a value) is no data"):
                await request
        assert (await complete("c"), await complete("")) == (["red", "1"], ["one"])


async def test_a_log_line_says_what_it_left_out_and_never_fails_its_call():
    server, lines = MCPServer("results"), []

    @server.tool
    async def work(ctx: Context) -> None:
        await ctx.info({"error": ValueError("no"), "ratio": math.nan, "other": Printed()})
        await ctx.info({1: 1, "1": 2})
        await ctx.info(Ticket())

    async with Client(server, log_level="info", logging_callback=lambda line: lines.append(line.data)) as client:
        assert not (await client.call_tool("work")).is_error
    assert lines[0].pop("other").startswith("<this is no data (a Printed") and "two keys" in lines[1]
    assert (lines[0], lines[2]) == ({"error": "no", "ratio": "NaN"}, "ticket hunter2")


async def test_a_step_keeps_the_dict_that_it_returned():
    def search() -> Hits | dict:
        return {"error": "x"}

    server = MCPServer("results")

    @server.tool(replay=True)
    async def work(ctx: Context) -> dict:
        return {"found": await ctx.step("search", search)}

    assert (await server.call_tool("work", {})).structured_content == {"found": {"error": "x"}}


async def test_a_handle_loses_no_field_to_an_update_or_to_its_keys():
    server = MCPServer("results", store="memory://")

    @server.tool
    async def work(ctx: Context) -> Ranked:
        with pytest.raises(ValueError, match="two keys"):
            await ctx.create_handle({1: "a", "1": "b"})
        handle = await ctx.create_handle(Ranked(score=1))
        assert await ctx.read_handle(handle, Hits) == Hits()
        with pytest.raises(ToolError, match="value.score is not a field"):
            await ctx.update_handle(handle, Hits, lambda hits: hits.items.append("a"))
        return await ctx.read_handle(handle, Ranked)

    assert (await server.call_tool("work", {})).structured_content == {**HITS, "score": 1}


KEYS = st.sampled_from(["items", "total", "anything", "error"]) | st.text(max_size=3)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
DATA = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=20) | st.dictionaries(KEYS, inner, max_size=4))


@given(st.dictionaries(KEYS, DATA, max_size=4), st.sampled_from([Any, dict, Hits | dict, Counts | Tally | dict]))
async def test_any_json_data_comes_back_as_it_was_returned(value, hint):
    assert await data_of(hint, value) == as_json(value)
    assert await data_of(BaseModel, Loose(anything=value)) == as_json({"anything": value})


@given(st.dictionaries(KEYS, DATA, max_size=3), st.sampled_from([Hits, Counts, Tally, Loose, Hits | Counts | Tally]))
async def test_every_key_of_a_returned_dict_arrives_or_the_call_is_an_error(value, hint):
    result = await result_of(dict[str, hint], {"a": value})
    assert (
        "invalid result" in text_of(result)
        if result.is_error
        else value.keys() <= result.structured_content["a"].keys()
    )
