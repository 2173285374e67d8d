"""Forms send what they show, and no result is too much for the page."""

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.inspector.dev import dev, opened

pytestmark = pytest.mark.asyncio(loop_scope="module")
AWKWARD = "tests/inspector/awkward_server.py"


@pytest.fixture(scope="module")
def awkward_process(private_folders):
    with dev(AWKWARD, "--no-reload") as process:
        yield process


@pytest_asyncio.fixture(loop_scope="module")
async def awkward(browser, awkward_process):
    async with opened(browser, awkward_process, permissions=["clipboard-read", "clipboard-write"]) as inspector:
        yield inspector


async def test_a_default_that_no_control_can_hold_is_sent_unchanged(awkward):
    await awkward.call("echo_defaults")
    await expect(awkward.field("lives")).to_have_value("3")
    await expect(awkward.result).to_contain_text(
        r'got {"ending": "\r\n", "order": ["b", "a"], "blanks": ["", "x"], "cat": {"lives": 3, "name": null}}'
    )


async def test_a_required_field_that_allows_null_sends_it_when_empty(awkward):
    await awkward.call("echo_unions")
    await expect(awkward.result).to_contain_text('got {"note": null, "tags": null, "either": 1}')
    await expect(awkward.view.locator(".traits")).to_have_text(
        ["string or null", "array or null", "integer or string or object"]
    )


async def test_a_whole_float_stays_a_float_in_the_call_and_on_the_wire(awkward):
    await awkward.call("echo_number", ratio="2.0")
    await expect(awkward.result).to_contain_text('got {"ratio": 2.0}')
    await awkward.press("JSON", awkward.view.locator("form"))
    await awkward.field("Arguments as JSON").fill('{"ratio": 3.0}')
    await awkward.press("Call")
    await expect(awkward.result).to_contain_text('got {"ratio": 3.0}')
    await awkward.row("tools/call echo_number").click()
    await expect(awkward.exchange).to_contain_text('"ratio": 3.0')


async def test_an_email_address_is_sent_as_typed(awkward):
    await awkward.call("echo_email", to="a@bücher.example")
    await expect(awkward.result).to_contain_text(r"a@b\u00fccher.example")


async def test_a_field_with_completions_keeps_the_lines_that_are_pasted(awkward):
    await awkward.choose("review")
    await awkward.page.evaluate(r"navigator.clipboard.writeText('if x:\n  y')")
    await awkward.field("code").fill("()")
    for key in ("ArrowLeft", "Control+v", "Enter"):
        await awkward.page.keyboard.press(key)
    await expect(awkward.result).to_contain_text(r'got "(if x:\n y)"')


async def test_a_field_with_completions_starts_a_line_on_shift_and_enter(awkward):
    await awkward.choose("review")
    await awkward.field("code").focus()
    for key in ("a", "Shift+Enter", "b", "Enter"):
        await awkward.page.keyboard.press(key)
    await expect(awkward.result).to_contain_text(r'got "a\nb"')


@pytest.mark.parametrize(("tool", "note"), [("matrix", "300 of 400 rows"), ("blocks", "300 of 5000 blocks")])
async def test_a_large_result_is_shown_in_part(awkward, tool, note):
    await awkward.call(tool)
    await expect(awkward.result.get_by_text(note)).to_have_count(1)
    assert await awkward.result.locator("*").count() < 20_000


async def test_a_call_shows_its_latest_log_line(awkward):
    await awkward.call("chatter")
    await expect(awkward.result.get_by_text("line 39")).to_be_in_viewport()


async def test_a_schema_that_requires_itself_gets_a_form_of_bounded_size(awkward):
    await awkward.choose("endless")
    await expect(awkward.view.get_by_role("heading", level=1)).to_have_text("endless")
    assert 0 < await awkward.view.locator(".field").count() < 5000


async def test_the_log_says_why_a_tool_is_missing(awkward, awkward_process):
    await expect(awkward.log).to_contain_text("tools['schemaless'] was left out")
    assert "tools['schemaless'] was left out" in awkward_process.log
