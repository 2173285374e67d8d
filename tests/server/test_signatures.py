"""Functions as people write them, and arguments as hosts send them."""

import asyncio
import dataclasses
import datetime as dt
import enum
import functools
import json
import math
import re
import shutil
import subprocess
import sys
from collections.abc import Awaitable
from decimal import Decimal
from typing import Annotated, Literal

import pydantic
import pytest
from hypothesis import given, strategies as st
from pydantic import BaseModel, Field, StrictInt
from typing_extensions import Doc, TypeAliasType, TypedDict

from briskmcp import Client, Context, MCPServer
from briskmcp.types import CallToolResult
from tests.server.returning import as_json, data_of, error_of, result_of
from tests.server.test_arguments import call, definition, server_with, taking
from tests.servers.signatures import WrongDataDefaults, WrongDefaults
from tests.support.programs import ROOT, node, python
from tests.support.wire import text_of

N8N = {"toolCallId": "call_1", "sessionId": "1bd1", "action": "sendMessage", "chatInput": "Find it"}
CLOSED = {"type": "object", "properties": {"limit": {"type": "integer"}}, "additionalProperties": False}
OPEN = {"type": "object", "properties": CLOSED["properties"]}
any_schema = pytest.mark.parametrize("options", [{}, {"input_schema": CLOSED}, {"input_schema": OPEN}])


def search(limit: int = 10):
    return limit


def optional(hint, default):
    function = taking(hint)
    function.__defaults__ = (default,)
    return function


# What hosts send


@any_schema
@pytest.mark.parametrize("added", [N8N, {**N8N, "action": "other"}, *({name: N8N[name]} for name in N8N)])
async def test_what_n8n_adds_is_dropped(added, options):
    assert text_of(await call(search, {"limit": 3, **added}, **options)) == "3"


async def test_a_tool_with_no_parameters_ignores_random_string():
    assert text_of(await call(lambda: "ran", {"random_string": "x"})) == "ran"


@any_schema
@pytest.mark.parametrize(
    "sent", [{**N8N, "limt": 3}, {"dry_run": True}, {"dry_run": None}, {"action": "delete"}, {"random_string": "x"}]
)
async def test_any_other_unknown_member_is_refused(sent, options):
    result = await call(search, sent, **options)
    assert result.is_error and list(sent)[-1] in text_of(result) and "toolCallId" not in text_of(result)


async def test_a_hosts_member_that_the_tool_has_or_nearly_has_is_not_dropped():
    assert text_of(await call(lambda action: action, N8N)) == "sendMessage"
    assert "did you mean 'session_id'" in text_of(await call(lambda session_id="": 1, {"sessionId": "a"}))


class Filter(BaseModel):
    name: str
    since: dt.date = dt.date(2027, 1, 2)
    owner: str | None = "me"


@pytest.mark.parametrize("blank", [None, ""])
@pytest.mark.parametrize(
    ("hint", "default"),
    [
        (int, 5),
        (StrictInt, 5),
        (bool, True),
        (list[str], ["a"]),
        (dt.date, dt.date(2027, 1, 2)),
        (Decimal, Decimal(1)),
        (Literal["a", "b"], "a"),
        (int | list[int], 5),
        (Filter, None),
    ],
)
async def test_a_blank_that_an_optional_parameter_does_not_allow_is_as_if_not_given(hint, default, blank):
    assert text_of(await call(optional(hint, default), {"value": blank})) == repr(default)
    assert (await call(taking(hint), {"value": blank})).is_error


@pytest.mark.parametrize(
    ("hint", "sent", "received"),
    [
        (str, None, "default"),
        (str, "", ""),
        (str | None, None, None),
        (int | None, "", "default"),
        (Filter, {"name": "", "since": "", "owner": None}, Filter(name="", owner=None)),
        (dict[str, list[Filter]], '{"a": [{"name": "a", "since": null}]}', {"a": [Filter(name="a")]}),
    ],
)
async def test_a_blank_is_dropped_only_where_it_is_refused(hint, sent, received):
    assert text_of(await call(optional(hint, "default"), {"value": sent, **N8N})) == repr(received)


@pytest.mark.parametrize(
    ("hint", "sent"),
    [
        (Annotated[str, Field(min_length=1)], ""),
        (list[int], [None]),
        (dict[str, int], {"a": ""}),
        (Filter, {"name": None}),
    ],
)
async def test_a_blank_that_is_data_stays_an_error(hint, sent):
    assert (await call(optional(hint, None), {"value": sent})).is_error


