"""The default store follows a program from release to release, and is no other program's."""

import hashlib
import os
import runpy

import pytest

from briskmcp import Client
from tests.support.wire import text_of

SERVER = """
from briskmcp import Context, MCPServer

mcp = MCPServer("shop", store=globals().get("store"))

@mcp.tool
async def keep(ctx: Context) -> str:
    return await ctx.create_handle("kept")

@mcp.tool
async def read(handle: str, ctx: Context) -> str:
    return await ctx.read_handle(handle, str)
"""
UV = "cache/uv/archive-v0/{}/lib/python3.{}/site-packages/{}"

# A path, and after a space the name of its project or distribution.
RELEASES = [
    ("app/releases/7/server.py", "app/releases/8/server.py"),
    ("app/releases/20270101120000/src/server.py shop", "app/releases/20270102090000/src/server.py shop"),
    ("app/releases/e12ff54/server.py", "app/releases/7e148d5/server.py"),
    ("opt/shop-1.9.0/server.py", "opt/shop-1.10.0/server.py"),
    ("opt/shop-v1/server.py shop", "opt/shop-v2/server.py shop"),
    (UV.format("x7Kq", 11, "shop/server.py shop"), UV.format("P2_a", 12, "shop/server.py shop")),
]
STRANGERS = [
    ("one/server.py", "two/server.py"),
    ("work/shop/server.py shop", "review/shop/server.py shop"),
    ("tenants/1/server.py shop", "tenants/2/server.py shop"),
    ("lesson-1.1/server.py", "lesson-1.2/server.py"),
    ("sites/10.0.0.1/server.py", "sites/10.0.0.2/server.py"),
    ("releases/shop/server.py", "releases/blog/server.py"),
    ("releases/1/server.py shop", "releases/2/server.py blog"),
    ("releases/1/a/server.py", "releases/1/b/server.py"),
    ("staging/releases/1/server.py shop", "live/releases/2/server.py shop"),
    (UV.format("x7Kq", 11, "server.py shop"), UV.format("P2_a", 11, "server.py blog")),
]


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


def lay_out(folder, place):
    path, _, name = place.partition(" ")
    file = folder / path
    file.parent.mkdir(parents=True)
    file.write_text(SERVER)
    packages, installed, inside = str(file).partition("/site-packages/")
    if installed:
        (info := folder / packages / f"site-packages/{name}-1.0.dist-info").mkdir()
        (info / "RECORD").write_text(f"{inside},,\n")
    elif name:
        root = file.parents[file.parent.name == "src"]
        (root / "pyproject.toml").write_text(f'[project]\nname = "{name}"\n')
    return file


def connect(file, store=None):
    return Client(runpy.run_path(str(file), {"store": store})["mcp"])


def first_release_file(folder, file):
    return (
        folder / f"state/briskmcp/stores/shop-{hashlib.sha256(repr(('shop', str(file))).encode()).hexdigest()[:16]}.db"
    )


async def keep(client):
    return text_of(await client.call_tool("keep"))


async def finds(client, handle):
    return text_of(await client.call_tool("read", {"handle": handle})) == "kept"


@pytest.mark.parametrize("by_first_release", [False, True])
@pytest.mark.parametrize(("one", "other"), RELEASES + STRANGERS)
async def test_releases_share_a_store_and_strangers_do_not(tmp_path, one, other, by_first_release):
    old, new = lay_out(tmp_path, one), lay_out(tmp_path, other)
    store = f"sqlite:///{first_release_file(tmp_path, old)}" if by_first_release else None
    async with connect(old, store) as before:
        handle = await keep(before)
        async with connect(new) as after:
            found = [await finds(after, handle), await finds(before, await keep(after))]
    assert found == [(one, other) in RELEASES] * 2


async def test_two_checkouts_with_the_package_installed_in_each_have_a_store_each(tmp_path):
    files = [lay_out(tmp_path, f"{name}/.venv/lib/python3.12/site-packages/shop/server.py shop") for name in "ab"]
    for name in "ab":
        (tmp_path / name / "pyproject.toml").write_text('[project]\nname = "shop"\n')
    async with connect(files[0]) as one, connect(files[1]) as other:
        assert not await finds(other, await keep(one))


async def test_the_file_that_was_used_last_is_taken_over_for_good_though_its_folder_is_gone(tmp_path):
    files = [lay_out(tmp_path, f"releases/{name}/server.py") for name in ("8", "9", "10", "abcdef0")]
    handles = []
    for file in files[:2]:
        async with connect(file, f"sqlite:///{first_release_file(tmp_path, file)}") as client:
            handles.append(await keep(client))
        file.unlink()
    os.utime(first_release_file(tmp_path, files[0]), (1, 1))
    for file in files[2:]:
        async with connect(file) as client:
            assert [await finds(client, handle) for handle in handles] == [False, True]
