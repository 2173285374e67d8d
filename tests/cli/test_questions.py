import asyncio
import os
import sys
from types import SimpleNamespace

import pytest

from briskmcp import types
from briskmcp.cli.terminal.keyboard import read_line
from briskmcp.cli.terminal.questions import terminal_elicitation

CONTEXT = SimpleNamespace(server="desk")


@pytest.fixture
def keyboard(monkeypatch):
    reading, writing = os.pipe()
    with open(reading) as stdin, open(writing, "wb", buffering=0) as keys:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield keys


def link(url):
    return types.ElicitRequestURLParams.model_validate({"mode": "url", "message": "Log in", "url": url})


async def test_a_question_that_was_withdrawn_does_not_swallow_the_next_line(keyboard):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(read_line("Withdrawn? "), 0.1)
    asyncio.get_running_loop().call_later(0.1, keyboard.write, b"the next message\n")
    assert await asyncio.wait_for(read_line("> "), 20) == "the next message"


async def test_input_that_cannot_be_read_cancels_a_question(monkeypatch):
    with open(os.devnull, "w") as as_under_nohup:
        monkeypatch.setattr(sys, "stdin", as_under_nohup)
        answer = await asyncio.wait_for(terminal_elicitation()(CONTEXT, link("https://a.test")), 20)
    assert answer.action == "cancel"


async def test_a_form_with_a_misshapen_schema_is_still_asked(keyboard):
    fields = {"tags": {"type": "array", "items": True}, "size": {"type": "integer", "anyOf": [None]}}
    form = SimpleNamespace(message="Fill it in", requested_schema={"properties": fields, "required": True})
    keyboard.write(b"yes\na, b\n3\nyes\n")
    assert (await terminal_elicitation()(CONTEXT, form)).content == {"tags": ["a", "b"], "size": 3}


async def test_questions_that_come_together_are_asked_one_after_the_other(keyboard):
    ask = terminal_elicitation()
    keyboard.write(b"yes\n\nno\n")
    both = asyncio.gather(ask(CONTEXT, link("https://a.test")), ask(CONTEXT, link("https://b.test")))
    assert [answer.action for answer in await asyncio.wait_for(both, 20)] == ["accept", "decline"]


@pytest.mark.parametrize(
    ("url", "shown"), [("https://a.test\\@b.test/", "Host:    a.test\n"), ("http://[", "not a web address")]
)
async def test_the_host_that_is_shown_is_the_one_that_a_browser_would_open(keyboard, capsys, url, shown):
    keyboard.write(b"no\n")
    assert (await terminal_elicitation()(CONTEXT, link(url))).action == "decline"
    assert shown in capsys.readouterr().err
