import json
import shutil

from briskmcp import Client
from tests.support.kitchen import FILE
from tests.support.processes import run
from tests.support.programs import BRISKMCP
from tests.support.wire import text_of
from tests.windows.inside.programs import SERVER, child, npm_shims

TEXT = "é→日本🙂"


async def test_install_writes_a_variables_name_and_not_its_value():
    install = [*BRISKMCP, "install", "https://example.com/mcp", "--to", "claude-code", "--print"]
    done = await run(*install, "--header", "Authorization: Bearer ${TOKEN}", env={"TOKEN": "hunter2"})
    (entry,) = json.loads(done.stdout)["mcpServers"].values()
    assert entry["headers"] == {"Authorization": "Bearer ${TOKEN}"}


async def test_an_installed_file_starts_and_the_advice_can_be_pasted_into_cmd(tmp_path):
    file = shutil.copy(SERVER, tmp_path / "notes.py")
    done = await run(*BRISKMCP, "install", file, "--to", "claude-desktop")
    config = tmp_path / "Roaming/Claude/claude_desktop_config.json"
    assert f'briskmcp doctor "{config}:notes"' in done.stdout, done.stderr
    entry = json.loads(config.read_bytes())["mcpServers"]["notes"]
    async with Client(child(entry["command"], entry["args"])) as client:
        assert text_of(await client.call_tool("echo", {"text": "hello"})) == "hello"


async def test_piped_text_is_utf8():
    done = await run(*BRISKMCP, "call", SERVER, "echo", f"text={TEXT}", "--trace")
    assert (done.stdout.strip(), TEXT in done.stderr) == (TEXT, True), done.stderr


async def test_piped_json_reads_the_same_in_any_code_page():
    done = await run(*BRISKMCP, "call", SERVER, "echo", f"text={TEXT}", "--json")
    assert (json.loads(done.stdout)["content"][0]["text"], done.stdout.isascii()) == (TEXT, True), done.stderr


async def test_a_program_in_quotes_is_found_and_gets_its_arguments(tmp_path):
    target = f'"{npm_shims(tmp_path / "Program Files")}" --root="C:\\My Files" C:\\O\'Brien * ~'
    done = await run(*BRISKMCP, "call", target, "started", "--json")
    assert done.returncode == 0, done.stderr
    arguments = json.loads(done.stdout)["structuredContent"]["arguments"]
    assert arguments == ["--root=C:\\My Files", "C:\\O'Brien", "*", "~"]


async def test_a_config_entry_may_have_its_whole_command_on_one_line(tmp_path):
    entry = {"command": f"\"{npm_shims(tmp_path / 'Program Files')}\" C:\\O'Brien 'C:\\My Files'"}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"one": entry}}))
    done = await run(*BRISKMCP, "call", f"{tmp_path / 'mcp.json'}:one", "started", "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["structuredContent"]["arguments"] == ["C:\\O'Brien", "C:\\My Files"]


async def test_a_question_is_answered_from_a_pipe():
    done = await run(*BRISKMCP, "call", FILE, "confirm", "name=it", stdin=b"y\r\nblue\r\n\r\ny\r\n")
    assert done.stdout.strip() == "blue", done.stderr


async def test_doctor_finds_no_fault_in_a_sound_server():
    done = await run(*BRISKMCP, "doctor", "examples/sprint_tracker.py")
    assert done.returncode == 0, done.stdout + done.stderr
