"""Tasks whose worker is killed, frozen or restarted, and whose store goes away."""

import asyncio
import contextlib
import json
import os
import random
import signal
import sqlite3
import sys
from collections import Counter

import pytest

from briskmcp import Client, RemoteError, RequestTimeoutError, StdioServerParameters, TasksClient, types
from tests.support.processes import eventually, redis_server, served
from tests.support.programs import ROOT
from tests.support.wire import text_of

FILE = ROOT / "tests/servers/tasks.py"


class Site:
    """Workers of tests/servers/tasks.py, and what their tools have done."""

    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        self.env = {"EFFECTS": str(folder / "effects"), "XDG_STATE_HOME": str(folder / "state")}
        (folder / "effects").touch()

    def worker(self, store, **settings):
        settings = json.dumps({"lease": 3, "poll_interval": 0.1, **settings})
        return self._stack.enter_context(served(FILE, env={**self.env, "BRISKMCP_STORE": store, "TASKS": settings}))

    @property
    def effects(self):
        return (self.folder / "effects").read_text().splitlines()

    def open_gate(self):
        (self.folder / "open").touch()


@pytest.fixture
def site(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Site(tmp_path, stack)


async def begin(client, tool, label):
    """Start a task, and wait until the store has its first progress."""
    task = await client.start_task(tool, {"label": label})

    async def under_way():
        return (await client.get_task(task.task_id)).status_message in ("begun", "first is done")

    await eventually(under_way)
    return task.task_id


async def restart(worker):
    worker.kill()
    await asyncio.to_thread(worker.start)


async def test_after_a_kill_results_stay_replay_resumes_and_the_rest_fails_or_starts(site, shared_store):
    # With the default lease, since the time to resume is a promise.
    doomed, survivor = site.worker(shared_store, lease=8, max_running=2), site.worker(shared_store, lease=8)
    async with Client(doomed.url) as client:
        finished = await client.start_task("add", {"a": 1, "b": 2})
        await client.wait_task(finished.task_id)
        resumable, once = await begin(client, "resumable", "r"), await begin(client, "once", "o")
        queued = await client.start_task("once", {"label": "q"})
    doomed.kill()
    site.open_gate()
    await eventually(lambda: "r second" in site.effects, seconds=15)  # with nobody asking
    async with Client(survivor.url) as client:
        assert text_of(await client.wait_task(finished.task_id)) == "3"
        assert (await client.wait_task(resumable)).structured_content["result"] == [
            doomed.popen.pid,
            survivor.popen.pid,
        ]
        assert text_of(await client.wait_task(queued.task_id)) == str(survivor.popen.pid)
        with pytest.raises(RemoteError, match="worker died.*replay=True"):
            await client.wait_task(once)
    assert sorted(site.effects) == ["o began", "q began", "r first", "r second"]


async def test_call_tool_goes_on_through_a_kill_at_each_question_and_asks_nothing_twice(site, shared_store):
    worker, asked = site.worker(shared_store, lease=1), []

    async def answer(context, params):
        asked.append(params.message)
        if len(asked) > 1:  # by now it is a task
            worker.kill()
            restarts.append(asyncio.create_task(asyncio.to_thread(worker.start)))
        return types.ElicitResult(action="accept", content={"name": params.message.split()[0]})

    restarts = []
    async with Client(worker.url, elicitation_callback=answer) as client:
        assert text_of(await client.call_tool("interview")) == "First Middle Last"
    await asyncio.gather(*restarts)
    assert asked == ["First name?", "Middle name?", "Last name?"]
    assert site.effects == ["before", "between"]


async def test_a_graceful_stop_hands_tasks_over_without_waiting_for_their_leases(site, shared_store):
    worker = site.worker(shared_store, lease=600, max_running=2)
    async with Client(worker.url) as client:
        resumable, once = await begin(client, "resumable", "r"), await begin(client, "once", "o")
        queued = await client.start_task("once", {"label": "q"})
        worker.terminate()
        await asyncio.to_thread(worker.popen.wait, 60)
        site.open_gate()
        await restart(worker)
        assert not (await client.wait_task(resumable)).is_error
        assert not (await client.wait_task(queued.task_id)).is_error
        with pytest.raises(RemoteError, match="server shut down"):
            await client.wait_task(once)
    assert sorted(site.effects) == ["o began", "q began", "r first", "r second"]


async def test_a_worker_that_stays_frozen_loses_its_lease_and_cannot_write_a_result(site, shared_store):
    frozen, other = site.worker(shared_store, lease=0.4), site.worker(shared_store, lease=0.4)
    async with Client(frozen.url) as first, Client(other.url) as second:
        task_id = await begin(first, "once", "o")
        with contextlib.closing(sqlite3.connect(site.folder / "store.db", timeout=30)) as db:
            db.execute("BEGIN IMMEDIATE")  # frozen in the middle of a write, it would keep SQLite's lock
            os.kill(frozen.popen.pid, signal.SIGSTOP)
            os.waitpid(frozen.popen.pid, os.WUNTRACED)
        site.open_gate()
        with pytest.raises(RemoteError, match="worker died"):
            await second.wait_task(task_id)
        os.kill(frozen.popen.pid, signal.SIGCONT)
        await first.call_tool("once", {"label": "after"})
        assert (await first.get_task(task_id)).status == "failed"


async def test_workers_that_slept_together_leave_each_other_their_tasks(site):
    with redis_server() as redis:
        holder, other = site.worker(redis.url), site.worker(redis.url)
        async with Client(holder.url) as client:
            task_id = await begin(client, "once", "o")
            for worker in (other, holder):
                os.kill(worker.popen.pid, signal.SIGSTOP)
            await asyncio.sleep(3.1)
            for worker in (other, holder):
                os.kill(worker.popen.pid, signal.SIGCONT)
                await asyncio.sleep(0.1)
            site.open_gate()
            assert text_of(await client.wait_task(task_id)) == str(holder.popen.pid)


async def test_a_task_that_keeps_killing_its_worker_is_given_up_and_its_neighbour_is_not(site, shared_store):
    worker = site.worker(shared_store, lease=1, max_attempts=3)
    async with Client(worker.url) as client:
        neighbour = await begin(client, "resumable", "r")
        waiting = asyncio.create_task(client.call_tool("poison"))
        for deaths in range(3):
            if deaths == 2:
                await asyncio.sleep(2.5)  # both are claimed for their last attempt
                site.open_gate()
            await asyncio.to_thread(worker.popen.wait, 60)
            await restart(worker)
        with pytest.raises(RemoteError, match="3 times in a row"):
            await waiting
        assert not (await client.wait_task(neighbour)).is_error
    assert Counter(site.effects) == {"poison": 3, "r first": 1, "r second": 1}


async def test_on_the_default_store_an_orphan_goes_only_to_a_process_that_is_asked_about_it(site):
    env = {**site.env, "TASKS": '{"lease": 1}'}
    server = StdioServerParameters(command=sys.executable, args=[str(FILE)], env=env)
    async with Client(server) as bystander:
        await bystander.call_tool("add", {"a": 1, "b": 2})
        async with Client(server) as first:
            task_id = await begin(first, "resumable", "r")
        site.open_gate()
        await asyncio.sleep(2)
        assert site.effects == ["r first"]
        async with Client(server) as second:
            before, after = (await second.wait_task(task_id)).structured_content["result"]
    assert before != after
    assert site.effects == ["r first", "r second"]


async def test_a_task_outlasts_a_restart_of_redis(site, tmp_path):
    with redis_server("--appendonly", "yes", "--appendfsync", "always", "--dir", tmp_path) as redis:
        async with Client(site.worker(redis.url).url) as client:
            task_id = await begin(client, "once", "o")
            redis.kill()
            site.open_gate()
            waiting = asyncio.create_task(client.wait_task(task_id))
            await asyncio.sleep(4)  # longer than the lease
            await restart(redis)
            assert not (await waiting).is_error
    assert site.effects == ["o began"]


async def test_a_server_that_stays_away_ends_the_wait_with_the_id(site):
    worker = site.worker("memory://")
    async with Client(worker.url, extensions=[TasksClient(outage=0.5)]) as client:
        task_id = await begin(client, "once", "o")
        worker.kill()
        with pytest.raises(RequestTimeoutError, match="out of reach") as gave_up:
            await client.wait_task(task_id)
    assert gave_up.value.data == {"taskId": task_id}


async def test_500_tasks_under_random_kills_all_end_and_no_recorded_step_runs_again(site, shared_store):
    chance = random.Random(6)
    workers = [site.worker(shared_store, max_running=50, max_attempts=10) for _ in range(2)]
    async with Client(workers[0].url) as first, Client(workers[1].url) as second:
        tasks = {}
        for batch in range(5):
            starts = {}
            for number in range(batch * 100, batch * 100 + 100):
                label, client = f"t{number}", chance.choice([first, second])
                arguments = {"label": label, "seconds": chance.uniform(0.05, 0.6)}
                tool, more = ("single", {}) if number % 5 == 0 else ("chain", {"steps": 4})
                starts[label] = client.start_task(tool, arguments | more)
            tasks |= zip(starts, await asyncio.gather(*starts.values()), strict=True)
            await asyncio.sleep(chance.uniform(0, 0.5))
            await restart(chance.choice(workers))
        for _ in range(2):  # and while orphans are being resumed
            await asyncio.sleep(chance.uniform(1, 2))
            await restart(chance.choice(workers))
        failed = set()
        for label, task in tasks.items():
            try:
                assert text_of(await first.wait_task(task.task_id)) == label
            except RemoteError as error:
                assert int(label[1:]) % 5 == 0 and "worker died" in error.message
                failed.add(label)
    recorded, runs = set(), Counter()
    for line in site.effects:
        label, step, what = line.split()
        if what == "recorded":
            recorded.add((label, step))
        else:
            assert (label, step) not in recorded
            runs[label, step] += 1
    assert len(recorded) == 400 * 4
    assert all(runs[f"t{n}", "0"] in ((0, 1) if f"t{n}" in failed else (1,)) for n in range(0, 500, 5))
    assert max(runs.values()) > 1, "no kill hit a running step, so nothing was shown"
