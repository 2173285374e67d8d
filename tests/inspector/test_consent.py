"""Consent takes a deliberate act, and a call happens once."""

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.inspector.dev import TRACKER, dev, opened
from tests.inspector.test_apps import in_app

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.fixture(scope="module")
def asking_process(private_folders):
    with dev("tests/inspector/asking_server.py", "--no-reload") as process:
        yield process


@pytest_asyncio.fixture(loop_scope="module")
async def asking(browser, asking_process):
    """The page's time stands still once a test calls `stop_time`, so "at once" holds on a busy machine."""
    async with opened(browser, asking_process, fake_clock=True) as inspector:
        yield inspector


async def centre_of(locator):
    box = await locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def accept_button(inspector):
    return inspector.dialog.get_by_role("button", name="Accept")


async def declined(inspector, result="decline"):
    await inspector.page.clock.resume()
    await inspector.press("Decline", inspector.dialog)
    await expect(inspector.result.locator(".body")).to_have_text(result)


async def test_enter_that_is_pressed_again_or_held_does_not_close_the_sprint(browser):
    with dev(TRACKER, "--no-reload") as process:
        async with opened(browser, process) as inspector:
            keys = inspector.page.keyboard
            await inspector.choose("close_sprint")
            await inspector.field("sprint").fill("s1")
            await keys.down("Enter")
            await expect(inspector.dialog).to_contain_text("Close s1")
            await keys.down("Enter")
            await keys.up("Enter")
            await expect(accept_button(inspector)).to_be_enabled()
            for key in ("Enter", "Space", "Control+Enter"):
                await keys.press(key)
            await inspector.press("Decline", inspector.dialog)
            await expect(inspector.result).to_contain_text("s1 stays open.")


async def test_a_question_is_read_out_and_answered_with_the_keyboard_alone(asking):
    await asking.call("shred")
    await expect(asking.dialog).to_have_accessible_name("asking asks Shred it, part 1?")
    await expect(asking.dialog.get_by_role("heading", level=1)).to_be_focused()
    await expect(accept_button(asking)).to_be_enabled()
    for _ in ("Form", "JSON", "reason"):
        await asking.page.keyboard.press("Tab")
    await expect(asking.dialog.get_by_label("reason")).to_be_focused()
    await asking.page.keyboard.press("Enter")
    await expect(asking.result).to_contain_text("accept")
    await expect(asking.view.get_by_role("button", name="Call")).to_be_focused()


async def test_a_screen_readers_click_with_no_key_or_pointer_consents(asking):
    await asking.call("shred")
    await expect(accept_button(asking)).to_be_enabled()
    await accept_button(asking).evaluate("(button) => button.click()")
    await expect(asking.result).to_contain_text("accept")


async def test_typing_that_goes_on_into_a_question_does_not_answer_it(asking):
    await asking.stop_time()
    await asking.call("shred")
    await expect(asking.dialog).to_be_visible()
    for key in ("Tab", "Tab", "Tab", "a", "Enter", "Tab", "Space", "b", "Enter"):
        await asking.page.clock.run_for(300)
        await asking.page.keyboard.press(key)
    await declined(asking)


async def test_a_click_on_a_button_that_has_just_appeared_is_no_answer(asking):
    await asking.stop_time()
    await asking.call("shred")
    await asking.page.mouse.click(*await centre_of(accept_button(asking)))
    await declined(asking)


async def test_a_slow_double_click_does_not_answer_the_next_question_too(asking):
    await asking.call("shred", times="2")
    await accept_button(asking).click()
    await expect(asking.dialog).to_contain_text("part 2")
    await expect(accept_button(asking)).to_be_enabled()
    await asking.page.mouse.down(click_count=2)
    await asking.page.mouse.up(click_count=2)
    await declined(asking, "accept decline")


async def test_a_held_escape_cancels_one_question(asking):
    await asking.call("shred", times="2")
    await expect(asking.dialog).to_contain_text("part 1")
    await asking.page.keyboard.down("Escape")
    await expect(asking.dialog).to_contain_text("part 2")
    await asking.page.keyboard.down("Escape")
    await declined(asking, "cancel decline")


