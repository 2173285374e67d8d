import asyncio
import json
import sys

import pytest

from tests.auth.conftest import issuer, own_logins, server  # noqa: F401
from tests.auth.issuer import edit_saved, saved_files, visit
from tests.auth.providers import Entra, listing, running
from tests.support.docs import runs
from tests.support.processes import free_port, run
from tests.support.programs import BRISKMCP

# ruff: noqa: F811


@pytest.fixture
def browser(tmp_path, monkeypatch):
    """The user's browser is a program that follows the issuer's redirect."""
    path = tmp_path / "browser"
    opener = "urllib.request.build_opener(urllib.request.ProxyHandler({}))"
    path.write_text(f"#!{sys.executable}\nimport sys, urllib.request\n{opener}.open(sys.argv[1])\n")
    path.chmod(0o755)
    monkeypatch.setenv("BROWSER", str(path))


@runs("docs/login.md", "whoami")
async def test_commands_use_the_login_from_login_to_logout_and_open_no_browser_themselves(
    example, issuer, server, browser
):
    done = await run(*BRISKMCP, "call", server.url, "whoami")
    assert (done.returncode, issuer.requests) == (4, []), done.stderr
    assert f"run `briskmcp login {server.url}`" in done.stderr

    example.replace("https://mcp.example.com/mcp", server.url)
    assert (await example.run_next()).stdout == f"Logged in to {server.url} at {issuer.url}, asking for read\n"
    assert (await example.run_next()).stdout == "ann\n"
    header = f"authorization: Bearer {issuer.token(server.url, sub='bob')}"
    assert (await run(*BRISKMCP, "call", server.url, "whoami", "-H", header)).stdout == "bob\n"

    done = await run(*BRISKMCP, "call", server.url, "write")
    assert f"run `briskmcp login {server.url} --scope 'read write'`" in done.stderr
    await run(*BRISKMCP, "login", server.url, "--scope", "read write")
    assert (await run(*BRISKMCP, "call", server.url, "write")).stdout == "read write\n"

    refresh_token = json.loads(saved_files()[0].read_text())["refresh_token"]
    assert "Logged out of" in (await example.run_next()).stdout
    assert (saved_files(), len(issuer.seen("revocation", token=refresh_token))) == ([], 1)
    assert (await run(*BRISKMCP, "logout", "--all")).stdout == "There was no saved login\n"


async def test_without_a_browser_the_address_is_pasted(issuer, server, http, tmp_path):
    (config := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"notes": {"url": server.url}}}))
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    options = ["--no-browser", "--client-id", "app", "--no-resource", "--audience", server.url]
    login = await asyncio.create_subprocess_exec(*BRISKMCP, "login", f"{config}:notes", *options, **pipes)
    address = await anext(line async for line in login.stderr if line.startswith(b"http"))
    ended_on = (await http.get(address.decode().strip())).headers["location"]
    output, _ = await login.communicate(f"\n {ended_on}\r\n".encode())
    assert (login.returncode, output.startswith(b"Logged in"), issuer.seen("registration")) == (0, True, [])
    assert (await run(*BRISKMCP, "call", f"{config}:notes", "whoami")).stdout == "ann\n"


async def test_with_nothing_to_paste_a_browser_on_this_machine_ends_the_login(server):
    pipes = {"stdin": asyncio.subprocess.DEVNULL, **dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.PIPE)}
    login = await asyncio.create_subprocess_exec(*BRISKMCP, "login", server.url, "--no-browser", **pipes)
    address = await anext(line async for line in login.stderr if line.startswith(b"http"))
    await visit(address.decode().strip())
    output, errors = await login.communicate()
    assert output.startswith(b"Logged in"), errors


@runs("docs/login.md", "--assume-pkce")
async def test_a_login_at_entra_is_made_and_refreshed_by_commands(example, browser):
    async with running(Entra) as entra, listing(entra.for_all_tenants, entra) as server:
        example.replace("https://mcp.example.com/mcp", server.url)
        example.replace("https://login.microsoftonline.com/TENANT_ID/v2.0", entra.url)
        example.replace("8976", str(free_port()))
        assert (await example.run_next()).stdout.startswith(f"Logged in to {server.url} at {entra.url}")
        edit_saved(refresh_at=1, access_token="expired")
        assert (await run(*BRISKMCP, "call", server.url, "whoami")).stdout == "ann\n"
    assert len(entra.refreshes()) == 1


