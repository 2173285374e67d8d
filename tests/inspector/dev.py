"""`briskmcp dev` in a process of its own, and its page as a user works it."""

import re
from contextlib import asynccontextmanager

from playwright.async_api import expect

from tests.support.processes import Process, eventually
from tests.support.programs import BRISKMCP

PATIENCE_MS = 60_000
SHOWCASE = "tests/servers/showcase.py"
TRACKER = "examples/sprint_tracker.py"
expect.set_options(timeout=PATIENCE_MS)


def dev(target, *options, **settings):
    return Process(*BRISKMCP, "dev", target, "--port", "{port}", "--no-open", *options, **settings)


async def address_of(process):
    return (await eventually(lambda: re.search(r"http://\S+#token=\S+(?=\n)", process.log), 60))[0]


class Inspector:
    def __init__(self, page):
        self.page = page
        self.errors = []
        page.on("pageerror", lambda error: self.errors.append(error.message))
        self.view = page.locator("main > article:visible")
        self.result = self.view.get_by_role("region", name="Result").last
        self.dialog = page.get_by_role("dialog")
        self.sidebar = page.get_by_role("navigation")
        self.status = page.locator("#status")
        self.log = page.locator("#log")
        self.exchange = page.locator("#exchange")
        self.app = self.view.locator(".app:visible").frame_locator("iframe").frame_locator("iframe")

    async def choose(self, name):
        await self.sidebar.get_by_role("button", name=name, exact=True).click()

    def field(self, name):
        return self.view.get_by_label(name, exact=True)

    async def press(self, label, within=None):
        await (within or self.view).get_by_role("button", name=label, exact=True).click()

    async def call(self, tool, **texts):
        await self.choose(tool)
        for name, text in texts.items():
            await self.field(name).fill(text)
        await self.press("Call")

    async def stop_time(self):
        """For a page that was opened with `fake_clock`. The jump ahead is more than any machine takes to get there."""
        await self.page.clock.pause_at(await self.page.evaluate("Date.now()") / 1000 + 600)

    async def answer(self, label, text):
        """Types into a question once it takes answers, and presses Enter."""
        await expect(self.dialog.get_by_role("button", name="Decline")).to_be_enabled()
        await self.dialog.get_by_label(label).fill(text)
        await self.page.keyboard.press("Enter")

    def row(self, text):
        return self.page.locator("#rows .row", has_text=text).last


@asynccontextmanager
async def opened(browser, address, fake_clock=False, **options):
    """Fails the test if a script of the page throws."""
    async with await browser.new_context(**{"viewport": {"width": 1400, "height": 850}, **options}) as context:
        context.set_default_timeout(PATIENCE_MS)
        if fake_clock:
            await context.clock.install()
        inspector = Inspector(await context.new_page())
        await inspector.page.goto(address if isinstance(address, str) else await address_of(address))
        yield inspector
        assert inspector.errors == [], inspector.errors