async def test_a_second_question_waits_its_turn_and_then_needs_its_own_pause(asking, browser, asking_process):
    async with opened(browser, asking_process) as other:
        await other.call("shred_late")
        await asking.call("shred")
        await expect(accept_button(asking)).to_be_enabled()
        await asking.page.evaluate("import('./api.js').then(({request}) => request('tools/call', {name: 'release'}))")
        await expect(asking.row("tools/call shred_late")).to_contain_text("input_required")
        await expect(asking.page.locator("dialog h1")).to_have_text(["Shred it, part 1?"])
        await asking.stop_time()
        await other.press("Decline", other.dialog)
        await expect(asking.dialog).to_contain_text("Shred the rest?")
        await asking.page.mouse.click(*await centre_of(accept_button(asking)))
        await other.press("Cancel", other.dialog)
        await expect(other.result.locator(".body")).to_have_text("cancel")


async def test_an_apps_link_does_not_open_under_a_click_that_was_meant_for_the_app(asking, asking_process):
    await asking.call("app")
    await expect(asking.app.locator("#heard")).to_contain_text("tool-result")
    await asking.stop_time()
    opens = "(url) => void ask('ui/open-link', {url}).then((reply) => heard.append(JSON.stringify(reply)))"
    await in_app(asking, opens, f"{asking_process.origin}/icon.svg")
    for button in ("left", "middle"):
        await asking.page.mouse.click(*await centre_of(asking.dialog.get_by_role("link")), button=button)
    await asking.page.clock.resume()
    await asking.press("Decline", asking.dialog)
    await expect(asking.app.locator("#heard")).to_contain_text("did not open the link")
    assert asking.page.context.pages == [asking.page]


@pytest.mark.parametrize("tool", ["book", "book_as_task"])
async def test_an_answer_that_does_not_fit_leaves_the_dialog_with_the_reason_and_the_answers(asking, tool):
    await asking.call(tool)
    name, seats, arrives = (asking.dialog.get_by_label(label) for label in ("name", "seats", "arrives"))
    await seats.fill("4")
    for field, text, reason in [
        (name, "Al", "shorter than 3 characters"),
        (arrives, "noon", "shorter than 3 characters"),
        (name, "Alma", "such as 2027-01-31T09:30:00Z"),
    ]:
        await field.fill(text)
        await accept_button(asking).click()
        await expect(asking.dialog).to_contain_text(reason)
        await expect(field).to_have_value(text)
    await arrives.clear()
    await expect(asking.dialog.get_by_role("button", name="Send anyway")).to_have_count(0)
    await accept_button(asking).click()
    await expect(asking.result).to_contain_text("4 for Alma")


@pytest.mark.parametrize(("tool", "name"), [("book", "Root"), ("book", "Al"), ("book_as_task", "Al")])
async def test_an_answer_that_the_server_refuses_is_asked_for_again(asking, tool, name):
    await asking.call(tool)
    await asking.dialog.get_by_label("name").fill(name)
    await asking.dialog.get_by_label("seats").fill("2")
    await accept_button(asking).click()
    if name == "Al":
        await asking.press("Send anyway", asking.dialog)
    await expect(asking.dialog).to_contain_text("The server refused this answer")
    await expect(asking.dialog.get_by_label("name")).to_have_value(name)
    await asking.dialog.get_by_label("name").fill("Rosa")
    await accept_button(asking).click()
    await expect(asking.result).to_contain_text("2 for Rosa")


async def calls_made(inspector, label):
    """Calls reach the server in order, so one more call gives the count."""
    await inspector.call("count", label=label)
    await expect(inspector.view.locator('[aria-busy="true"]')).to_have_count(0)
    return int((await inspector.result.locator("pre").inner_text()).split()[1]) - 1


async def test_a_double_click_calls_once(asking):
    await asking.choose("count")
    await asking.field("label").fill("double click")
    await asking.view.get_by_role("button", name="Call").dblclick()
    assert await calls_made(asking, "double click") == 1


@pytest.mark.parametrize("key", ["Enter", "Space"])
async def test_a_key_that_is_pressed_twice_or_held_calls_once(asking, key):
    await asking.choose("count")
    await asking.field("label").fill(key)
    await asking.view.get_by_role("button", name="Call").focus()
    await asking.stop_time()
    await asking.page.keyboard.press(key)
    for _ in range(3):
        await asking.page.keyboard.down(key)
    await asking.page.keyboard.up(key)
    assert await calls_made(asking, key) == 1


async def test_enter_twice_in_the_search_opens_a_tool_and_does_not_call_it(asking):
    await expect(asking.sidebar).to_contain_text("count")
    await asking.stop_time()
    await asking.page.keyboard.type("/count\n\n")
    assert await calls_made(asking, "search") == 0
