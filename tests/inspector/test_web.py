"""Who may call the back end, and the command's own checks."""

import socket
import sys

import pytest

from tests.inspector.dev import TRACKER, address_of
from tests.support.docs import runs
from tests.support.processes import eventually, run
from tests.support.programs import BRISKMCP

PAGE = {"page": "test"}


@pytest.fixture
async def bearer(showcase_process):
    return {"authorization": "Bearer " + (await address_of(showcase_process)).partition("token=")[2]}


@pytest.fixture
async def sandbox(showcase_process, bearer, http):
    entered = await http.post(f"{showcase_process.origin}/api/enter", json=PAGE, headers=bearer)
    return f"http://127.0.0.1:{entered.json()['sandboxPort']}"


@pytest.mark.parametrize("action", ["enter", "events", "start", "cancel", "answer", "reconnect"])
async def test_every_action_needs_the_token(showcase_process, http, action):
    for headers in ({}, {"authorization": "Bearer None"}, {"authorization": b"Bearer \xff"}):
        response = await http.post(f"{showcase_process.origin}/api/{action}", json=PAGE, headers=headers)
        assert response.status_code == 401


async def test_only_the_pages_own_host_and_origin_are_served(showcase_process, bearer, sandbox, http):
    async def status(url, **headers):
        return (await http.post(f"{url}/api/enter", json=PAGE, headers=bearer | headers)).status_code

    page = showcase_process.origin
    assert await status(page, origin=page) == 200
    assert [await status(page, origin=origin) for origin in (sandbox, "null", "https://site.example")] == [403] * 3
    assert [await status(url, host=f"site.example:{showcase_process.port}") for url in (page, sandbox)] == [421] * 2
    assert await status(sandbox) == 404


async def test_the_page_is_served_under_a_strict_policy_and_nothing_beside_it(showcase_process, http):
    policy = (await http.get(showcase_process.origin)).headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    for path in ("/sandbox.html", "/%2e%2e/web.py"):
        assert (await http.get(showcase_process.origin + path)).status_code == 404


async def test_declared_domains_cannot_add_to_the_sandboxs_policy(showcase_process, sandbox, http):
    declared = '{"resourceDomains": ["https://cdn.example", "*", "\'unsafe-eval\'", "a; connect-src *"]}'
    policy = (await http.get(sandbox, params={"csp": declared})).headers["content-security-policy"]
    assert "script-src 'self' 'unsafe-inline' https://cdn.example;" in policy and "*" not in policy
    assert policy.endswith(f"frame-ancestors {showcase_process.origin}")
    assert (await http.get(sandbox, params={"csp": "["})).status_code == 400


@pytest.mark.parametrize("body", [b"{", b"[]", b'{"page": "a", "operation": "none"}'])
async def test_a_malformed_request_is_refused_with_the_reason(showcase_process, bearer, http, body):
    response = await http.post(f"{showcase_process.origin}/api/start", content=body, headers=bearer)
    assert response.status_code == 400 and response.text.startswith("The request cannot be read: ")


@runs("docs/inspector.md", "briskmcp dev")
async def test_the_manuals_command_opens_a_browser_with_an_address_that_works_once(example, http, tmp_path):
    opener = tmp_path / "browser"
    opener.write_text(f"#!{sys.executable}\nimport sys\nopen({str(tmp_path / 'url')!r}, 'w').write(sys.argv[1])")
    opener.chmod(0o700)
    example.replace("briskmcp dev", "briskmcp dev --port {port}")
    with example.serving(env={"BROWSER": opener}) as process:
        given = await eventually(lambda: (tmp_path / "url").exists() and (tmp_path / "url").read_text(), 60)
        ticket = {"authorization": "Bearer " + given.partition("token=")[2]}
        first, second = [await http.post(f"{process.origin}/api/enter", json=PAGE, headers=ticket) for _ in range(2)]
        assert (await address_of(process)).endswith(first.json()["token"])
        assert second.status_code == 401


async def test_a_missing_file_and_a_taken_port_are_told_in_the_terminal():
    done = await run(*BRISKMCP, "dev", "nowhere.py", "--no-open")
    assert done.returncode == 2 and "nowhere.py is not a Python file" in done.stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = await run(*BRISKMCP, "dev", TRACKER, "--no-open", "--port", taken.getsockname()[1])
    assert done.returncode == 2 and "give another --port" in done.stderr
