"""numpy, pandas and polars values come out as data."""

import dataclasses
import datetime as dt
import json
import sys
from decimal import Decimal
from typing import Annotated, Any

import numpy as np
import numpy.typing as npt
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra import numpy as arrays
from pydantic import BaseModel, ConfigDict, PlainSerializer

from briskmcp import Client, Context, MCPServer, types
from tests.server.returning import as_json, data_of, error_of, result_of
from tests.support.processes import run
from tests.support.wire import text_of

FINE = "1969-01-02T03:04:05.000000001"
FINE_COUNT = int(np.datetime64(FINE).astype("int64"))
RECORD = [("id", "i4"), ("at", "M8[ns]"), ("xy", "f4", (2,))]
SALES = pd.DataFrame({"city": ["a", "a", "b"], "year": [1, 2, 1], "sold": [5, 6, 7]})
ROWS = [{"city": "a", "year": 1, "sold": 5}, {"city": "a", "year": 2, "sold": 6}, {"city": "b", "year": 1, "sold": 7}]


class Holder(BaseModel):
    value: Any


@dataclasses.dataclass
class Summary:
    count: int
    ok: bool
    scores: list[float]
    last: dt.datetime | None
    notes: Any


@dataclasses.dataclass
class Table:
    rows: list


class Report(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    frame: pd.DataFrame
    size: Annotated[np.ndarray, PlainSerializer(lambda array: array.size, return_type=int)]


NUMPY = [
    (np.int64(3), 3),
    (np.uint64(2**64 - 1), 2**64 - 1),
    (np.bool_(False), False),
    (np.float32(0.5), 0.5),
    (np.longdouble(0.5), 0.5),
    (np.str_("a"), "a"),
    (np.datetime64("2027-01-02"), "2027-01-02"),
    (np.datetime64("2027-01-02T03:04:05", "ns"), "2027-01-02T03:04:05"),
    (np.datetime64(FINE), FINE),
    (np.datetime64("12027-01-02"), "12027-01-02"),
    (np.datetime64("NaT"), None),
    (np.array([1000, -1, "NaT"], "m8[ns]"), ["PT0.000001S", "-PT0.000000001S", None]),
    (np.timedelta64(3, "M"), "P3M"),
    (np.arange(2000), list(range(2000))),
    (np.array([[1, np.nan]], "f2"), [[1.0, None]]),
    (np.array([0.5], np.longdouble), [0.5]),
    (np.array(7), 7),
    (np.array(FINE, "M8[ns]"), FINE),
    (np.array([[FINE, "NaT"]], "M8[ns]"), [[FINE, None]]),
    (np.array([b"\xff"]), ["_w=="]),
    (np.array([np.int8(1), np.nan, {"a": np.arange(1)}, Decimal("1.10")], object), [1, None, {"a": [0]}, "1.10"]),
    (np.array([(1, FINE, (1, 2))], RECORD), [{"id": 1, "at": FINE, "xy": [1.0, 2.0]}]),
    (np.array([(1, FINE, (1, 2))], RECORD)[0], {"id": 1, "at": FINE, "xy": [1.0, 2.0]}),
    (np.rec.array([(1, "a")], names="n,s"), [{"n": 1, "s": "a"}]),
    (np.ma.array([1.0, 2.0, np.nan], mask=[0, 1, 0]), [1.0, None, None]),
    (np.ma.array([FINE, FINE], "M8[ns]", mask=[0, 1]), [FINE, None]),
    (np.ma.array([(1, 2)], [("a", int), ("b", int)], mask=[(0, 1)]), [{"a": 1, "b": None}]),
    (np.ma.masked, None),
    ({np.int64(1): np.dtype("f4")}, {"1": "float32"}),
]
PANDAS = [
    (SALES, ROWS),
    (SALES.set_index(["city", "year"]), ROWS),
    (SALES.set_index("city", drop=False), ROWS),
    (SALES.set_index(["city", "year"])["sold"], ROWS),
    (SALES[SALES.sold > 6], [{"index": 2, **ROWS[2]}]),
    (SALES[:0], []),
    (SALES.groupby("city").agg({"sold": ["min"]}), [{"city": "a", "sold,min": 5}, {"city": "b", "sold,min": 7}]),
    (SALES.city.value_counts(), {"a": 2, "b": 1}),
    (pd.Series([0, 0, 1]).value_counts(), {"0": 2, "1": 1}),
    (pd.Series([1, 1, 0]).value_counts(), {"1": 2, "0": 1}),
    (SALES.city[:0].value_counts(), {}),
    (SALES.sold, [5, 6, 7]),
    (SALES.columns, ["city", "year", "sold"]),
    (SALES.city.unique(), ["a", "b"]),
    (pd.Series([1, 2], index=["a", "a"]), [{"index": "a", "value": 1}, {"index": "a", "value": 2}]),
    (pd.Series([1], index=pd.to_datetime(["2027-01-02"])), {"2027-01-02T00:00:00": 1}),
    (pd.DataFrame([[1, 0.5]]), [{"0": 1, "1": 0.5}]),
    (pd.Series([1, None], dtype="Int64"), [1, None]),
    (pd.Series([0.5, None]), [0.5, None]),
    (pd.Series(["a", None], dtype="category"), ["a", None]),
    (pd.Series([Decimal("1.10"), pd.NA, [np.nan]]), ["1.10", None, [None]]),
    (pd.Series(pd.to_datetime([FINE, None], utc=True)), [FINE + "Z", None]),
    (pd.cut(pd.Series([1]), [0, 10]), ["(0, 10]"]),
    (pd.MultiIndex.from_tuples([("a", 1)]), [["a", 1]]),
    ([pd.Timestamp(FINE), pd.NaT, pd.NA, pd.Period("2027Q1")], [FINE, None, None, "2027Q1"]),
    ([pd.Timedelta(1), pd.Timedelta(seconds=9)], ["PT0.000000001S", "PT9S"]),
]
POLARS = [
    (pl.DataFrame(ROWS), ROWS),
    (pl.Series([0.5, None, float("nan")]), [0.5, None, None]),
    (pl.Series(["a", None], dtype=pl.Categorical), ["a", None]),
    (pl.Series([Decimal("1.10")]), ["1.10"]),
    (pl.Series([dt.date(2027, 1, 2)]), ["2027-01-02"]),
    (pl.Series([FINE_COUNT, None]).cast(pl.Datetime("ns")), [FINE, None]),
    (pl.Series([[-1], None]).cast(pl.List(pl.Duration("ns"))), [["-PT0.000000001S"], None]),
    (pl.Series([1]).cast(pl.Time), ["00:00:00.000000001"]),
    (pl.DataFrame({"s": [{"a": [1, None]}, None]}), [{"s": {"a": [1, None]}}, {"s": None}]),
    (pl.DataFrame({"a": [1]}).schema, {"a": "Int64"}),
]


@pytest.mark.parametrize(("value", "data"), NUMPY + PANDAS + POLARS, ids=lambda value: type(value).__name__)
async def test_a_value_comes_out_as_data_from_typed_and_untyped_tools(value, data):
    expected = as_json({"value": data})
    assert await data_of(Any, {"value": value}) == expected
    assert await data_of(dict[str, Any], {"value": value}) == expected
    assert await data_of(Holder, Holder(value=value)) == expected
    whole = types.CallToolResult(content=[], structured_content={"value": value})
    if not isinstance(value, np.ndarray) or value.dtype.kind != "S":  # msgspec has its own base64
        assert as_json((await result_of(Any, whole)).structured_content) == expected


@pytest.mark.parametrize(
    ("hint", "value", "data"),
    [
        (float, np.float32(0.5), 0.5),
        (int, np.int64(3), 3),
        (bool, np.bool_(True), True),
        (dict[str, int | float | bool], {"n": np.int64(2**60 + 1), "b": np.True_}, {"n": 2**60 + 1, "b": True}),
        (dict[int, int], {np.int64(1): np.int64(2)}, {"1": 2}),
        (list[float | None], np.array([0.5, np.nan]), [0.5, None]),
        (list[list[int]], np.eye(1, dtype=int), [[1]]),
        (list[int], (n for n in np.arange(2)), [0, 1]),
        (list, SALES, ROWS),
        (list[dict[str, Any]], pl.DataFrame(ROWS), ROWS),
        (list[int], SALES.sold[1:], [6, 7]),
        (list[float], pd.Series([1.0, 2.0], index=["a", "b"]), [1.0, 2.0]),
        (dict[str, int], SALES.city.value_counts(), {"a": 2, "b": 1}),
        (dt.datetime | None, pd.NaT, None),
        (float | None, np.ma.masked, None),
        (Table, {"rows": SALES}, {"rows": ROWS}),
        (pd.DataFrame, SALES, ROWS),
        (pl.DataFrame | None, pl.DataFrame(ROWS), ROWS),
        (dict[str, pd.Series], {"sold": SALES.sold}, {"sold": [5, 6, 7]}),
        (npt.NDArray[np.int64], np.arange(2), [0, 1]),
        (np.float32, np.float32(0.5), 0.5),
        (Report, Report(frame=SALES, size=np.arange(4)), {"frame": ROWS, "size": 4}),
        (
            Summary,
            Summary(np.int64(1), np.True_, np.array([0.5]), pd.NaT, iter([1])),
            {"count": 1, "ok": True, "scores": [0.5], "last": None, "notes": [1]},
        ),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_a_value_fits_the_type_that_its_data_fits(hint, value, data):
    assert await data_of(hint, value) == as_json(data)


@pytest.mark.parametrize("hint", [Any, pd.DataFrame])
async def test_a_frame_is_one_block_that_holds_every_row(hint):
    result = await result_of(hint, pd.DataFrame({"n": range(2000)}))
    assert [json.loads(block.text) for block in result.content] == [[{"n": n} for n in range(2000)]]


@pytest.mark.parametrize(
    ("hint", "value", "words"),
    [
        (Any, {"a": pd.DataFrame([[1, 2]], columns=["n", "n"])}, "result.a has two columns or index levels named 'n'"),
        (pd.DataFrame, pd.DataFrame([[1, 2]], columns=[1, "1"]), "result has two columns"),
        (Any, SALES.rename_axis("sold"), "named 'sold'"),
        (Any, pd.DataFrame({"a": [1, np.inf]}), "result.1.a is NaN or infinite"),
        (Any, pd.DataFrame({"a": [object()]}), "result.0.a is no data"),
        (dict, {"mean": np.float32("nan")}, "result.mean is NaN"),
        (float, np.complex128(1j), "result: "),
        (float, np.True_, "result: "),
        (int, np.True_, "should be a valid integer"),
        (Any, pl.DataFrame(ROWS).lazy(), "collect()"),
        (Any, pl.col("a"), "cannot be written as JSON"),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_what_cannot_come_out_whole_is_an_error(hint, value, words):
    assert words in await error_of(hint, value)


async def test_resources_prompts_logs_steps_and_handles_carry_the_same_data():
    value = {"rows": SALES, "n": np.int64(3), "cells": pl.Series([1, None])}
    data = {"rows": ROWS, "n": 3, "cells": [1, None]}
    server, lines = MCPServer("arrays", store="memory://"), []
    server.add_resource(lambda: value, "data://all")
    server.add_prompt(lambda: value, "prompt")

    def load() -> list[dict]:
        return SALES

    @server.tool(replay=True)
    async def work(ctx: Context) -> list:
        await ctx.info(value)
        handle = await ctx.create_handle(value)
        model = await ctx.create_handle(Holder(value=value))
        kept = [await ctx.read_handle(handle, dict), (await ctx.read_handle(model, Holder)).value]
        return [*kept, await ctx.step("all", lambda: value), await ctx.step("typed", load)]

    async with Client(server, log_level="info", logging_callback=lambda line: lines.append(line.data)) as client:
        assert (await client.call_tool("work")).structured_content == {"result": [data, data, data, ROWS]}
        assert json.loads((await client.read_resource("data://all")).contents[0].text) == data
        assert json.loads((await client.get_prompt("prompt")).messages[0].content.text) == data
    assert lines == [data]


async def test_a_server_imports_none_of_them():
    program = """
import asyncio, datetime, sys
from briskmcp import MCPServer
server = MCPServer("plain")
server.add_tool(lambda: {"day": datetime.date.min}, "today")
print(asyncio.run(server.call_tool("today", {})).is_error, {"numpy", "pandas", "polars"} & sys.modules.keys())
"""
    assert (await run(sys.executable, "-c", program)).stdout == "False set()\n"


NUMBERS = (
    arrays.boolean_dtypes() | arrays.integer_dtypes() | arrays.unsigned_integer_dtypes() | arrays.floating_dtypes()
)
SHAPES = arrays.array_shapes(min_dims=0, max_side=3)


@given(arrays.arrays(NUMBERS, SHAPES, elements={"allow_infinity": False}))
async def test_any_array_of_numbers_can_be_built_again_from_its_result(array):
    result = await result_of(dict, {"a": array})
    assert not result.is_error, text_of(result)
    np.testing.assert_array_equal(np.array(result.structured_content["a"], array.dtype), array, strict=True)


@given(st.lists(st.integers(-(2**62), 2**62), min_size=1, max_size=3))
async def test_any_time_keeps_its_nanoseconds(counts):
    times = np.array(counts, "M8[ns]")
    for value in (times, pd.Series(times), pl.Series(times)):
        assert np.array(json.loads(await data_of(Any, value)), "M8[ns]").tolist() == counts


CELLS = {
    "n": st.none() | st.integers(-(2**63), 2**63 - 1),
    "x": st.none() | st.floats(allow_nan=False, allow_infinity=False),
    "s": st.none() | st.text(),
    "b": st.none() | st.booleans(),
}


@given(st.lists(st.fixed_dictionaries(CELLS), max_size=4))
async def test_any_frame_gives_the_records_that_it_was_made_of(rows):
    rows = [{name: row[name] for name in CELLS} for row in rows]
    kinds = {"n": "Int64", "x": "float64", "s": "string", "b": "boolean"}
    frame = pd.DataFrame({name: pd.array([row[name] for row in rows], kind) for name, kind in kinds.items()})
    polar = pl.DataFrame(rows, {"n": pl.Int64, "x": pl.Float64, "s": pl.String, "b": pl.Boolean})
    assert await data_of(pd.DataFrame, frame) == await data_of(pl.DataFrame, polar) == as_json(rows)
