"""A live worker keeps its tasks, whatever its CPU, its store or its clock do. A dead one does not."""

import asyncio
import contextlib
import json
import os
import signal
import sqlite3
import time
from datetime import datetime

import pytest

from briskmcp import Client, MCPError
from tests.extensions.test_task_recovery import begin, site  # noqa: F401
from tests.support.processes import eventually, free_port, redis_server, served
from tests.support.programs import ROOT
from tests.support.wire import text_of


@pytest.fixture
def worker(site):  # noqa: F811
    def start(store="", *options, wrong_clock="", **settings):
        settings = json.dumps({"lease": 1, "poll_interval": 0.1, **settings})
        env = {**site.env, "BRISKMCP_STORE": store, "TASKS": settings, "WRONG_CLOCK": wrong_clock}
        return stack.enter_context(served(ROOT / "tests/servers/stressed_tasks.py", *options, env=env))

    with contextlib.ExitStack() as stack:
        start.site = site
        yield start


def set_clock(site, seconds):  # noqa: F811
    (site.folder / "new clock").symlink_to(str(seconds))
    (site.folder / "new clock").replace(site.folder / "clock")


@pytest.mark.parametrize(("tool", "count"), [("spin", 30), ("block", 1)])
async def test_a_worker_whose_tools_take_all_its_time_keeps_its_tasks(worker, shared_store, tool, count):
    busy, idle = worker(shared_store), worker(shared_store)
    async with Client(busy.url) as first, Client(idle.url) as second:
        tasks = [await first.start_task(tool, {"seconds": 3}) for _ in range(count)]
        worker.site.open_gate()
        assert {text_of(await second.wait_task(task.task_id)) for task in tasks} == {str(busy.popen.pid)}


async def test_a_worker_whose_loop_is_blocked_renews_the_leases_that_the_first_release_goes_by(worker, tmp_path):
    def lease_end():
        with contextlib.closing(sqlite3.connect(tmp_path / "store.db")) as db:
            return db.execute("SELECT until FROM task_leases").fetchone()[0]

    async with Client(worker(f"sqlite:///{tmp_path}/store.db").url) as client:
        await client.start_task("block", {"seconds": 60})
        worker.site.open_gate()
        later = time.time() + 2.5
        await eventually(lambda: lease_end() > later)


@contextlib.contextmanager
def locked_store(site, *servers):  # noqa: F811
    (file,) = (site.folder / "state/briskmcp/stores").glob("*.db")
    with contextlib.closing(sqlite3.connect(file, timeout=30)) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


@contextlib.contextmanager
def stopped_processes(site, *servers):  # noqa: F811
    with locked_store(site):  # so that none is stopped in the middle of a write
        for server in servers:
            os.killpg(server.popen.pid, signal.SIGSTOP)
    yield
    for pause, server in enumerate(servers):
        asyncio.get_running_loop().call_later(pause, os.killpg, server.popen.pid, signal.SIGCONT)


@contextlib.contextmanager
def stepped_clock(site, *servers):  # noqa: F811
    yield
    set_clock(site, 3600)


TROUBLES = [locked_store, stopped_processes, stepped_clock]


@pytest.mark.parametrize("trouble", TROUBLES)
async def test_a_worker_that_is_polled_before_the_holder_could_renew_leaves_it_its_task(worker, trouble):
    holder, other = worker(wrong_clock="yes"), worker(wrong_clock="yes")
    async with Client(holder.url) as first, Client(other.url) as second:
        task_id = await begin(first, "once", "o")
        await second.get_task(task_id)
        with trouble(worker.site, other, holder):
            await asyncio.sleep(1.2)
        for _ in range(10):
            assert (await second.get_task(task_id)).status == "working"
            await asyncio.sleep(0.05)
        worker.site.open_gate()
        assert text_of(await second.wait_task(task_id)) == str(holder.popen.pid)


