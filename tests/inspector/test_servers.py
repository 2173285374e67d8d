"""The page against our examples of the extensions, and against other people's servers."""

import json
import re
import shlex
import shutil
import sys

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.inspector.dev import TRACKER, dev, opened
from tests.support.processes import Process, eventually, served
from tests.support.programs import ROOT, npm_command

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.fixture(scope="module")
def everything_process(private_folders):
    with dev(shlex.join(npm_command("mcp-server-everything"))) as process:
        yield process


@pytest_asyncio.fixture(loop_scope="module")
async def everything(browser, everything_process):
    async with opened(browser, everything_process) as inspector:
        yield inspector


async def test_a_task_shows_its_status_and_can_be_cancelled(browser):
    with dev("examples/long_task.py", "--no-reload") as process:
        async with opened(browser, process) as inspector:
            await inspector.call("export", pages="1000")
            await expect(inspector.result.locator(".task")).to_contain_text("working")
            await expect(inspector.result).to_contain_text(re.compile(r"\d+ of 1000 · Copied page"))
            await inspector.press("Cancel")
            await expect(inspector.row("tasks/cancel")).to_contain_text("ok")
            await inspector.call("export", pages="2")
            await expect(inspector.result.locator(".task")).to_contain_text("completed")
            await expect(inspector.result.get_by_role("row", name="rows")).to_contain_text("203")


async def test_a_skills_file_is_read_and_gets_a_warning_once_it_has_changed(browser, tmp_path):
    shutil.copytree(ROOT / "examples/skills", tmp_path / "skills")
    shutil.copy(ROOT / "examples/skills_server.py", tmp_path)
    with dev(tmp_path / "skills_server.py", "--no-reload") as process:
        async with opened(browser, process) as inspector:
            await inspector.choose("plan-sprint")
            await inspector.press("SKILL.md")
            await expect(inspector.result).to_contain_text("name: plan-sprint")
            await expect(inspector.result.locator(".notice")).to_have_count(0)
            with (tmp_path / "skills/plan-sprint/SKILL.md").open("a") as file:
                file.write("One more line.")
            await inspector.press("SKILL.md")
            await expect(inspector.result).to_contain_text("One more line.")
            await expect(inspector.result.locator(".notice")).to_contain_text("failed verification")
            await expect(inspector.page.locator("#rows .row", has_text="resources/read")).to_have_count(2)


async def test_server_everything_answers_a_form_call_and_shows_an_image(everything):
    await everything.call("get-sum", a="2.5", b="40")
    await expect(everything.result).to_contain_text("42.5")
    await everything.call("get-tiny-image")
    await expect(everything.result.locator("img")).to_have_js_property("naturalWidth", 20)


async def test_server_everything_reports_progress(everything):
    await everything.call("trigger-long-running-operation", duration="100", steps="500")
    await expect(everything.result).to_contain_text(re.compile(r"\d+ of 500"))
    await everything.press("Cancel")
    await expect(everything.result).to_contain_text("Cancelled")


async def test_server_everything_asks_its_question_in_a_dialog(everything):
    await everything.call("trigger-elicitation-request")
    await everything.dialog.get_by_label("String", exact=True).fill("Ada")
    await everything.press("Accept", everything.dialog)
    await expect(everything.result).to_contain_text("Name: Ada")


async def test_server_everything_completes_an_argument_from_the_one_before(everything):
    await everything.choose("completable-prompt")
    await everything.field("department").fill("Engineering")
    await everything.field("name").fill("A")
    await expect(everything.view.locator('datalist option[value="Alice"]')).to_be_attached()


async def test_the_npm_example_app_works_through_the_bridge(browser):
    with dev(shlex.join([*npm_command("mcp-server-basic-vanillajs"), "--stdio"])) as process:
        async with opened(browser, process) as inspector:
            await inspector.call("get-time")
            time = inspector.app.locator("#server-time")
            await expect(time).to_have_text(re.compile(r"\d{4}-\d\d-\d\dT"))
            first = await time.inner_text()
            await inspector.press("Get Server Time", inspector.app)
            await expect(time).to_have_text(re.compile(rf"^(?!{first})\d{{4}}-"))
            await inspector.press("Send Message", inspector.app)
            await expect(inspector.view.locator(".said")).to_contain_text("This is message text.")
            await inspector.press("Send Log", inspector.app)
            await expect(inspector.log).to_contain_text("This is log text.")
            await inspector.press("Open Link", inspector.app)
            await expect(inspector.dialog).to_contain_text("https://modelcontextprotocol.io/")
            await inspector.press("Decline", inspector.dialog)
            # This app does not catch the refusal.
            await eventually(lambda: inspector.errors)
            assert "did not open the link" in inspector.errors.pop()