async def test_a_decorator_gets_what_a_hand_written_schema_lists_for_it():
    wrapper = functools.wraps(search)(lambda key, **rest: key)
    options = {"input_schema": {"type": "object", "properties": {"key": {"type": "string"}}}}
    assert text_of(await call(wrapper, {"key": "k", **N8N}, **options)) == "k"


async def test_a_hand_written_schema_and_a_prompt_drop_blanks_too():
    fields = {"limit": {"type": "integer"}, "owner": {"type": ["string", "null"]}}
    options = {"input_schema": {"type": "object", "properties": fields}}
    result = await call(lambda limit=5, owner="me": f"{limit} {owner}", {"limit": None, "owner": None}, **options)
    assert text_of(result) == "5 None"
    server = MCPServer()
    server.add_prompt(search)
    assert (await server.get_prompt("search", {"limit": ""})).messages[0].content.text == "10"


class StrictOrder(BaseModel, strict=True):
    count: int
    day: dt.date | None = None


@pytest.mark.parametrize(
    ("hint", "refused", "accepted"),
    [
        (Annotated[int, Field(strict=True)], "7", 7),
        (Annotated[bool, Field(strict=True)] | None, "true", True),
        (Annotated[list[int], Field(strict=True)], "[1]", ["1"]),
        (list[pydantic.StrictFloat], ["1.5"], "[1.5]"),
        (StrictOrder, {"count": "7"}, '{"count": 7, "day": "2027-01-02"}'),
    ],
)
async def test_what_is_strict_is_not_decoded_from_a_string(hint, refused, accepted):
    assert "Input should be a valid" in text_of(await call(taking(hint), {"value": refused}))
    assert not (await call(taking(hint), {"value": accepted})).is_error


async def test_a_field_with_a_path_for_an_alias_is_taken_under_the_name_that_is_listed():
    class Place(BaseModel):
        city: str = Field("", validation_alias=pydantic.AliasPath("address", "city"))

    for sent in ({"city": "Oslo"}, {"address": {"city": "Oslo"}}):
        assert text_of(await call(taking(Place), {"value": sent})) == "Place(city='Oslo')"


# Results


@pytest.mark.parametrize("wrap", [lambda hint: hint, lambda hint: hint | int])
async def test_a_default_of_another_type_is_written_as_its_field_has_it(wrap):
    data = json.loads(await data_of(wrap(WrongDefaults), value := WrongDefaults()))
    assert data.pop("key") == str(value.key)
    assert as_json(data) == as_json(
        {
            "amount": "0",
            "rate": "0.5",
            "name": None,
            "ratio": 0.0,
            "count": "many",
            "least": 0,
            "colour": "red",
            "day": "2027-01-02",
            "tags": [],
            "seen": [],
            "folder": ".",
            "home": "https://example.com/",
            "pet": {"kind": "dog", "name": ""},
            "mode": "",
        }
    )


async def test_a_wrong_default_does_not_open_its_field_to_any_value():
    assert json.loads(await data_of(WrongDataDefaults, WrongDataDefaults(amount=5)))["amount"] == "5"
    assert "result.amount" in await error_of(WrongDataDefaults, WrongDataDefaults(amount=True))
    assert "result.count" in await error_of(WrongDefaults, WrongDefaults.model_construct(count="few"))


@pytest.mark.parametrize(
    ("hint", "value", "data"),
    [
        (bytes, b"\xff\xfe", "__4="),
        (bytes, b"text", "text"),
        (dict, {"a": b"\xff"}, {"a": "_w=="}),
        (dict[str, bytes | None], {"a": b"\xff", "b": None}, {"a": "_w==", "b": None}),
        (list[int | bytes], [1, b"\xff"], [1, "_w=="]),
    ],
)
async def test_bytes_that_are_no_text_are_sent_as_base64(hint, value, data):
    assert await data_of(hint, value) == as_json(data)


async def test_a_format_is_listed_for_a_result_only_where_it_always_holds():
    class Event(BaseModel):
        day: dt.date
        local: dt.datetime
        at: pydantic.AwareDatetime
        lasts: dt.timedelta

    def function() -> Event: ...

    fields = (await definition(function)).output_schema["properties"].values()
    assert [field.get("format") for field in fields] == ["date", "iso-date-time", "date-time", None]


