"""The wire marks what failed, and opens at the cause."""

import re
from contextlib import ExitStack

import pytest
from playwright.async_api import expect

from tests.inspector.dev import dev, opened
from tests.support.processes import free_port, served

pytestmark = pytest.mark.asyncio(loop_scope="module")
FAILING = "tests/inspector/failing_server.py"


async def opens_at(inspector, row, outcome, cause):
    await expect(inspector.row(row).locator(".badge.bad")).to_have_text(outcome)
    await inspector.row(row).click()
    await expect(inspector.exchange.locator(".notice.bad")).to_contain_text(cause)
    await expect(inspector.exchange.locator(".notice.bad")).to_be_in_viewport()


@pytest.mark.parametrize("protocol", ["auto", "legacy"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_call_that_fails_or_kills_its_server_is_marked_with_the_cause(browser, transport, protocol):
    with ExitStack() as stack:
        target = FAILING if transport == "stdio" else stack.enter_context(served(FAILING)).url
        process = stack.enter_context(dev(target, "--no-reload", "--protocol", protocol))
        async with opened(browser, process) as inspector:
            await inspector.call("refuse")
            await opens_at(inspector, "tools/call refuse", "tool error", "No such order")
            await inspector.call("hang")
            await expect(inspector.row("tools/call hang")).to_contain_text("open")
            await inspector.press("Cancel")
            await expect(inspector.row("tools/call hang")).to_contain_text("cancelled")
            await inspector.call("die")
            await opens_at(inspector, "tools/call die", "failed", "code 3" if transport == "stdio" else target)
            await expect(inspector.page.locator("#rows .row", has_text="tools/call die")).to_have_count(1)
            if transport == "http":
                await inspector.call("refuse")
                await opens_at(inspector, "tools/call refuse", "failed", target)


async def test_a_server_that_is_down_is_marked_with_the_cause(browser):
    port = free_port()
    with dev(f"http://127.0.0.1:{port}/mcp") as process:
        async with opened(browser, process) as inspector:
            await opens_at(inspector, "server/discover", "failed", f"127.0.0.1:{port}")


async def test_a_failed_task_marks_its_last_poll_and_the_call_that_started_it(browser):
    with dev(FAILING, "--no-reload") as process:
        async with opened(browser, process) as inspector:
            for tool, outcome, cause in [
                ("task_that_refuses", "tool error", "No such order"),
                ("task_that_fails", "task failed", "The oven is off"),
            ]:
                await inspector.call(tool)
                await opens_at(inspector, f"tools/call {tool}", outcome, cause)
                await opens_at(inspector, re.compile("tasks/get"), outcome, cause)
