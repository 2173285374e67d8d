"""What is kept on disk, where a file that is open can be neither replaced nor deleted."""

import asyncio
import json
import subprocess
import sys

import pytest

from briskmcp import Client, OAuth, RemoteError
from briskmcp.store.sqlite.presence import locks
from tests.auth.conftest import issuer, server  # noqa: F401
from tests.auth.issuer import edit_saved, saved_files, visit, whoami
from tests.extensions.test_task_recovery import begin, site  # noqa: F401
from tests.support.processes import eventually, run
from tests.support.programs import BRISKMCP
from tests.support.wire import text_of
from tests.windows.inside.programs import SERVER

# ruff: noqa: F811


async def test_a_killed_workers_tasks_are_taken_over_through_the_sqlite_store(site, tmp_path):
    store = f"sqlite:///{tmp_path / 'store.db'}"
    doomed, survivor = site.worker(store), site.worker(store)
    async with Client(doomed.url) as client:
        finished = await client.start_task("add", {"a": 1, "b": 2})
        await client.wait_task(finished.task_id)
        resumable, once = await begin(client, "resumable", "r"), await begin(client, "once", "o")
    doomed.kill()
    site.open_gate()
    async with Client(survivor.url) as client:
        assert text_of(await client.wait_task(finished.task_id)) == "3"
        first, second = (await client.wait_task(resumable)).structured_content["result"]
        with pytest.raises(RemoteError, match="worker died"):
            await client.wait_task(once)
    assert (first != second, sorted(site.effects)) == (True, ["o began", "r first", "r second"])


ATTENDS = """
import sys
from pathlib import Path
from briskmcp.store.sqlite.presence import locks

locks.hold(Path(sys.argv[1]), "f" * 16)
print(flush=True)
sys.stdin.read()
"""


async def test_a_workers_lock_tells_whether_its_process_is_there(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", ATTENDS, store := tmp_path / "store.db"], **pipes) as worker:
        worker.stdout.readline()
        assert [locks.is_held(store, name * 16) for name in "fe"] == [True, False]
    await eventually(lambda: locks.is_held(store, "f" * 16) is False)


COUNTER = """
import asyncio
from briskmcp import MCPServer

print(asyncio.run(MCPServer("counter").worker.store.increment("runs", ttl=600)))
"""


async def test_a_server_has_one_default_store_however_its_path_is_spelt(tmp_path):
    (file := tmp_path / "counter.py").write_text(COUNTER)
    # VS Code writes a drive's letter small, and everything else large.
    spellings = [file, str(file)[0].lower() + str(file)[1:], file.with_name("COUNTER.py")]
    assert [(await run(sys.executable, path)).stdout.strip() for path in spellings] == ["1", "2", "3"]


async def log_in(server):
    async with Client(server.url, auth=OAuth(redirect_handler=visit)) as client:
        assert await whoami(client) == "ann"


async def test_processes_share_a_saved_login_and_refresh_it_once(issuer, server, tmp_path):
    await log_in(server)
    assert saved_files()[0].is_relative_to(tmp_path / "Local")
    edit_saved(refresh_at=1, access_token="expired")
    calls = await asyncio.gather(*(run(*BRISKMCP, "call", server.url, "whoami") for _ in range(2)))
    assert [(done.stdout.strip(), done.stderr) for done in calls] == [("ann", "")] * 2
    assert len(issuer.seen("token", grant_type="refresh_token")) == 1
    assert "Logged out" in (await run(*BRISKMCP, "logout", server.url)).stdout
    assert saved_files() == []


async def test_a_refreshed_token_is_saved_though_another_program_is_reading_the_file(issuer, server):
    await log_in(server)
    edit_saved(refresh_at=1, access_token="expired")
    (path,) = saved_files()

    async def call():
        async with Client(server.url, auth=OAuth(interactive=False)) as client:
            return await whoami(client)

    with path.open("rb"):
        calling = asyncio.create_task(call())
        await eventually(lambda: calling.done() or list(path.parent.glob("*.draft")))
        await asyncio.sleep(0.2)  # for the first try to meet the open file
    assert await calling == "ann"
    assert json.loads(path.read_bytes())["refresh_token"] in issuer.grants


APPENDER = """
import sys
from pathlib import Path
from briskmcp.runtime.files import appending

for _ in range(300):
    with appending(Path(sys.argv[1])) as file:
        file.write(b"a line\\n" * 100)
"""


async def test_processes_that_append_to_one_log_lose_no_line(tmp_path):
    done = await asyncio.gather(*(run(sys.executable, "-c", APPENDER, tmp_path / "log") for _ in range(3)))
    assert (tmp_path / "log").read_bytes().count(b"\n") == 90_000, done


async def test_install_waits_for_a_host_that_is_reading_its_config(tmp_path):
    (config := tmp_path / "mcp.json").write_text("{}")
    with config.open("rb"):
        installing = asyncio.create_task(run(*BRISKMCP, "install", SERVER, "--to", "cursor", "--config", config))
        await eventually(lambda: installing.done() or list(tmp_path.glob(".mcp.json.*")), 90)
        await asyncio.sleep(0.2)
    assert "Added" in (await installing).stdout