@pytest.mark.parametrize(("day", "is_error"), [("2027-01-02", False), ("soon", True)])
async def test_the_formats_hold_in_a_result_that_the_function_built(day, is_error):
    built = CallToolResult(content=[], structured_content={"name": "", "since": day})
    assert (await result_of(Annotated[CallToolResult, Filter], built)).is_error == is_error


# Descriptions


@pytest.mark.parametrize(
    ("hint", "words"),
    [
        (Annotated[dt.date, Field(ge=dt.date(2027, 1, 2), description="When")], "When\nMust be at least 2027-01-02"),
        (Annotated[dt.timedelta | None, Field(lt=dt.timedelta(1), description="Lag")], "Lag\nMust be less than P1D"),
        (pydantic.FutureDatetime, "Must be greater than now"),
        (Annotated[str, Field(pattern="(?i)a")], "Must match the regular expression (?i)a"),
        (Annotated[str | None, Field(pattern=re.compile("a b", re.X))], "Must match the regular expression (?x)a b"),
    ],
)
async def test_a_rule_that_has_no_keyword_is_in_the_description(hint, words):
    assert (await definition(optional(hint, None))).input_schema["properties"]["value"]["description"] == words


class Address(BaseModel):
    city: Annotated[str, "the city"]


@dataclasses.dataclass
class DataAddress:
    city: Annotated[str, "the city"]


class DictAddress(TypedDict):
    city: Annotated[str, "the city"]


@pytest.mark.parametrize(
    "hint",
    [
        Annotated[str, "the city"],
        Annotated[str, Doc("the city")] | None,
        Annotated[str, "another", Field(description="the city")],
        TypeAliasType("City", Annotated[str, "the city"]),
        Address,
        DataAddress,
        DictAddress,
    ],
)
async def test_the_text_in_an_annotated_type_is_its_description(hint):
    field = (await definition(taking(hint))).input_schema["properties"]["value"]
    assert field.get("properties", {"city": field})["city"]["description"] == "the city"


def documented(text):
    def function(ctx: Context, city: str, from_: int = Field(0, alias="from")): ...

    function.__doc__ = text
    return function


@pytest.mark.parametrize(
    ("text", "rest"),
    [
        (
            "Find.\n\nArgs:\n    ctx: The context.\n    city (str): Where,\n        exactly.\n\n"
            "    from_: The first.\n\n"
            "Returns:\n    Names.\n\nBe brief.",
            "Find.\n\nReturns:\n    Names.\n\nBe brief.",
        ),
        (
            "Find.\n\nParameters\n----------\ncity : str\n    Where,\n    exactly.\n"
            "from_ : int, optional\n    The first."
            "\n\nNotes\n-----\nBe brief.",
            "Find.\n\nNotes\n-----\nBe brief.",
        ),
        (
            "Find.\n\n:param city: Where,\n    exactly.\n"
            ":type city: str\n:param int from_: The first.\n:returns: Names.",
            "Find.\n\n:returns: Names.",
        ),
    ],
)
async def test_a_docstrings_words_on_a_parameter_are_said_once(text, rest):
    server = server_with(documented(text))
    server.add_prompt(documented(text))
    (tool,), (prompt,) = await server.list_tools(), await server.list_prompts()
    assert tool.description == prompt.description == rest
    assert [field["description"] for field in tool.input_schema["properties"].values()] == [
        argument.description for argument in prompt.arguments
    ]
    assert [argument.description for argument in prompt.arguments] == ["Where,\nexactly.", "The first."]


LINES = ["", "Args:", "Returns:", "Parameters", "----------", "city : str", "    city: {}", "    other: {}", "    {}"]
LINES += ["        {}", "{}", ":param city: {}", ":param other: {}", "  city: {}"]


@given(st.lists(st.sampled_from(LINES), max_size=10))
async def test_no_word_of_a_docstring_is_lost(lines):
    text = "Find.\n" + "\n".join(line.format(f"word{number}") for number, line in enumerate(lines))
    tool = await definition(documented(text))
    assert all(word in tool.description + str(tool.input_schema) for word in re.findall(r"word\d", text))


