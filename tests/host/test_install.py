import json
import os
import tomllib
from pathlib import Path

import json5
import pytest
from hypothesis import given, strategies as st

from briskmcp.host.config.install import add_server, with_server
from briskmcp.host.config.load import ConfigError

ENTRY = {"command": "C:\\My Tools\\python", "args": ["é", '"'], "env": {"A": "1"}}
gaps = st.lists(st.sampled_from([" ", "\t", "\n", "\r\n", '// "a", }\n', "/* ], */"]), max_size=2).map("".join)
values = st.text(st.sampled_from('a"\\/*,}'), max_size=5).map(json.dumps) | st.sampled_from(["1.50", "[1, ]", "{}"])


@st.composite
def objects(draw, members):
    parts = [f'{draw(gaps)}"{key}"{draw(gaps)}:{draw(gaps)}{value}{draw(gaps)}' for key, value in members.items()]
    return "{" + ",".join(parts) + (draw(st.sampled_from(["", ","])) if parts else "") + draw(gaps) + "}"


@st.composite
def files(draw):
    members = st.dictionaries(st.sampled_from("abc"), values, max_size=2)
    top = draw(members)
    if draw(st.booleans()):
        top |= {"mcpServers": draw(objects(draw(members)))} | draw(members)
    return draw(st.sampled_from(["", "\ufeff"])) + draw(gaps) + draw(objects(top)) + draw(gaps)


@given(files())
def test_adding_keeps_every_value_and_comment(text):
    edited = with_server(text, Path("mcp.json"), "mcpServers", "new", ENTRY)
    before = json5.loads(text)
    assert json5.loads(edited) == before | {"mcpServers": before.get("mcpServers", {}) | {"new": ENTRY}}
    remaining = iter(edited)
    assert all(character in remaining for character in "".join(text.split()))


def test_the_entry_takes_the_files_own_layout():
    text = '{\r\n\t"servers": {\r\n\t\t"a": {} // mine\r\n\t}\r\n}\r\n'
    assert with_server(text, Path("mcp.json"), "servers", "b", {"url": "u"}) == (
        '{\r\n\t"servers": {\r\n\t\t"a": {}, // mine\r\n\t\t"b": {\r\n\t\t\t"url": "u"\r\n\t\t}\r\n\t}\r\n}\r\n'
    )


@pytest.mark.parametrize(
    "text",
    [
        "# mine\nmodel = 'o'",
        "\ufeff# mine\r\n[mcp_servers.a]\r\ncommand = 'x'\r\n\r\n[other]\r\nb = 1\r\n",
        "[mcp_servers.a]\ncommand = 'x'\n[other] # mine\n[mcp_servers.b]\ncommand = 'y'\n",
        "mcp_servers = { a = { command = 'x' } } # mine\n",
        "[mcp_servers.new]\ncommand = 'x'\n[mcp_servers.new.env]\nOLD = '1'\n[other] # mine\n",
        "[mcp_servers.new]\ncommand = 'x'\n\n# mine\n[other]\n",
    ],
)
def test_toml_keeps_its_comments_and_other_tables(text):
    edited = with_server(text, Path("config.toml"), "mcp_servers", "new", ENTRY, replace=True)
    before = tomllib.loads(text.removeprefix("\ufeff"))
    servers = before.get("mcp_servers", {}) | {"new": ENTRY}
    assert tomllib.loads(edited.removeprefix("\ufeff")) == before | {"mcp_servers": servers}
    assert "# mine" in edited and edited.count("\r\n") == (edited.count("\n") if "\r" in text else 0)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("mcp.json", b'{"mcpServers": {"a": '),
        ("mcp.json", b'{"mcpServers": ["a"]}'),
        ("mcp.json", b'{"mcpServers": {"new": {"url": "other"}}}'),
        ("mcp.json", "{}".encode("utf-16")),
        ("mcp.json", b'{"a": {"command": "the servers at the top of a plugin file would be lost"}}'),
        ("settings.json", b'{"mcp": {"servers": {"a": {"command": "x"}}}}'),
        ("mcp.json", b'{"McpServers": {"a": {"command": "x"}}}'),
        ("mcp.json5", b"{unquoted: 1}"),
        ("config.toml", b"[mcpServers"),
    ],
)
def test_a_file_that_cannot_take_the_entry_is_left_as_it_was(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ConfigError):
        add_server(tmp_path / name, "mcpServers", "new", ENTRY)
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [(name, content)]


def test_the_file_is_replaced_whole_and_keeps_its_link_and_mode(tmp_path):
    real, link = tmp_path / "dotfiles.json", tmp_path / "mcp.json"
    real.write_text("{}")
    real.chmod(0o640)
    link.symlink_to(real)
    with real.open() as reader:
        assert add_server(link, "mcpServers", "new", ENTRY)
        assert reader.read() == "{}"
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert json.loads(real.read_text()) == {"mcpServers": {"new": ENTRY}}
    assert not add_server(link, "mcpServers", "new", ENTRY)


@pytest.mark.parametrize(
    "text",
    [
        "[mcp_servers.a]\ncommand = 'x'\n\n# About the other\n[other]\n",
        "mcp_servers.a.command = 'x'\nmodel = 'o'",
        "a = 1\r\nb = 2\n",
    ],
)
def test_a_new_toml_entry_goes_after_all_that_was_there(text):
    assert with_server(text, Path("config.toml"), "mcp_servers", "new", ENTRY).startswith(text)


def test_the_file_keeps_its_owner(tmp_path):
    path = tmp_path / "mcp.json"
    path.write_text("{}")
    owner = (1234, 1234) if os.geteuid() == 0 else (os.geteuid(), max(os.getgroups(), default=os.getegid()))
    os.chown(path, *owner)
    add_server(path, "mcpServers", "new", ENTRY)
    assert (path.stat().st_uid, path.stat().st_gid) == owner
