"""A large value that is wrong throughout is refused in little more memory than it takes itself."""

import json

import pytest

from tests.limits.rig import watching
from tests.support.memory import peak
from tests.support.processes import served
from tests.support.programs import ROOT

WORDS = ["a"] * 700_000
MOST = 350 * 2**20


def keys():
    return dict.fromkeys(map(str, range(400_000)), "a")


@pytest.fixture(scope="module")
def rig():
    with watching(served(ROOT / "tests/servers/choosy.py")) as watched:
        yield watched
        watched.posts.clear()  # each was closed by its test, on a loop that is gone


CASES = {
    "list": ("plain", lambda: {"ids": WORDS}, "ids.0: Input should be a valid integer"),
    "encoded list": ("plain", lambda: {"ids": json.dumps(WORDS)}, "ids.0: Input should be a valid integer"),
    "unknown arguments": ("plain", keys, "most of them unknown"),
    "list in a model": ("typed", lambda: {"batch": {"ids": WORDS}}, "batch.ids.0: "),
    "missing fields": ("typed", lambda: {"record": {"other": WORDS}}, "record.field0: Field required"),
    "unknown fields": ("typed", lambda: {"point": keys()}, "point: Input has more than 1000 fields"),
    "dict": ("typed", lambda: {"counts": keys()}, "counts.0: "),
    "named tuple": ("typed", lambda: {"pair": WORDS}, "pair"),
    "named tuple by keys": ("typed", lambda: {"pair": keys()}, "pair"),
    "union": ("typed", lambda: {"either": WORDS}, "either: Input fits none"),
    "heavy string": ("typed", lambda: {"anything": f"[{','.join(['[' * 100 + ']' * 100] * 40_000)}]"}, "max_buffered"),
    "deep string": ("typed", lambda: {"anything": "[" * 150 + "]" * 150}, "max_depth"),
    "schema": ("written", lambda: {"ids": WORDS}, "ids.0: "),
    "schema with alternatives": ("written_choice", lambda: {"ids": WORDS}, "not valid"),
}


@pytest.mark.parametrize("case", CASES)
async def test_wrong_arguments_are_refused_in_bounded_memory(rig, case):
    tool, arguments, words = CASES[case]
    result = (await rig.call("ann", tool, arguments()))["result"]
    assert result["isError"] and words in result["content"][0]["text"]
    assert peak(rig.process.popen.pid) < MOST


async def test_a_handle_for_something_else_is_refused_in_bounded_memory(rig):
    result = (await rig.call("ann", "mix_up", {"words": WORDS}))["result"]
    assert "is for something else" in result["content"][0]["text"]
    assert peak(rig.process.popen.pid) < MOST


async def test_a_wrong_answer_is_refused_in_bounded_memory(rig):
    asked = (await rig.call("ann", "ask"))["result"]
    answers = {key: {"action": "accept", "content": {"picks": WORDS}} for key in asked["inputRequests"]}
    reply = await rig.call("ann", "ask", requestState=asked["requestState"], inputResponses=answers)
    assert "picks.0: " in json.dumps(reply)
    assert peak(rig.process.popen.pid) < MOST
