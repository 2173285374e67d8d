"""A SQLite store whose disk fills."""

import asyncio
import contextlib
import os
import resource
import sqlite3
import subprocess

import pytest

from briskmcp import MCPError
from briskmcp.store import open_store

SIZE = 6 * 2**20


@pytest.fixture
def small_disk(tmp_path):
    command = ["mount", "-t", "tmpfs", "-o", f"size={SIZE}", "tmpfs", tmp_path]
    if os.name != "posix" or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("this user may not mount a tmpfs")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@contextlib.contextmanager
def small_files():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (SIZE, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


async def fill(store, sizes=(200_000, 5000, 100)):
    """To the brim, with entries that last a minute."""
    for size in sizes:
        with pytest.raises(MCPError, match="BRISKMCP_STORE"):
            for number in range(20_000):
                await store.set(f"{size}-{number}", bytes(size), 60)


async def fill_and_recover(folder, clock, restart):
    store = open_store(f"sqlite:///{folder}/store.db", "s")
    await store.set("lasting", bytes(1_000_000), 3600)
    await fill(store)
    if restart:
        await store.close()
    assert await store.get("200000-0") == bytes(200_000)
    await clock.skip(120)
    await asyncio.gather(*(store.set(f"after {number}", bytes(700_000), 60) for number in range(3)))
    assert await store.get("lasting") == bytes(1_000_000)
    await store.close()


@pytest.mark.parametrize("restart", [False, True])
async def test_a_full_disk_can_be_read_and_takes_writes_again_once_entries_expire(small_disk, clock, restart):
    await fill_and_recover(small_disk, clock, restart)


@pytest.mark.parametrize("restart", [False, True])
async def test_a_file_at_its_size_limit_takes_writes_again_once_entries_expire(tmp_path, clock, restart):
    with small_files():
        await fill_and_recover(tmp_path, clock, restart)


@pytest.mark.parametrize("by_first_release", [False, True])
async def test_a_disk_that_another_program_filled_takes_writes_once_entries_expire(small_disk, clock, by_first_release):
    store = open_store(f"sqlite:///{small_disk}/store.db", "s")
    await store.set("lasting", b"v", 3600)
    if by_first_release:
        with contextlib.closing(sqlite3.connect(small_disk / "store.db")) as db:
            db.executescript("PRAGMA auto_vacuum = NONE; VACUUM")
    for number in range(10):
        await store.set(f"brief {number}", bytes(200_000), 60)
    with pytest.raises(OSError, match="No space"):
        (small_disk / "other").write_bytes(bytes(SIZE))
    await fill(store)
    await clock.skip(120)
    await store.set("after", bytes(200_000), 60)
    assert await store.get("lasting") == b"v"
    await store.close()


async def test_a_value_that_is_too_large_for_the_disk_fails_alone(small_disk):
    store = open_store(f"sqlite:///{small_disk}/store.db", "s")
    writes = [store.set(str(number), bytes(size), 60) for number, size in enumerate([1, SIZE * 2 // 3, 1, SIZE, 1])]
    outcomes = await asyncio.gather(*writes, return_exceptions=True)
    assert [outcome is None for outcome in outcomes] == [True, False, True, False, True]
    await store.close()