async def test_an_entry_of_a_config_file_keeps_its_tool_filter(browser, tmp_path):
    entry = {"command": sys.executable, "args": [str(ROOT / TRACKER)], "includeTools": ["list_tickets"]}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"tracker": entry}}))
    with dev(f"{tmp_path}/mcp.json:tracker", "--no-reload") as process:
        async with opened(browser, process) as inspector:
            tools = inspector.sidebar.get_by_role("region", name="Tools").get_by_role("button")
            await expect(tools).to_have_text(["list_tickets"])


@pytest.mark.parametrize(("transport", "path"), [("streamableHttp", "/mcp"), ("sse", "/sse")])
async def test_the_wire_pairs_requests_and_replies_on_the_older_http_transports(browser, transport, path):
    server = Process(*npm_command("mcp-server-everything"), transport, env={"PORT": "{port}"})
    with server, dev(server.origin + path) as process:
        async with opened(browser, process) as inspector:
            await inspector.call("echo", message="over the wire")
            await expect(inspector.row("tools/call echo").locator(".badge")).to_have_text("ok")
            await inspector.row("tools/call echo").click()
            await expect(inspector.exchange).to_contain_text("Echo: over the wire")


async def test_misshapen_lists_and_results_cost_only_themselves(browser):
    with dev(shlex.join([sys.executable, "tests/servers/sloppy.py"]), "--no-reload", "--timeout", "600") as process:
        async with opened(browser, process) as inspector:
            await expect(inspector.sidebar).to_contain_text("its prompts is text, not an array")
            await expect(inspector.row("not JSON-RPC")).to_be_attached()
            await inspector.call("odd", either="1", constructor="a")
            await expect(inspector.result).to_contain_text("hologram")
            await expect(inspector.result).to_contain_text("cannot read this as image/png")
            await inspector.choose("broken://{")
            await expect(inspector.view).to_contain_text("unmatched brace")
            await inspector.call("lost_app")
            await expect(inspector.view).to_contain_text("The app ui://lost cannot be shown: Not here")
            await inspector.choose("stale")
            await inspector.press("SKILL.md")
            await expect(inspector.result).to_contain_text("its digest differs")
            await inspector.call("flood")
            await expect(inspector.result).to_contain_text("This shows 200000 of 3000000 characters")
            await inspector.press("Show more", inspector.result)
            await expect(inspector.result).to_contain_text("This shows 400000 of 3000000 characters")
            await expect(inspector.log.locator(".line")).to_have_count(1000)


async def test_what_a_client_mends_or_leaves_out_is_shown_to_the_servers_author(browser):
    with dev(shlex.join([sys.executable, "tests/servers/sloppy.py"]), "--no-reload", "--timeout", "600") as process:
        async with opened(browser, process) as inspector:
            await inspector.sidebar.get_by_role("button", name=re.compile(r"Faults \d+")).click()
            left_out, mended = (inspector.view.locator(".card", has_text=re.compile(f"^{h}")) for h in ("Left", "Mend"))
            await expect(left_out).to_contain_text("tools[0] was left out")
            await expect(left_out).to_contain_text("not JSON-RPC was ignored")
            await expect(inspector.row("not JSON-RPC")).to_contain_text("1 fault")
            await expect(mended).to_contain_text("tools['php'].inputSchema.properties")
            await expect(inspector.row("tools/list")).to_contain_text(re.compile(r"\d+ faults"))
            await inspector.row("tools/list").click()
            await expect(inspector.exchange).to_contain_text("tools['php'].inputSchema.properties")
            await expect(inspector.exchange).to_contain_text('"properties": []')
            await inspector.call("cut_emoji")
            await expect(inspector.result).to_contain_text("half a surrogate pair")
            await expect(inspector.row("tools/call cut_emoji").locator(".badge")).to_have_text(["2 faults", "ok"])
            await inspector.press("JSON", inspector.result)
            await expect(inspector.result).to_contain_text(r"Party \ud83c")


async def test_a_protected_server_asks_for_a_login_and_no_secret_reaches_the_page_or_the_trace(browser, tmp_path):
    token = "hunter2" * 6
    (tmp_path / "locked.py").write_text(
        "from briskmcp import MCPServer, StaticTokenVerifier, get_access_token\n"
        f"mcp = MCPServer('locked', token_verifier=StaticTokenVerifier({{'{token}': 'deployer'}}))\n"
        "mcp.add_tool(lambda: get_access_token().client_id, 'who')\n"
    )
    with served(tmp_path / "locked.py") as server:
        with dev(server.url) as process:
            async with opened(browser, process) as inspector:
                await expect(inspector.page.locator("#trouble")).to_contain_text("briskmcp login")
        headers = ["-H", f"Authorization: Bearer {token}", "-H", "X-Key: hunter2"]
        with dev(f"{server.url}?key=hunter2", "--trace", *headers) as process:
            async with opened(browser, process) as inspector:
                await inspector.call("who")
                await expect(inspector.result).to_contain_text("deployer")
                await inspector.row("tools/call who").click()
                await expect(inspector.exchange).to_contain_text("Mcp-Name: who")
                await eventually(lambda: "Mcp-Name: who" in process.log)
                assert "hunter2" not in await inspector.page.content() + process.log