async def test_the_workers_of_one_server_keep_their_tasks_under_polls_on_new_connections(worker):
    async def anew(act):
        async with Client(server.url) as client:
            return await act(client)

    async def poll(task_id):
        while (task := await anew(lambda client: client.get_task(task_id))).status == "working":
            await asyncio.sleep(0.05)
        return task.status

    server = worker("", "--workers", "2", wrong_clock="yes")
    await eventually(lambda: server.log.count("Application startup complete") == 2, seconds=60)
    task_ids = await asyncio.gather(*(anew(lambda client: begin(client, "once", "o")) for _ in range(20)))
    polls = asyncio.gather(*map(poll, task_ids))
    for trouble in TROUBLES:
        with trouble(worker.site, server):
            await asyncio.sleep(1.2)
    await asyncio.sleep(0.5)
    worker.site.open_gate()
    assert await polls == ["completed"] * 20


class Proxy:
    """A TCP proxy before Redis, which can be restarted."""

    def __init__(self, redis_port):
        self.port, self._redis_port, self._writers = free_port(), redis_port, []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", self.port)

    async def __aexit__(self, *_):
        self._server.close()
        while self._writers:
            self._writers.pop().transport.abort()

    async def _serve(self, reader, writer):
        self._writers.append(writer)
        from_redis, to_redis = await asyncio.open_connection("127.0.0.1", self._redis_port)
        await asyncio.gather(self._copy(reader, to_redis), self._copy(from_redis, writer))

    async def _copy(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)


async def test_a_worker_that_alone_is_cut_off_from_redis_keeps_its_task_and_a_killed_one_does_not(worker):
    lease = 5
    with redis_server() as redis:
        proxy = Proxy(redis.port)
        cut_off = worker(f"redis://127.0.0.1:{proxy.port}", lease=lease)
        doomed, other = worker(redis.url, lease=lease), worker(redis.url, lease=lease)
        async with Client(cut_off.url) as first, Client(doomed.url) as second, Client(other.url) as third:
            async with proxy:
                kept, lost = await begin(first, "once", "kept"), await begin(second, "once", "lost")
            doomed.kill()
            verdict = asyncio.create_task(asyncio.wait_for(third.wait_task(lost), 2.25 * lease))
            await asyncio.sleep(1.35 * lease)  # short of 1.5, to leave a busy machine some time
            async with proxy:
                with pytest.raises(MCPError, match="its worker died"):
                    await verdict
                worker.site.open_gate()
                assert text_of(await third.wait_task(kept)) == str(cut_off.popen.pid)


async def test_a_killed_workers_task_is_taken_over_though_a_child_that_it_forked_lives_on(worker, shared_store):
    doomed, survivor = worker(shared_store, lease=3), worker(shared_store, lease=3)
    async with Client(doomed.url) as first, Client(survivor.url) as second:
        task_id = await begin(first, "with_child", "c")
        doomed.popen.kill()
        worker.site.open_gate()
        async with asyncio.timeout(15):
            assert text_of(await second.wait_task(task_id)) == str(survivor.popen.pid)


async def test_a_killed_workers_task_is_taken_over_though_the_clock_was_set_back(worker, tmp_path):
    doomed, survivor = (worker(f"sqlite:///{tmp_path}/store.db", wrong_clock="yes") for _ in range(2))
    async with Client(doomed.url) as first, Client(survivor.url) as second:
        task_id = await begin(first, "resumable", "r")
        doomed.kill()
        set_clock(worker.site, -3600)
        worker.site.open_gate()
        async with asyncio.timeout(15):
            assert not (await second.wait_task(task_id)).is_error


async def test_a_replica_whose_clock_is_days_ahead_finishes_a_task_with_the_stores_times(worker):
    set_clock(worker.site, 3 * 24 * 3600)
    with redis_server() as redis:
        doomed, ahead = worker(redis.url), worker(redis.url, wrong_clock="yes")
        async with Client(doomed.url) as first, Client(ahead.url) as second:
            task_id = await begin(first, "resumable", "r")
            doomed.kill()
            worker.site.open_gate()
            async with asyncio.timeout(20):
                await second.wait_task(task_id)
            times = [(await second.get_task(task_id)).last_updated_at]
            times.append((await second.start_task("add", {"a": 1, "b": 2})).created_at)
    assert all(abs(datetime.fromisoformat(stamp).timestamp() - time.time()) < 60 for stamp in times)
