"""What `briskmcp migrate` prints, and which files it touches."""

import codecs
import resource
import subprocess
import sys

import pytest
from hypothesis import given, strategies as st

from briskmcp.cli.migrate.plan import Plan
from tests.support.migration import migrate, migrated, write

OLD = 'from mcp.server.fastmcp import FastMCP\n\nmcp = FastMCP("café", dependencies=[])  # ours\n'
NEW = 'from briskmcp import MCPServer\n\nmcp = MCPServer("café", expose_errors=True)  # ours\n'


def test_without_write_it_shows_a_diff_and_changes_nothing(tmp_path, monkeypatch):
    write(tmp_path, OLD)
    monkeypatch.chdir(tmp_path)
    run = migrate(".")
    assert run.stdout.startswith("--- a/server.py\n+++ b/server.py\n@@ -1,3 +1,3 @@\n-from mcp")
    assert (run.exit_code, run.stderr) == (0, "Would change 1 file: add --write to do so.\n")
    assert (tmp_path / "server.py").read_bytes() == OLD.encode()


@pytest.mark.parametrize(
    "encoded",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: b"# coding: latin-1\n" + text.encode("latin-1"),
        lambda text: text.rstrip().replace('"', "'").encode(),
    ],
    ids=["BOM", "CRLF", "Latin-1", "no last newline"],
)
def test_a_files_encoding_stays(tmp_path, encoded):
    migrated(tmp_path, {"server.py": encoded(OLD)})
    assert (tmp_path / "server.py").read_bytes() == encoded(NEW)


def test_layout_quotes_and_comments_stay(tmp_path):
    program = """
        # The libraries
        from mcp.server.fastmcp import (
            Context,  # for progress
            FastMCP,
        )
        # For errors
        from mcp.server.fastmcp.exceptions import ToolError

        def make(parent: 'FastMCP | None', ctx: Context):
            return FastMCP(
                'shop',  # as in the config
                # What models read
                'Be brief.',
                port=9000,  # the balancer's
            ) or ToolError
    """
    expected = """
        # The libraries
        from briskmcp import (
            Context,  # for progress
            MCPServer,
            ToolError,
        )
        # For errors

        def make(parent: 'MCPServer | None', ctx: Context):
            return MCPServer(
                'shop',  # as in the config
                # What models read
                instructions='Be brief.',
                # the balancer's
                http_options={'port': 9000},
                expose_errors=True,
            ) or ToolError
    """
    migrated(tmp_path, program)
    write(tmp_path, {"expected": expected})
    assert (tmp_path / "server.py").read_text() == (tmp_path / "expected").read_text()


GAPS = st.sampled_from(["", " ", "\n", "\n    ", "  # note\n  ", "\n# note\n\n\t"])
OPTIONS = st.lists(st.sampled_from(["debug=True", "port=1", "name='a'", "dependencies=[]", "**more"]), unique=True)


@given(st.data(), OPTIONS, st.booleans())
def test_any_layout_of_a_call_keeps_its_comments_and_parses(tmp_path_factory, data, options, ends_in_comma):
    call = data.draw(GAPS) + ",".join(data.draw(GAPS) + option + data.draw(GAPS) for option in options)
    call += "," + data.draw(GAPS) if options and ends_in_comma else ""
    path = tmp_path_factory.getbasetemp() / "layout.py"
    path.write_text(f"from fastmcp import FastMCP\nif True:\n    mcp = FastMCP({call})\n")
    new = Plan(path).new[path].decode()
    compile(new, "new", "exec")
    new = new.partition("if True:")[2]
    assert (new.count("# note"), "debug" in new, "'port'" in new.replace('"', "'")) == (
        call.count("# note"),
        False,
        "port=1" in options,
    )


def test_what_is_not_the_projects_own_code_is_left_alone(tmp_path):
    others = ["env/lib/a.py", ".tox/a.py", "node_modules/a.py", "lib/site-packages/a.py", "build/lib/a.py"]
    write(tmp_path, {"env/pyvenv.cfg": "", "broken.py": OLD + "def (", **dict.fromkeys(others, OLD)})
    run = migrated(tmp_path, OLD, exit_code=1)
    assert "broken.py:4: to do: Left alone, since it does not parse" in run.stderr
    assert [path.name for path in tmp_path.rglob("*.py") if "briskmcp" in path.read_text("utf-8")] == ["server.py"]
    assert "is a virtual environment" in migrate(tmp_path / "env").stderr


def test_a_name_that_only_looks_like_the_librarys_is_left_alone(tmp_path):
    program = """
        from other import FastMCP
        from .mcp import Context

        def work(ctx: Context):
            FastMCP("a", "b", debug=True).run(path="/")
            return ctx.info(message=ctx.client_id)
    """
    migrated(tmp_path, {"ours.py": OLD, "theirs.py": program})
    assert "debug=True" in (text := (tmp_path / "theirs.py").read_text())
    assert "briskmcp" not in text


