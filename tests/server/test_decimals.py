"""A Decimal parameter gets the number that was sent, or the caller is told to send a string."""

import json
from decimal import Decimal

import pytest
from hypothesis import given, strategies
from pydantic import BaseModel

from briskmcp import MCPServer
from tests.support.wire import headers_for, serving, tool_call


class Line(BaseModel):
    price: Decimal


mcp = MCPServer(store="memory://")


@mcp.tool
async def pay(amount: Decimal = Decimal(0), lines: list[Line] = [], ratio: float = 0) -> str:  # noqa: B006
    return str(lines[0].price if lines else amount)


async def paid(http, arguments):
    body = tool_call("pay", "HERE")
    async with serving(mcp) as url:
        reply = await http.post(url, content=json.dumps(body).replace('"HERE"', arguments), headers=headers_for(body))
    return reply.json()["result"]["content"][0]["text"]


@pytest.mark.parametrize("number", ["1.123456789012345678", "1.000000000000000001", "12345678901234567.5"])
async def test_a_number_that_a_float_would_round_is_refused(http, number):
    assert await paid(http, f'{{"amount": "{number}"}}') == number
    assert "amount: A JSON number keeps only 15 digits, so send it as a string" in await paid(
        http, f'{{"amount": {number}}}'
    )
    assert "lines.0.price: " in await paid(http, f'{{"lines": [{{"price": {number}}}]}}')
    assert "lines.0.price: " in await paid(http, '{"lines": "[{\\"price\\": 1.123456789012345678}]"}')


@pytest.mark.parametrize(
    "number", ["19.99", "0.000000123456789012345", "123456789012345678901234567890", "1.50000000000000000"]
)
async def test_other_numbers_are_exact(http, number):
    assert Decimal(await paid(http, f'{{"amount": {number}, "ratio": 0.30000000000000004}}')) == Decimal(number)


@given(strategies.floats(allow_nan=False, allow_infinity=False))
async def test_a_float_is_exact_or_refused(number):
    result = await mcp.call_tool("pay", {"amount": number})
    text = result.content[0].text
    assert "send it as a string" in text if result.is_error else Decimal(text) == Decimal(repr(number))


async def test_a_number_inside_a_decoded_string_is_refused_too(http):
    assert "lines.0.price: " in await paid(http, '{"lines": "[{\\"price\\": 1.000000000000000001}]"}')


async def test_decoding_a_string_does_not_hide_the_digits_of_another_argument(http):
    assert "amount: " in await paid(http, '{"lines": "[]", "amount": 1.000000000000000001}')
