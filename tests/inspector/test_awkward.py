"""Forms send what they show, and no result is too much for the page."""

import json
import random
import re

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.inspector.dev import dev, opened
from tests.support.processes import served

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


async def test_a_number_is_mirrored_in_its_header_however_it_is_spelled(browser):
    with served(AWKWARD) as server, dev(server.url) as process:
        async with opened(browser, process) as inspector:
            await inspector.call("route", shard="1e3")
            await expect(inspector.result).to_contain_text("1000 by 1000")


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


async def test_the_wheel_over_a_number_scrolls_the_page(awkward):
    await awkward.page.set_viewport_size({"width": 1400, "height": 400})
    await awkward.choose("echo_number")
    await awkward.field("ratio").click()
    await awkward.page.keyboard.type("-74.01")
    await awkward.page.mouse.wheel(0, 100)
    await expect(awkward.page.locator("main")).not_to_have_js_property("scrollTop", 0)
    await expect(awkward.field("ratio")).to_have_value("-74.01")


async def test_a_number_goes_out_with_the_digits_that_were_typed_or_not_at_all(awkward):
    await awkward.call("echo_number", ratio="1,5")
    await expect(awkward.field("ratio")).to_have_js_property("validationMessage", "Write a number, such as 12 or -0.5.")
    for typed, sent in [("1.50", "1.50"), ("+.5", "0.5"), ("007", "7"), ("0", "0"), ("0." + "1" * 20,) * 2]:
        await awkward.call("echo_number", ratio=typed)
        await expect(awkward.result).to_contain_text(f'got {{"ratio": {json.loads(sent)}}}')
        await awkward.row("tools/call echo_number").click()
        await expect(awkward.exchange).to_contain_text(re.compile(f'"ratio": {sent}\n'))


@pytest.mark.parametrize(("typed", "name"), [("add", "add"), ("add t", "add_ticket"), ("tick", "tickets://open")])
async def test_enter_in_the_search_opens_the_best_match(awkward, typed, name):
    await expect(awkward.sidebar).to_contain_text("add_ticket")
    await awkward.page.keyboard.type(f"/{typed}\n")
    await expect(awkward.view.get_by_role("heading", level=1)).to_have_text(name)
    await expect(awkward.sidebar.get_by_role("button").first).to_have_text(name)


@pytest.mark.parametrize(("count", "presses"), [(50, 0), (700, 2)])
async def test_every_record_inside_a_result_can_be_reached(awkward, count, presses):
    await awkward.call("records", count=str(count))
    for _ in range(presses):
        await awkward.press("Show more", awkward.result)
    await expect(awkward.result.locator("table table td:first-child")).to_have_text(list(map(str, range(count))))
    await expect(awkward.result.get_by_role("cell", name="only in the last", exact=True)).to_be_attached()


async def test_a_list_of_choices_is_sent_in_the_order_of_its_ticks(awkward):
    await awkward.choose("echo_steps")
    for step in ("test", "lint", "build", "lint", "lint"):
        await awkward.field(step).click()
    for mode in ("JSON", "Form"):
        await awkward.press(mode, awkward.view.locator("form"))
    await awkward.press("Call")
    await expect(awkward.result).to_contain_text('got {"steps": ["test", "build", "lint"]}')


async def test_keys_that_are_numbers_keep_their_place_in_a_call_and_on_the_wire(awkward):
    await awkward.call("echo_years", totals='{"all": 3, "2026": 2, "2025": {"b": "\\"7\\":", "1": 1}}')
    await expect(awkward.result).to_contain_text('{"all": 3, "2026": 2, "2025": {"b": "\\"7\\":", "1": 1}}')
    await awkward.row("tools/call echo_years").click()
    await expect(awkward.exchange).to_contain_text('"all": 3, "2026": 2, "2025"')


async def test_a_result_is_shown_and_copied_as_it_was_sent(awkward):
    await awkward.call("years")
    await expect(awkward.result.get_by_role("rowheader")).to_have_text(["all", "2026", "2025"])
    await awkward.press("Copy", awkward.result)
    await expect(awkward.result).to_contain_text("Copied")
    copied = "".join((await awkward.page.evaluate("navigator.clipboard.readText()")).split())
    assert '"structuredContent":{"all":1.0,"2026":1.50,"2025":1E3}' in copied


async def test_any_json_keeps_its_order_and_spelling_through_the_page(awkward):
    generator = random.Random(16)
    words = ["0", "7", "2026", "a", "", ',\\"1\\":', "{", "__proto__", "-1", "01", "\\\\"]

    def written(depth):
        parts = [] if depth == 3 else [written(depth + 1) for _ in range(generator.randrange(4))]
        members = ",".join(f'"{key}":{part}' for key, part in zip(generator.sample(words, 3), parts, strict=False))
        numbers = ["1.0", "-0", "1e3", "0.10", "2", str(2**63 + 1)]
        leaves = [generator.choice(numbers), f'"{generator.choice(words)}"']
        return generator.choice([f"{{{members}}}", f"{{{members}}}", f"[{','.join(parts)}]", *leaves])

    texts = [written(0) for _ in range(500)]
    again = "(texts) => import('./json.js').then(({parse}) => texts.map((text) => JSON.stringify(parse(text))))"
    assert await awkward.page.evaluate(again, texts) == texts


async def test_members_that_come_from_all_of_and_references_get_their_fields(awkward):
    await awkward.call("echo_composed", start="2027-01-01", end="2027-01-31", size="5")
    await expect(awkward.result).to_contain_text('got {"start": "2027-01-01", "end": "2027-01-31", "size": 5}')
    await expect(awkward.field("size")).to_have_accessible_description("integer · 1 to 9 · required")


async def test_arguments_that_have_several_shapes_offer_each(awkward):
    await awkward.choose("echo_either")
    await awkward.field("text").fill("Hello")
    await awkward.field("address").fill("a@b.example")
    await awkward.field("Kind of arguments").select_option("sms")
    await awkward.field("phone").fill("555")
    for mode in ("JSON", "Form"):
        await awkward.press(mode, awkward.view.locator("form"))
    await expect(awkward.field("phone")).to_have_value("555")
    await awkward.press("Call")
    await expect(awkward.result).to_contain_text('got {"text": "Hello", "kind": "sms", "phone": "555"}')