async def test_parameters_are_added_to_the_authorization_request_or_left_out(issuer, server, browser, tmp_path):
    issuer.metadata["scopes_supported"] = ["offline_access"]
    config = write_entries(tmp_path / "mcp.json", notes={"url": server.url, "oauth": {"parameters": {"hd": "a.test"}}})
    assert "NAME=VALUE" in (await run(*BRISKMCP, "login", config, "--parameter", "prompt")).stderr
    await run(*BRISKMCP, "login", config, "--parameter", "prompt=", "--parameter", "hint=a=b&state=c")
    (said,) = issuer.seen("authorization", hd="a.test", hint="a=b&state=c")
    assert "prompt" not in said


async def test_a_login_that_the_server_does_not_take_is_no_success(issuer, server, browser):
    issuer.audience = "another server"
    done = await run(*BRISKMCP, "login", server.url)
    assert (done.returncode, done.stdout) == (4, ""), done.stderr
    assert "audience" in done.stderr


async def test_a_server_with_no_login_says_so(kitchen_url):
    assert "does not ask for a login" in (await run(*BRISKMCP, "login", kitchen_url)).stderr
    assert "Only a server with a URL" in (await run(*BRISKMCP, "login", "tests/servers/kitchen.py")).stderr


def write_entries(path, **entries):
    path.write_text(json.dumps({"mcpServers": entries}))
    return path


@runs("docs/login.md", "mcp.json:work")
async def test_two_entries_for_one_url_are_two_users_from_login_to_logout(example, issuer, server, browser, tmp_path):
    async def briskmcp(*arguments):
        return await run(*BRISKMCP, *arguments, cwd=tmp_path)

    config = write_entries(tmp_path / "mcp.json", work={"url": server.url}, personal={"url": server.url})
    assert "private window" not in (await example.run_next()).stderr
    issuer.user = "bob"
    assert "private window" in (await example.run_next()).stderr
    calls = [await briskmcp("call", f"mcp.json:{name}", "whoami") for name in ("work", "personal")]
    assert [done.stdout for done in calls] == ["ann\n", "bob\n"]

    personal, work = (f"{server.url} at {issuer.url} for {config}:{name}\n" for name in ("personal", "work"))
    assert (await example.run_next()).stdout == personal + work
    assert (await example.run_next()).stdout == f"Logged out of {work}Still logged in to {personal}"
    assert f"run `briskmcp login {config}:work`" in (await briskmcp("call", "mcp.json:work", "whoami")).stderr
    config.unlink()
    assert (await briskmcp("logout", "mcp.json:personal")).stdout == f"Logged out of {personal}"
    listing = await briskmcp("login", "--list")
    assert (listing.stdout, len(issuer.seen("revocation"))) == ("There is no saved login\n", 2)


async def test_an_accounts_login_serves_the_entries_that_name_it(issuer, server, browser, tmp_path):
    config = write_entries(tmp_path / "servers.conf", notes={"url": server.url, "oauth": {"account": "work"}})
    assert (await run(*BRISKMCP, "login", f"{config}:notes", "--account", "work")).returncode == 2
    await run(*BRISKMCP, "login", server.url, "--account", "work")
    assert (await run(*BRISKMCP, "call", f"{config}:notes", "whoami")).stdout == "ann\n"
    done = await run(*BRISKMCP, "logout", server.url, "--account", "work")
    assert done.stdout == f"Logged out of {server.url} at {issuer.url} for account work\n"


async def test_an_entry_that_turns_logins_off_neither_uses_nor_makes_one(server, browser, tmp_path):
    config = write_entries(tmp_path / "mcp.json", notes={"url": server.url, "oauth": False})
    await run(*BRISKMCP, "login", server.url)
    assert "HTTP 401" in (await run(*BRISKMCP, "call", config, "whoami")).stderr
    assert "would not use a login" in (await run(*BRISKMCP, "login", config)).stderr