async def test_a_docstring_stays_whole_beside_a_hand_written_schema():
    text = "Find.\n\nArgs:\n    city: Where."
    assert (await definition(documented(text), input_schema={"type": "object"})).description == text


async def test_a_default_that_json_or_its_own_type_cannot_carry_is_not_listed():
    def function(
        most: float = math.inf, count: int = "all", day: dt.date = "2027-01-02", key: pydantic.SecretStr = "k"
    ):
        return count

    fields = (await definition(function)).input_schema["properties"].values()
    assert [field.get("default", ...) for field in fields] == [..., ..., "2027-01-02", ...]
    assert text_of(await call(function)) == "all"


PIECES = (
    r"a - # é \- \# \. \d \w \\ \/ \A \z [a-c] [^a] [\w-.] [a\-\_] []a] (a|b) (?P<n>a) (?:a) (?i) * +? {2} } ] ^ $ ."
)


def test_a_listed_pattern_compiles_in_javascript_and_takes_only_what_the_field_takes():
    cases = []

    @given(st.lists(st.sampled_from(PIECES.split()), min_size=1, max_size=4).map("".join))
    def draw(pattern):
        try:
            takes = pydantic.TypeAdapter(hint := Annotated[str, Field(pattern=pattern)]).validator.isinstance_python
        except Exception:
            return
        listed = asyncio.run(definition(taking(hint))).input_schema["properties"]["value"]
        assert "pattern" in listed or pattern in listed["description"]
        cases.extend([listed["pattern"], text, takes(text)] for text in TEXTS if "pattern" in listed)

    draw()
    script = "JSON.parse(fs.readFileSync(0)).filter(([p, text, takes]) => new RegExp(p, 'u').test(text) !== takes)"
    done = subprocess.run([node(), "-p", script], input=json.dumps(cases), capture_output=True, text=True)
    assert len(cases) > 300 and done.stdout.strip() == "[]", done


TEXTS = ["", "a", "aa", "b-", "#.", "1_", "\\/", "]}"]


# Callables


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


async def fetch(key: str, count: "Decimal") -> "Decimal":
    """Fetch."""
    assert key == "hunter2"
    return count


class Shop:
    Amount = Decimal

    def method(self, count: "Amount") -> Decimal:
        """Fetch."""
        return count

    @classmethod
    async def of_class(cls, count: Decimal) -> Decimal:
        """Fetch."""
        return count

    @logged
    async def wrapped(self, key: str, count: Decimal) -> Decimal:
        """Fetch."""
        return await fetch(key, count)

    def __call__(self, count: Decimal) -> Awaitable[Decimal]:
        """Fetch."""
        return fetch("hunter2", count)

    with_key = functools.partialmethod(wrapped, key="hunter2")


def with_local_type():
    Amount = Decimal

    def function(count: "Amount") -> "Amount":
        """Fetch."""
        return count

    return server_with(function)


@pytest.mark.parametrize(
    "function",
    [
        functools.partial(fetch, "hunter2"),
        functools.partial(logged(fetch), key="hunter2"),
        logged(functools.partial(fetch, key="hunter2")),
        functools.update_wrapper(functools.partial(fetch, "hunter2"), fetch),
        logged(functools.update_wrapper(functools.partial(fetch, key="hunter2"), fetch)),
        functools.lru_cache(Shop().method),
        Shop().method,
        Shop.of_class,
        Shop().with_key,
        Shop(),
        None,
    ],
)
async def test_any_callable_lists_only_what_is_left_to_give(function):
    async with Client(server_with(function) if function else with_local_type()) as client:
        (tool,) = (await client.list_tools()).tools
        assert (tool.description, list(tool.input_schema["properties"])) == ("Fetch.", ["count"])
        assert (await client.call_tool("tool", {"count": "1.5"})).structured_content == {"result": "1.5"}
        assert (await client.call_tool("tool", {"count": "1.5", "key": "mine"})).is_error


def test_a_decorator_in_a_class_body_is_refused_with_advice():
    server = MCPServer()
    with pytest.raises(TypeError, match=r"mcp.add_tool\(Till\(\).total\)"):

        class Till:
            @server.tool
            def total(self, count: int): ...

    with pytest.raises(TypeError, match=r"mcp.add_tool\(Tills.total\)"):

        class Tills:
            @server.tool
            @classmethod
            def total(cls, count: int): ...