@pytest.mark.parametrize(
    ("code", "recipe"),
    [
        ("async def tool(ctx: Context): return ctx.session_id", "create_handle"),
        ("async def tool(ctx: Context): return await ctx.elicit('Name?', str)", "a model or a dataclass"),
        ("FastMCP().tool(print, exclude_args=['a'])", "Depends"),
        ("FastMCP().add_middleware(object())", "call_next"),
        ("class Own(FastMCP):\n    def call_tool(self): ...", "call_next"),
        ("class Own(FastMCP):\n    def __init__(self): self.store = {}", "rename"),
        ("from fastmcp.server.auth.providers.github import GitHubProvider; GitHubProvider()", "token_verifier"),
        ("@FastMCP().tool\ndef tool(*args): ...", "by name"),
        ("FastMCP.as_proxy('a')", "mount"),
        ("FastMCP().add_transform(object())", "namespace="),
        ("from fastmcp import settings; print(settings.debug)", "keywords of MCPServer"),
        ("from fastmcp import Client; Client(FastMCP())", "briskmcp.Client"),
        ("class A: a: int\n@FastMCP().tool\ndef tool() -> A: return {'a': 1, 'extra': 2}", "no field 'extra'"),
    ],
)
def test_what_it_cannot_do_is_named_with_its_line_and_a_recipe(tmp_path, code, recipe):
    write(tmp_path, f"from fastmcp import Context\nfrom fastmcp import FastMCP\n{code}\n")
    for options in ([], ["--write"]):
        run = migrate(tmp_path, *options)
        last_line = len((tmp_path / "server.py").read_text().splitlines())
        assert run.exit_code == 1
        assert any(f"server.py:{last_line}: to do: " in line and recipe in line for line in run.stderr.splitlines())


def test_a_low_level_server_that_cannot_be_moved_safely_keeps_its_whole_project(tmp_path):
    files = {
        "server.py": "from mcp.server import Server\nserver = Server('a')\nserver.request_handlers.clear()\n",
        "tools.py": "from mcp.types import Tool\n",
        "requirements.txt": "mcp\n",
    }
    run = migrated(tmp_path, files, exit_code=1)
    assert run.stdout == ""
    assert "server.py:3: to do: A low-level Server's request_handlers has no equivalent" in run.stderr


def test_a_session_client_keeps_its_library(tmp_path):
    client = "from mcp import ClientSession, types\nClientSession().call_tool().isError, types.Tool\n"
    migrated(tmp_path, {"server.py": OLD, "client.py": client, "requirements.txt": "mcp<2\n"})
    assert (tmp_path / "client.py").read_text() == client
    assert (tmp_path / "requirements.txt").read_text() == "briskmcp\nmcp<2\n"


def test_what_a_test_patches_is_renamed_with_it(tmp_path):
    migrated(tmp_path, {"server.py": OLD, "test_server.py": "patch('server.FastMCP')\n"})
    assert (tmp_path / "test_server.py").read_text() == "patch('server.MCPServer')\n"


def test_without_its_extra_it_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "libcst", None)
    monkeypatch.delitem(sys.modules, "briskmcp.cli.migrate.plan")
    assert "pip install 'briskmcp[migrate]'" in migrate(tmp_path).stderr


SDK2 = "from mcp.server.mcpserver import MCPServer\nmcp = MCPServer('a')\n"
EITHER_SDK = """
    try:
        from mcp.server.fastmcp import FastMCP
    except ImportError:
        from mcp.server.mcpserver import MCPServer as FastMCP
    mcp = FastMCP("a")
"""


@pytest.mark.parametrize(
    ("program", "pin", "is_exposed"),
    [(SDK2, "mcp==2.0.0", True), (SDK2, "mcp>=2", False), (EITHER_SDK, "mcp<2", True), (EITHER_SDK, "mcp<3", False)],
)
def test_errors_are_exposed_only_if_the_newest_allowed_sdk_showed_them(tmp_path, program, pin, is_exposed):
    migrated(tmp_path, {"server.py": program, "requirements.txt": pin})
    assert ("expose_errors=True" in (tmp_path / "server.py").read_text()) is is_exposed


def test_what_is_kept_on_a_session_is_a_to_do(tmp_path):
    program = "from fastmcp import Context\ndef connect(ctx: Context):\n    ctx.session.connection = 1\n"
    assert "server.py:3: to do: ctx.session keeps nothing" in migrated(tmp_path, program, exit_code=1).stderr


@pytest.mark.parametrize(("version", "is_noted"), [("1.6.0", True), ("1.10.0", False)])
def test_a_lock_on_a_version_that_checks_no_results_is_noted(tmp_path, version, is_noted):
    run = migrated(tmp_path, {"server.py": OLD, "uv.lock": f'[[package]]\nname = "mcp"\nversion = "{version}"\n'})
    assert ("checks no results" in run.stderr) is is_noted


def test_a_file_that_finds_no_room_leaves_the_whole_project_as_it_was(tmp_path):
    files = {"a.py": OLD, "b.py": OLD + "# padding\n" * 1000}
    write(tmp_path, files)
    done = subprocess.run(
        [sys.executable, "-B", "-m", "briskmcp", "migrate", str(tmp_path), "--write"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode != 0 and "b.py cannot be written" in done.stderr
    assert {path.name: path.read_text("utf-8") for path in tmp_path.iterdir()} == files


def test_a_script_stays_executable(tmp_path):
    write(tmp_path, OLD)
    (tmp_path / "server.py").chmod(0o755)
    migrated(tmp_path)
    assert ((tmp_path / "server.py").read_text("utf-8"), (tmp_path / "server.py").stat().st_mode & 0o777) == (
        NEW,
        0o755,
    )
