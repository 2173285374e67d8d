import asyncio
import json
import shutil
import sys
import tomllib

import pytest
from click.testing import CliRunner

from briskmcp import Client, StdioServerParameters
from briskmcp.cli.main import main
from briskmcp.host.config.load import load_config
from tests.support.kitchen import FILE
from tests.support.processes import run
from tests.support.programs import BRISKMCP

URL = "https://mcp.example.test/mcp"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("XDG_CONFIG_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR", "GEMINI_CLI_HOME", "APPDATA", "LOCALAPPDATA"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    (tmp_path / "my tools").mkdir()
    shutil.copy(FILE, tmp_path / "my tools/server.py")
    monkeypatch.chdir(tmp_path / "my tools")
    return tmp_path / "home"


def install(*arguments):
    return CliRunner().invoke(main, ["install", *arguments])


def read(path):
    return (tomllib.loads if path.suffix == ".toml" else json.loads)(path.read_text())


@pytest.mark.parametrize(
    ("host", "file", "section", "entry"),
    [
        ("claude-code", ".claude.json", "mcpServers", {"type": "http", "url": URL, "headers": {"K": "v"}}),
        ("cursor", ".cursor/mcp.json", "mcpServers", {"url": URL, "headers": {"K": "v"}}),
        ("vscode", ".config/Code/User/mcp.json", "servers", {"type": "http", "url": URL, "headers": {"K": "v"}}),
        ("codex", ".codex/config.toml", "mcp_servers", {"url": URL, "http_headers": {"K": "v"}}),
        ("gemini", ".gemini/settings.json", "mcpServers", {"httpUrl": URL, "headers": {"K": "v"}}),
        ("opencode", ".config/opencode/opencode.json", "mcp", {"type": "remote", "url": URL, "headers": {"K": "v"}}),
    ],
)
def test_a_url_goes_into_each_hosts_file_in_its_spelling(home, host, file, section, entry):
    shown = install(URL, "--to", host, "-H", "K: v", "--print")
    assert not home.exists()
    assert str(home / file) in install(URL, "--to", host, "-H", "K: v").output
    assert read(home / file) == {section: {"example-test": entry}}
    assert shown.output == (home / file).read_text()
    assert (home / file).stat().st_mode & 0o777 == 0o600
    assert load_config(home / file).servers["example-test"].client_arguments() == (URL, {"headers": {"K": "v"}})


def test_gemini_clis_home_is_where_its_variable_says(home, monkeypatch, tmp_path):
    monkeypatch.setenv("GEMINI_CLI_HOME", str(tmp_path / "elsewhere"))
    assert install("server.py", "--to", "gemini", "--name", "s").exit_code == 0 and not home.exists()
    target, _ = load_config(tmp_path / "elsewhere/.gemini/settings.json").servers["s"].client_arguments()
    assert target.cwd == tmp_path / "my tools"


async def test_opencode_gets_one_list_for_a_command_in_the_file_that_it_has(tmp_path):
    file = tmp_path / "my tools/opencode.jsonc"
    file.write_text('{\n  // mine\n  "mcp": {"servers": {"old": {"type": "remote", "url": "http://a.test"}}}\n}\n')
    assert "at mcp.servers" in install(URL, "--to", "opencode", "--project", "--name", "old", "--force").output
    assert install("server.py", "--to", "opencode", "--project", "--name", "s", "-e", "A=1").exit_code == 0
    servers = load_config(file).servers
    assert sorted(servers) == ["old", "s"] and "// mine" in file.read_text()
    command = [sys.executable, "-P", "-m", "briskmcp", "run", str(file.with_name("server.py"))]
    assert servers["s"].raw == {"type": "local", "command": command, "environment": {"A": "1"}}
    async with Client(servers["s"].client_arguments()[0]) as client:
        assert (await client.call_tool("add", {"a": 1, "b": 2})).structured_content == {"result": 3}


async def test_an_installed_file_runs_from_any_folder_with_no_path(home):
    assert install("server.py:mcp", "--to", "claude-desktop", "-e", "A=b=c").exit_code == 0
    entry = read(home / ".config/Claude/claude_desktop_config.json")["mcpServers"]["my-tools"]
    assert entry["env"] == {"A": "b=c"}
    (home / "json.py").write_text("raise SystemExit('a project file was imported')")
    async with Client(["env", "-C", home, "PATH=", entry["command"], *entry["args"]]) as client:
        assert (await client.call_tool("add", {"a": 1, "b": 2})).structured_content == {"result": 3}


async def test_claude_desktop_reaches_a_url_through_the_bridge(kitchen_url):
    shown = install(kitchen_url, "--to", "claude-desktop", "--name", "k", "-H", "X-Team: hunter2", "--print")
    entry = json.loads(shown.output)["mcpServers"]["k"]
    assert "hunter2" not in str(entry["args"])
    async with Client(StdioServerParameters(**entry)) as client:
        assert (await client.call_tool("about")).structured_content["header"] == "hunter2"


@pytest.mark.parametrize(
    ("platform", "existing", "folder"),
    [
        ("darwin", "", "Library/Application Support/Claude"),
        ("win32", "", "AppData/Roaming/Claude"),
        ("win32", *["AppData/Local/Packages/Claude_1/LocalCache/Roaming/Claude"] * 2),
    ],
)
def test_claude_desktops_file_on_other_systems(home, monkeypatch, platform, existing, folder):
    from briskmcp.host.config.install import HOSTS

    (home / existing).mkdir(parents=True)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        path = HOSTS["claude-desktop"].user_file()
    assert path == home / folder / "claude_desktop_config.json"


def test_another_entry_of_that_name_is_replaced_only_by_force(home, tmp_path):
    assert install("server.py", "--to", "vscode", "--project", "--name", "s").exit_code == 0
    assert "already in" in install("server.py", "--to", "vscode", "--project", "--name", "s").output
    refused = install(URL, "--to", "vscode", "--project", "--name", "s")
    assert refused.exit_code == 1 and "--force" in refused.output
    assert install(URL, "--to", "vscode", "--project", "--name", "s", "--force").exit_code == 0
    assert read(tmp_path / "my tools/.vscode/mcp.json") == {"servers": {"s": {"type": "http", "url": URL}}}
    assert not home.exists()


async def test_installs_at_the_same_time_lose_no_entry(home):
    commands = [run(*BRISKMCP, "install", URL, "--to", "cursor", "--name", name) for name in "abcd"]
    assert [done.returncode for done in await asyncio.gather(*commands)] == [0] * 4
    assert sorted(read(home / ".cursor/mcp.json")["mcpServers"]) == list("abcd")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.py"], "not a Python file"),
        (["example.test/mcp"], "begins with https://"),
        (["http://["], "not a valid URL"),
        ([URL, "-e", "A=1"], "--env applies to a file"),
        (["server.py", "-H", "A: 1"], "--header applies to a URL"),
        (["server.py", "-e", "A"], "NAME=VALUE"),
        (["server.py", "--name", "a b"], "letters, digits"),
        (["server.py", "--config", "~/config.toml"], "reads a .json file"),
        (["server.py", "--project"], "no config for a project"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(home, arguments, message):
    done = install(*arguments, "--to", "claude-desktop")
    assert done.exit_code == 2 and message in done.output and not home.exists()