async def test_an_alias_of_context_is_filled_in():
    async def function(ctx: TypeAliasType("Ctx", Context)):
        return ctx.request_context.method

    assert (await definition(function)).input_schema["properties"] == {}
    assert text_of(await call(function)) == "tools/call"


class Region(enum.Enum):
    EU = 1.5


@pytest.mark.parametrize(
    "hint",
    [
        pydantic.create_model("Route", at=(float, Field(json_schema_extra={"x-mcp-header": "A"}))),
        pydantic.create_model("Route", at=(str, Field(json_schema_extra={"x-mcp-header": "A B"}))),
        list[pydantic.create_model("Route", at=(str, Field(json_schema_extra={"x-mcp-header": "A"})))],
        TypeAliasType("At", Annotated[Region, Field(json_schema_extra={"x-mcp-header": "A"})]),
    ],
)
def test_an_invalid_header_annotation_inside_a_model_is_refused_when_the_tool_is_added(hint):
    with pytest.raises(TypeError, match="x-mcp-header 'A"):
        server_with(taking(hint))


async def test_a_hint_that_is_never_defined_stops_the_server_from_starting():
    server = server_with(taking("Missing"))
    with pytest.raises(TypeError, match="hints of function cannot be resolved: name 'Missing'.*TYPE_CHECKING"):
        async with server.running():
            pass


async def test_a_hint_that_is_not_defined_is_refused_at_once_while_the_server_runs():
    async with (server := MCPServer()).running():
        with pytest.raises(TypeError, match="cannot be resolved"):
            server.add_tool(taking("Missing"))


@pytest.mark.timeout(600)
@pytest.mark.parametrize("version", ["this one, with strings", "3.14"])
async def test_a_hint_may_name_a_class_that_comes_later(version, tmp_path):
    source, interpreter = (ROOT / "tests/servers/later_classes.py.txt").read_text(), sys.executable
    if version == "3.14":
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--no-project", "--python", python(version), tmp_path / "venv"], check=True)
        subprocess.run([*uv, "pip", "install", "--python", tmp_path / "venv", ROOT], check=True)
        interpreter = shutil.which("python", path=tmp_path / "venv" / ("Scripts" if sys.platform == "win32" else "bin"))
    else:
        source = "from __future__ import annotations\n" + re.sub(
            r"(?m)^type ", "", source.replace("= list[Line]", "= list")
        )
    (tmp_path / "shop.py").write_text(source)
    async with Client([interpreter, tmp_path / "shop.py"]) as client:
        tools = (await client.list_tools()).tools
        assert [(tool.name, list(tool.input_schema["properties"])) for tool in tools] == [
            *[("add", ["line"]), ("ping", []), ("place", ["order", "lines"]), ("pack", ["parcel"]), ("latest", [])]
        ]
        order = {"lines": [{"count": 2}]}
        assert (await client.call_tool("add", {"line": {"count": "2"}})).structured_content == {"count": 2}
        assert (await client.call_tool("place", {"order": order, "lines": []})).structured_content == order
        assert (await client.call_tool("pack", {"parcel": order})).structured_content == order
        assert (await client.call_tool("latest")).structured_content == order
        assert (await client.read_resource("lines://3")).contents[0].text == '{"count":3}'
        assert (await client.get_prompt("describe", {"size": "big"})).messages[0].content.text == "BIG"


async def test_a_year_is_no_unix_time_and_true_is_not_one():
    class Level(enum.IntEnum):
        LOW = 1

    class Meeting(BaseModel):
        at: dt.datetime | None = None
        level: Level = Level.LOW
        floor: Literal[1, 2] = 2

    def plan(meeting: Meeting) -> str:
        return f"{meeting.at and meeting.at.year} {meeting.level} {meeting.floor}"

    (server := MCPServer("plans")).add_tool(plan)
    async with Client(server) as client:
        for wrong in ({"at": "2027"}, {"at": "20270102"}, {"at": 2027}, {"level": True}, {"floor": True}):
            result = await client.call_tool("plan", {"meeting": wrong})
            assert result.is_error and f"meeting.{next(iter(wrong))}: Input should be" in result.content[0].text
        for at in ("2027-01-02T09:00:00Z", "2027-01-02", 1798880400, "1798880400000"):
            result = await client.call_tool("plan", {"meeting": {"at": at, "level": 1, "floor": 1}})
            assert result.content[0].text == "2027 1 1"
