"""`briskmcp migrate` updates the list of dependencies, wherever it stands."""

import pytest

from tests.support.migration import migrated

SERVER = "import httpx\nfrom mcp.server.fastmcp import FastMCP\nmcp = FastMCP()\n"
CASES = {
    "PEP 621": (
        "pyproject.toml",
        '[project]\nrequires-python = ">=3.10,<4"\ndependencies = [\n  "mcp[cli]>=1.2",  # ours\n  "mcp-x",\n]\n',
        '[project]\nrequires-python = ">=3.11,<4"\n'
        'dependencies = [\n  "briskmcp",  # ours\n  "httpx",\n  "mcp-x",\n]\n',
    ),
    "groups": (
        "pyproject.toml",
        '[dependency-groups]\r\ndev = ["httpx", "mcp", "FastMCP", {include-group = "a"}]\r\n',
        '[dependency-groups]\r\ndev = ["httpx", "briskmcp", {include-group = "a"}]\r\n',
    ),
    "Poetry": (
        "pyproject.toml",
        '[tool.poetry.dependencies]\npython = "^3.10"\nmcp = {version = "^1.12", extras = ["cli"]}\nhttpx = "*"\n',
        '[tool.poetry.dependencies]\npython = "^3.11"\nhttpx = "*"\nbriskmcp = "*"\n',
    ),
    "requirements": (
        "requirements.txt",
        "-r base.txt\nmcp>=1.12 ; os_name != 'a'  # protocol\nfastmcp\nrich",
        "-r base.txt\nbriskmcp; os_name != 'a'  # protocol\nhttpx; os_name != 'a'\nrich",
    ),
    "frozen": (
        "requirements.txt",
        "mcp==1.12\nhttpx==0.28\nclick==8.1.8\nrich==14.0\n",
        "briskmcp\nhttpx==0.28\nclick>=8.2\nrich==14.0\n",
    ),
    "UTF-16": ("requirements.txt", "mcp==1.12\r\nhttpx\r\n".encode("utf-16"), "briskmcp\r\nhttpx\r\n".encode("utf-16")),
    "setup.py": (
        "setup.py",
        "setup(install_requires=['mcp[cli]', 'rich'], keywords=['mcp'])\n",
        "setup(install_requires=['briskmcp', 'httpx', 'rich'], keywords=['mcp'])\n",
    ),
    "setup.cfg": (
        "setup.cfg",
        "[metadata]\nkeywords =\n    mcp\n[options]\ninstall_requires =\n    mcp\n    httpx\n",
        "[metadata]\nkeywords =\n    mcp\n[options]\ninstall_requires =\n    briskmcp\n    httpx\n",
    ),
    "script": (
        "tool.py",
        '# /// script\n# dependencies = [\n#   "mcp",\n#   "httpx",\n# ]\n# ///\n',
        '# /// script\n# dependencies = [\n#   "briskmcp",\n#   "httpx",\n# ]\n# ///\n',
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_briskmcp_takes_the_old_librarys_place_with_what_that_brought(tmp_path, case):
    name, old, new = (part.encode() if isinstance(part, str) else part for part in CASES[case])
    migrated(tmp_path, {"server.py": SERVER, name.decode(): old})
    assert (tmp_path / name.decode()).read_bytes() == new


def test_a_version_from_before_output_schemas_keeps_its_unchecked_results(tmp_path):
    migrated(tmp_path, {"server.py": SERVER + "@mcp.tool()\ndef a() -> str: ...\n", "requirements.txt": "mcp==1.6.0"})
    assert "@mcp.tool(structured_output=False)" in (tmp_path / "server.py").read_text()


def test_what_is_generated_or_deployed_is_named_and_not_changed(tmp_path):
    files = {"server.py": SERVER, "uv.lock": 'name = "mcp"\n', "Dockerfile": "FROM python\nENV FASTMCP_PORT=1\n"}
    notes = migrated(tmp_path, files).stderr
    assert "uv.lock:1: note: Make this lock file again" in notes
    assert "Dockerfile:2: note: briskmcp reads no FASTMCP_ variable" in notes


def test_a_list_that_cannot_be_read_is_named(tmp_path):
    assert (
        "pyproject.toml:1: to do"
        in migrated(tmp_path, {"server.py": SERVER, "pyproject.toml": "["}, exit_code=1).stderr
    )
