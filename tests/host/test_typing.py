"""What a type checker makes of the keywords of Host and Gateway."""

import re
import sys

from tests.support.processes import run

PROGRAM = """
from briskmcp import Gateway, Host, MCPServer, RateLimit

async def main() -> None:
    host = Host({"a": "http://localhost/mcp", "b": ["python", "b.py"], "c": MCPServer("c")}, consent=lambda call: True)
    Host({"a": 42})  # wrong
    Host({}, read_timeout=5)  # wrong
    Host({}, auth="secret")  # wrong
    Host.from_config("mcp.json", read_timeout_seconds=5, startup_wait=60)
    Host.from_config("mcp.json", log_level="loud")  # wrong
    await host.read_resource("notes://a/b", cache_mode="refresh")
    await host.get_prompt("a__b", cache="refresh")  # wrong

Gateway.from_config("gateway.json", middleware=[RateLimit(5)], store="memory://")
Gateway.from_config("gateway.json", midleware=[])  # wrong
Gateway.from_config("gateway.json", token_verifier="secret")  # wrong
"""


async def test_a_type_checker_finds_the_wrong_keywords_and_no_others(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    done = await run(sys.executable, "-m", "mypy", "--strict", "program.py", cwd=tmp_path, timeout=170)
    found = {int(number) for number in re.findall(r"^program.py:(\d+): error", done.stdout, re.MULTILINE)}
    assert found == {number for number, line in enumerate(PROGRAM.split("\n"), 1) if "# wrong" in line}, done.stdout
