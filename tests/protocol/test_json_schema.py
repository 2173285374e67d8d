import asyncio

import pytest

from briskmcp.runtime.json_schema import compile_schema

SLOW = {"items": {"pattern": r"^(?:(a*)*\1(?=b)|a+c)$"}}
FITS, MISFITS = "a" * 12 + "c", "a" * 12 + "d"


async def test_a_check_that_is_given_up_lets_no_wrong_value_through_another():
    check = compile_schema(SLOW, trusted=False)
    wrong = asyncio.create_task(check.without_blocking([FITS] * 300 + [MISFITS], None))
    await asyncio.sleep(0)
    with pytest.raises(TimeoutError):
        await check.without_blocking([FITS] * 200_000, 0)
    assert "300: " in await wrong
    assert "does not match" in check([MISFITS])


@pytest.mark.parametrize("trusted", [True, False])
@pytest.mark.parametrize("schema", [{"type": 1}, {"pattern": "("}, {"$ref": "#/none"}, {"$schema": "urn:unknown"}])
def test_a_schema_that_cannot_be_used_is_refused_in_one_line(schema, trusted):
    with pytest.raises(ValueError, match=r"\A.+\Z"):
        compile_schema(schema, trusted=trusted)
