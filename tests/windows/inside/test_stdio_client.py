import asyncio
import os
import random
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

import briskmcp
from briskmcp import Client, ConnectionClosedError, RequestTimeoutError, TransportError
from tests.support.kitchen import over_stdio
from tests.support.processes import eventually
from tests.support.programs import ROOT
from tests.support.wire import text_of
from tests.windows.inside.programs import SERVER, child, npm_shims, started


def test_the_source_under_test_is_this_checkouts():
    assert Path(briskmcp.__file__).samefile(ROOT / "src/briskmcp/__init__.py")


async def test_arguments_reach_the_program_behind_a_batch_file_as_text(tmp_path):
    arguments = ["pkg@^1.2", "?a=1&x=2", "a|b", "<in>", "(x86)", "!PATH!", "a,b;c=d", "", "two words", "é日本"]
    arguments += ['{"a": "x&y"}', '"', '"&mkdir ran&"', 'a\\"b', "C:\\My Files\\", "C:\\", "\\\\host\\share\\\\"]
    seeded = random.Random(16)
    arguments += ["".join(seeded.choices('a \\"&|<>^()', k=seeded.randrange(8))) for _ in range(60)]
    async with Client(child(npm_shims(tmp_path / "R&D (x86)"), arguments, cwd=tmp_path)) as client:
        assert (await started(client))["arguments"] == arguments
    assert os.listdir(tmp_path) == ["R&D (x86)"]


@pytest.mark.parametrize(
    ("argument", "reason"),
    [("%PATH%", "would replace %PATH%"), ("a\nb", "line break"), ("x" * 9000, "at most 8191")],
    ids=["variable", "lines", "long"],
)
async def test_an_argument_that_a_batch_file_would_change_is_refused_with_the_reason(tmp_path, argument, reason):
    with pytest.raises(TransportError, match=f"npx.cmd is a batch file, and cmd.exe .*{reason}") as refused:
        async with Client(child(npm_shims(tmp_path), [argument])):
            pass
    assert not refused.value.may_have_run


async def test_a_program_that_is_no_batch_file_takes_any_argument():
    arguments = ["%PATH%", "a\nb", '"&', "C:\\My Files\\"]
    async with Client(child(args=[SERVER, *arguments])) as client:
        assert (await started(client))["arguments"] == arguments


async def test_a_name_is_found_in_the_path_however_that_is_spelt_and_not_in_the_current_folder(tmp_path, monkeypatch):
    path = f'"{npm_shims(tmp_path / "node js").parent}";{os.environ["PATH"]}'
    (tmp_path / "npx.cmd").write_text("@exit 9")
    monkeypatch.chdir(tmp_path)
    async with Client(child("npx", [], env={"Path": path})) as client:
        assert (await started(client))["environment"]["PATH"] == path


async def test_a_server_gets_the_variables_that_ssh_and_docker_need_and_no_secret(monkeypatch):
    needed = {"PROGRAMDATA": "C:\\Data", "PROGRAMFILES(X86)": "C:\\Old", "COMPUTERNAME": "DESK", "TMP": "C:\\Tmp"}
    for name, value in {**needed, "TOKEN": "secret"}.items():
        monkeypatch.setenv(name, value)
    async with Client(child()) as client:
        environment = (await started(client))["environment"]
    assert needed.items() <= environment.items()
    assert "TOKEN" not in environment


async def test_a_server_has_a_console_of_its_own_so_that_ctrl_c_stays_with_the_host():
    async with Client(child()) as client:
        facts = await started(client)
    assert facts["pid"] in facts["console"]
    assert os.getpid() not in facts["console"]


async def test_closing_a_client_ends_what_its_server_left_running_and_leaves_no_thread(tmp_path):
    threads = set(threading.enumerate())
    async with Client(child(npm_shims(tmp_path), [])) as client, Client(child()) as other:
        grandchild = psutil.Process(int(text_of(await client.call_tool("leave_a_child"))))
        await other.__aexit__(None, None, None)
        assert grandchild.is_running()
    await eventually(lambda: not grandchild.is_running())
    await eventually(lambda: not [t for t in set(threading.enumerate()) - threads if t.name.startswith("briskmcp")])


HOST = """
import asyncio, os, sys
from briskmcp import Client

async def main():
    async with Client([sys.executable, sys.argv[1]]) as client:
        print(os.getpid(), (await client.call_tool("leave_a_child")).content[0].text, flush=True)
        await asyncio.sleep(150)

asyncio.run(main())
"""


async def test_a_host_that_is_killed_takes_its_servers_children_with_it():
    with subprocess.Popen([sys.executable, "-c", HOST, SERVER], stdout=subprocess.PIPE) as launcher:
        host, grandchild = (psutil.Process(int(pid)) for pid in launcher.stdout.readline().split())
        host.kill()
    await eventually(lambda: not grandchild.is_running())


async def test_a_server_that_reads_nothing_holds_up_neither_the_loop_nor_the_close():
    async with Client(child()) as client:
        await client.list_tools()  # or a call would wait for the list
        server = psutil.Process(int(text_of(await client.call_tool("freeze"))))
        with pytest.raises(RequestTimeoutError):
            await client.call_tool("echo", {"text": "x" * 2**21}, read_timeout_seconds=0.3)
    await eventually(lambda: not server.is_running())


def test_a_client_works_on_a_selector_loop():
    async def main():
        async with Client(child()) as client:
            calls = (client.call_tool("echo", {"text": letter * 300_000}) for letter in "aé日")
            return [text_of(result) for result in await asyncio.gather(*calls)]

    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        assert runner.run(main()) == [letter * 300_000 for letter in "aé日"]


async def test_a_server_that_dies_is_quoted_and_started_again():
    async with Client(over_stdio()) as client:
        with pytest.raises(ConnectionClosedError, match="(?s)exited with code 3.*last words"):
            await client.call_tool("misbehave", {"how": "die"})
        assert text_of(await client.call_tool("add", {"a": 1, "b": 2})) == "3"


async def test_a_file_that_is_no_program_is_a_transport_error(tmp_path):
    (tmp_path / "server.exe").write_bytes(b"MZ\0no program")
    with pytest.raises(TransportError, match="could not start"):
        async with Client(child(tmp_path / "server", [])):
            pass
