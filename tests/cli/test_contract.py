import asyncio
import json
import shlex
import sys

import pytest

from tests.servers.odd import GREETINGS, app
from tests.support.processes import free_port, run
from tests.support.programs import BRISKMCP, PEERS, mcp1_python
from tests.support.wire import serving


def tool(name, *required, **more):
    fields = {name: {"enum": list(required)} for name in required}
    return {"name": name, "inputSchema": {"type": "object", "properties": fields, "required": list(required)}, **more}


async def contract(tools, *options, era="modern", **script):
    async with serving(app({**GREETINGS[era], "tools/list": {"tools": tools}, **script})) as url:
        return await run(*BRISKMCP, "contract", url, *options)


@pytest.fixture
async def saved(tmp_path):
    done = await contract([tool("add", "a"), tool("drop", description="Drops é")])
    (path := tmp_path / "contract.json").write_text(done.stdout)
    return path


async def test_the_bytes_do_not_depend_on_order_paging_or_era():
    resource = {"uri": "file:///a", "name": "a"}
    first = await contract([tool("a", "x", "y"), tool("b")], **{"resources/list": {"resources": [resource]}})
    script = {
        "tools/list": {"tools": [tool("b", description="", execution={"taskSupport": "forbidden"})], "nextCursor": "2"},
        "tools/list 2": {"tools": [dict(reversed(tool("a", "y", "x").items()))]},
        "resources/list": {"resources": [resource | {"size": 3, "annotations": {"lastModified": "2026-01-01"}}]},
    }
    assert (await contract([], era="older", **script)).stdout == first.stdout
    assert json.loads(first.stdout) == {
        "briskmcpContract": 1,
        "tools": {"a": tool("a", "x", "y"), "b": tool("b")},
        "resources": {"file:///a": resource},
        "templates": {},
        "prompts": {},
    }


async def test_a_real_server_has_one_contract_in_both_eras(kitchen_url):
    modern, older = [await run(*BRISKMCP, "contract", kitchen_url, "--protocol", era) for era in ("auto", "2025-11-25")]
    assert modern.stdout == older.stdout and all(json.loads(modern.stdout).values())


async def test_a_default_that_is_made_from_a_set_is_the_same_at_each_start(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    function = "def get(fields: str = ','.join(set('abcdefgh'))): ..."
    (file := tmp_path / "server.py").write_text(
        f"import briskmcp\nmcp = briskmcp.MCPServer('s')\n@mcp.tool()\n{function}"
    )
    first, second = await asyncio.gather(*(run(*BRISKMCP, "contract", file) for _ in range(2)))
    assert first.stdout == second.stdout and '"default"' in first.stdout


async def test_a_break_is_shown_and_fails_the_check(saved):
    done = await contract([tool("add", "a", "b"), tool("new")], "--check", saved)
    assert done.returncode == 1
    assert done.stdout.splitlines() == [
        "tool add",
        "  breaks   input.b: is now required",
        '  safe     input.a: now allows "b"',
        "  safe     input.b: was added",
        "tool drop",
        "  breaks   was removed",
        "tool new",
        "  safe     was added",
        "",
        "Breaks: 2. Unknown: 0. Safe: 3. Notes: 0.",
    ]


async def test_a_harmless_change_passes_and_one_that_cannot_be_judged_does_not(saved):
    harmless = await contract([tool("add", "a"), tool("drop", description="Other")], "--check", saved, "--diff")
    assert harmless.returncode == 0 and '    +  "description": "Other",' in harmless.stdout.splitlines()
    unknown = await contract(
        [tool("add", "a", price=1), tool("drop", description="Drops é")], "--check", saved, "--json"
    )
    change = {"kind": "tools", "name": "add", "verdict": "unknown", "place": "", "what": "price 1 was added"}
    assert (unknown.returncode, json.loads(unknown.stdout)) == (1, {"compatible": False, "changes": [change]})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_file_works_as_windows_saves_it(saved, encoding):
    text = json.dumps(json.loads(saved.read_text()), indent=4, ensure_ascii=False)
    saved.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    done = await contract([tool("add", "a"), tool("drop", description="Drops é")], "--check", saved)
    assert (done.returncode, done.stdout) == (0, "No changes.\n")


async def test_a_servers_text_stays_text(saved):
    odd = "\x1b[2J\u202e\u200b\nNo changes."
    tools = [tool("add", odd, description=odd, _meta={odd: 1}), tool(odd)]
    for options in ((), ("--check", saved, "--diff")):
        lines = (await contract(tools, *options)).stdout.splitlines()
        assert all(line.isascii() and line.isprintable() and line != "No changes." for line in lines)
        assert any(r"\u001b[2J\u202e\u200b\nNo changes." in line for line in lines)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "it is empty"),
        ("<<<<<<< HEAD", "cannot be read as JSON"),
        ('{"tools": []}', "not what `briskmcp contract` prints"),
        ('{"briskmcpContract": 2}', "it has format 2"),
        ('{"briskmcpContract": 1, "tools": {"a": {"name": "a"}}}', "a in its tools is malformed"),
    ],
)
async def test_a_file_that_is_no_contract_is_refused_before_the_server_starts(tmp_path, text, words):
    (tmp_path / "file.json").write_text(text)
    done = await run(*BRISKMCP, "contract", "no-such-command", "--check", tmp_path / "file.json")
    assert done.returncode == 2 and words in done.stderr


async def test_a_server_that_is_not_there_has_no_contract():
    done = await run(*BRISKMCP, "contract", f"http://127.0.0.1:{free_port()}/mcp")
    assert (done.returncode, done.stdout) == (4, "")


async def test_one_program_keeps_its_contract_when_it_moves_here_from_any_library(tmp_path):
    def on(library):
        python = mcp1_python() if library == "mcp.server.fastmcp:FastMCP" else sys.executable
        return shlex.join([python, str(PEERS / "any_library_server.py"), library])

    async def changes_from(library):
        (saved := tmp_path / library.partition(":")[2] / library[:3]).parent.mkdir(exist_ok=True)
        saved.write_text((await run(*BRISKMCP, "contract", on(library))).stdout)
        done = await run(*BRISKMCP, "contract", on("briskmcp:MCPServer"), "--check", saved, "--json")
        assert done.returncode == 0, done.stdout + done.stderr
        return [change for change in json.loads(done.stdout)["changes"] if change["verdict"] != "note"]

    libraries = ["mcp.server.fastmcp:FastMCP", "mcp.server.mcpserver:MCPServer", "fastmcp:FastMCP"]
    assert await asyncio.gather(*map(changes_from, libraries)) == [[], [], []]
