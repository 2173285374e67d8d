"""Each host's files mean here what they mean there, and what cannot be honoured is named."""

import json
import logging
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from briskmcp import Client, ConfigError, Host, MCPError, MCPServer, load_config
from tests.support.wire import serving

URL = "https://example.test/mcp"
REMOTE = {"url": URL}
OPENCODE = {"type": "remote", "url": URL}
TOOLS = ["read", "drop.table", "drop_row"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("XDG_CONFIG_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def write(name, content):
    path = Path(name).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def server(entry, name="mcp.json", **options):
    return load_config(write(name, {"mcpServers": {"s": entry}}), **options).servers["s"]


def offered(found):
    filters = found.client_arguments()[1].get("middleware", ())
    return [tool for tool in TOOLS if all(each.allows(tool) for each in filters)]


@pytest.mark.parametrize(
    ("file", "timeout", "seconds", "is_named"),
    [
        ("cline_mcp_settings.json", 3600, 3600, False),
        (".roo/mcp.json", 2000, 2000, False),
        ("mcp.json", 3600, 3600, True),
        (".gemini/settings.json", 86400, 86400, True),
        (".gemini/settings.json", 5000, 5, False),
        ("mcp.json", 2**31 - 1, (2**31 - 1) / 1000, False),
        ("opencode.json", {"startup": 30_000, "execution": 90_500}, 90.5, False),
    ],
)
def test_a_timeout_that_may_mean_seconds_is_never_cut_to_milliseconds(file, timeout, seconds, is_named):
    found = server(REMOTE | {"timeout": timeout}, file)
    assert found.client_arguments()[1] == {"read_timeout_seconds": seconds}
    assert any("taken as seconds" in warning for warning in found.warnings) == is_named


async def test_an_entry_names_the_revision_to_speak():
    async with serving(MCPServer("s")) as url:
        versions = {"usual": None, "old": "2025-06-18", "legacy": "legacy", "bad": "2025"}
        entries = {name: {"url": url, "protocolVersion": version} for name, version in versions.items()}
        async with Host.from_config(write("mcp.json", {"mcpServers": entries})) as host:
            await host.list_tools()
            status = host.status()
    assert [each.protocol_version for each in status.values()] == ["2026-07-28", "2025-06-18", "2025-11-25", None]
    assert "protocolVersion: it is auto, legacy or one of" in status["bad"].error


def test_codexs_scopes_narrow_a_login_but_do_not_hand_it_to_a_gateway():
    file = write(".codex/config.toml", f'[mcp_servers.s]\nurl = "{URL}"\nscopes = ["read"]\nauth = "oauth"\n')
    assert load_config(file, use_logins=True).servers["s"].client_arguments()[1]["auth"].scope == ["read"]
    assert load_config(file).servers["s"].client_arguments()[1] == {}
    auth = server(REMOTE | {"scopes": ["read"], "oauth": {"client_id": "c"}}).client_arguments()[1]["auth"]
    assert (auth.client_id, auth.scope) == ("c", ["read"])
    assert server(REMOTE | {"auth": False}, use_logins=True).client_arguments()[1] == {}


def test_cherry_studios_switch_and_address_are_read():
    assert server({"baseUrl": URL, "isActive": False}).disabled
    assert server({"baseUrl": URL, "isActive": True, "name": "S"}).client_arguments() == (URL, {})


@pytest.mark.parametrize(
    ("field", "value", "fix"),
    [
        ("caFile", "ca.pem", "NODE_EXTRA_CA_CERTS"),
        ("ca_bundle", "ca.pem", "NODE_EXTRA_CA_CERTS"),
        ("clientCert", "me.pem", "client certificate"),
        ("proxy", "http://me:s3cret@proxy.test", "HTTPS_PROXY"),
        ("authProviderType", "google_credentials", "no such login"),
        ("auth", "s3cret", "no such login"),
        ("http_headers_helper", "sign --key s3cret", "runs no command"),
        ("environment_id", "remote", "this machine only"),
    ],
)
def test_a_field_that_protects_and_cannot_be_honoured_stops_its_entry(field, value, fix):
    error = server(REMOTE | {field: value}).error
    assert error.startswith(f"{field}: ") and fix in error and "s3cret" not in error


def test_any_other_field_is_named_once_on_use_unless_it_is_known_to_be_harmless(caplog):
    harmless = {"description": "x", "autoApprove": ["a"], "trust": True, "environment_id": "local", "extra": []}
    assert server(REMOTE | harmless | {"tools": {"a": {"approval_mode": "approve"}}}).warnings == ()
    fields = {"readOnly": "s3cret", "oauth": {"tokenUrl": URL}, "tools": {"a": {"approval_mode": "prompt"}}}
    with caplog.at_level(logging.WARNING):
        found = server(REMOTE | fields)
        assert not caplog.messages
        found.client_arguments()
        found.client_arguments()
    named = "briskmcp does not act on 'readOnly', 'oauth.tokenUrl', 'tools.a.approval_mode'"
    assert caplog.messages == [f"In the config of the server 's', {named}"]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"oauth": {"isuer": URL, "usePkce": False, "_note": "x", "scopes": []}}, "'oauth.isuer', 'oauth.usePkce'"),
        ({"auth": {"type": "bearer", "token": "s3cret"}}, "'auth.type', 'auth.token'"),
        ({"oauth": True, "auth": {"scopes": ["read"]}}, "'auth'"),
    ],
)
def test_what_a_login_goes_without_is_among_the_entrys_warnings(fields, named):
    assert server(REMOTE | fields).warnings == (f"briskmcp does not act on {named}",)


@pytest.mark.parametrize(
    ("file", "other", "settings"),
    [
        ("~/.gemini/settings.json", "~/.gemini/mcp-server-enablement.json", {"db": {"enabled": False}}),
        (".gemini/settings.json", "~/.gemini/mcp-server-enablement.json", {"db": {"enabled": False}}),
        (".gemini/settings.json", "~/.gemini/settings.json", {"mcp": {"excluded": ["db"]}}),
        ("~/.gemini/settings.json", ".gemini/settings.json", {"mcp": {"allowed": ["OTHER"]}}),
        (".mcp.json", ".claude/settings.local.json", {"disabledMcpjsonServers": ["DB"]}),
        (".mcp.json", "~/.claude.json", {"projects": {"PROJECT": {"disabledMcpServers": ["DB"]}}}),
        ("~/.claude.json", "~/.claude/settings.json", {"deniedMcpServers": [{"serverName": "DB"}]}),
        (".mcp.json", ".claude/settings.json", {"allowedMcpServers": [{"serverName": "other"}]}),
        ("~/.config/opencode/opencode.json", "opencode.jsonc", {"mcp": {"DB": {"enabled": False}}}),
    ],
)
def test_a_server_that_its_host_switched_off_in_another_file_is_off(file, other, settings):
    entries = {"DB": REMOTE, "other": REMOTE}
    path = write(file, {"mcp" if "opencode" in file else "mcpServers": entries})
    write(other, json.dumps(settings).replace('"PROJECT"', json.dumps(str(Path.cwd()))))
    assert [found.disabled for found in load_config(path).servers.values()] == [True, False]
    assert not load_config(write("mcp.json", {"mcpServers": entries})).servers["DB"].disabled
    write(other, "{broken")
    with pytest.raises(ConfigError, match=f"{Path(other).name} does not parse"):
        load_config(path)


def test_gemini_clis_switches_are_in_the_home_that_its_variable_names(monkeypatch, tmp_path):
    monkeypatch.setenv("GEMINI_CLI_HOME", str(tmp_path / "elsewhere"))
    write(tmp_path / "elsewhere/.gemini/mcp-server-enablement.json", {"s": {"enabled": False}})
    assert server(REMOTE, ".gemini/settings.json").disabled


@pytest.mark.parametrize(
    ("excluded", "tools"),
    [
        (["drop_row", "s__drop.table"], ["read"]),
        (["s__*"], []),
        (["mcp_s_*"], []),
        (["mcp_*"], []),
        (["*"], []),
        (["s2__*", "mcp_t_*", "run_shell_command(rm *)"], TOOLS),
    ],
)
def test_a_tool_that_gemini_cli_excludes_by_name_or_by_wildcard_is_hidden(excluded, tools):
    write("~/.gemini/settings.json", {"tools": {"exclude": excluded}})
    assert offered(server(REMOTE, ".gemini/settings.json")) == tools


def test_gemini_cli_can_exclude_every_server():
    write("~/.gemini/settings.json", {"mcp": {"excluded": ["*"]}})
    assert server(REMOTE, ".gemini/settings.json").disabled


@pytest.mark.parametrize(
    ("denied", "tools"),
    [
        (["mcp__s__drop_table", "Bash(rm:*)", "mcp__s2"], ["read", "drop_row"]),
        (["mcp__s__drop*"], ["read"]),
        (["mcp__s"], []),
        (["mcp__*"], []),
    ],
)
def test_a_tool_that_claude_code_denies_is_hidden(denied, tools):
    write(".claude/settings.json", {"permissions": {"deny": denied, "allow": ["mcp__s"]}})
    write(".claude/settings.local.json", {"permissions": {"ask": ["mcp__s__drop_row", "mcp__t__a"]}})
    found = server(REMOTE, ".mcp.json")
    assert offered(found) == tools and ["ask before 'mcp__s__drop_row'" in text for text in found.warnings] == [True]


@pytest.mark.parametrize(
    ("settings", "tools"),
    [
        ({"tools": {"my_db*": False}}, []),
        ({"tools": {"my_db_*": False, "my_db_rea?": True, "bash": False}}, ["read"]),
        ({"tools": {"my_db_drop_table": False}, "permission": {"*": "ask"}}, ["read", "drop_row"]),
        ({"permission": {"*": "deny", "my_db_read": "allow", "bash": {"git *": "allow"}}}, ["read"]),
        ({"permission": {"my_db_drop*": {"*": "deny"}, "my_db_[r]ead": "deny"}}, ["read"]),
        ({"permission": "deny"}, []),
        ({"permissions": [{"action": "my_db_drop*", "resource": "*", "effect": "deny"}]}, ["read"]),
        ({"permissions": [{"action": "*", "resource": "*.env", "effect": "deny"}]}, TOOLS),
    ],
)
@pytest.mark.parametrize("place", ["opencode.json", "~/.config/opencode/opencode.jsonc"])
def test_opencodes_rules_hide_tools_and_the_last_match_wins(settings, tools, place):
    write(place, settings)
    file = write("opencode.json", {"mcp": {"my.db": OPENCODE}} | (settings if place == "opencode.json" else {}))
    assert offered(load_config(file).servers["my.db"]) == tools


async def test_a_tool_that_a_rule_hides_is_neither_listed_nor_called():
    mcp = MCPServer("db")
    for name in TOOLS:
        mcp.tool(name=name)(lambda: "done")
    file = write("opencode.json", {"mcp": {"db": OPENCODE}, "permission": {"db_drop*": "deny"}})
    async with Client(mcp, **load_config(file).servers["db"].client_arguments()[1]) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["read"]
        with pytest.raises(MCPError, match="does not allow"):
            await client.call_tool("drop.table")


@pytest.mark.parametrize("is_nested", [False, True])
def test_opencodes_commands_and_references_are_read_in_its_files_only(monkeypatch, is_nested):
    monkeypatch.setenv("KIND", "key")
    write("settings/key.txt", "k {env:KIND}\n")
    words = ["my tool", "{env:KIND}{env:NOT_SET}", "{file:./{env:KIND}.txt}"]
    entries = {
        "local": {"type": "local", "command": words, "environment": {"A": "{env:KIND}"}},
        "off": {"enabled": False},
        "bad": OPENCODE | {"headers": {"A": "{file:absent}"}},
    }
    mcp = {"servers": entries, "timeout": {"startup": 1}} if is_nested else entries
    local, off, bad = load_config(write("settings/any.json", {"mcp": mcp})).servers.values()
    target, _ = local.client_arguments()
    assert (target.command, target.args, target.env) == ("my tool", ["key", "k {env:KIND}"], {"A": "key"})
    assert off.disabled and "headers.A: " in bad.error and "absent cannot be read" in bad.error
    assert server({"command": "a", "args": words}).client_arguments()[0].args == words


SERVE = {"s": {"command": "${CLAUDE_PLUGIN_ROOT}/serve", "args": ["${CLAUDE_PROJECT_DIR}", "${user_config.port}"]}}


@pytest.mark.parametrize(
    ("listed", "file"),
    [(SERVE, None), ("./servers.json", "servers.json"), (None, ".mcp.json"), (["./.mcp.json", {}], ".mcp.json")],
)
def test_a_plugins_manifest_gives_its_servers_with_the_plugins_root(tmp_path, listed, file):
    root = tmp_path / "plugin"
    manifest = {"name": "p", "mcpServers": listed, "userConfig": {"port": {"default": 80}}}
    if file:
        write(root / file, SERVE)
    write(".claude/settings.json", {"permissions": {"deny": ["mcp__plugin_p_s__drop*"]}})
    found = load_config(write(root / ".claude-plugin/plugin.json", manifest)).servers["s"]
    target, _ = found.client_arguments()
    assert (target.command, target.args) == (f"{root}/serve", [str(Path.cwd()), "80"])
    assert target.env == {"CLAUDE_PLUGIN_ROOT": str(root)} and offered(found) == ["read"]


@pytest.mark.parametrize("allowed", ["s", "plugin:p:s"])
def test_a_plugins_own_mcp_json_is_restricted_as_the_plugins_and_as_a_projects(allowed):
    write(".claude-plugin/plugin.json", {"name": "p"})
    denied = ["mcp__plugin_p_s__drop_table", "mcp__s__drop_row"]
    write("~/.claude/settings.json", {"permissions": {"deny": denied}, "allowedMcpServers": [{"serverName": allowed}]})
    found, other = load_config(write(".mcp.json", {"s": REMOTE, "other": REMOTE})).servers.values()
    assert offered(found) == ["read"] and other.disabled


def test_a_value_that_a_plugin_asks_for_is_never_sent_as_its_reference():
    assert "BRISKMCP_INPUT_API_KEY" in server(REMOTE | {"headers": {"A": "${user_config.api_key}"}}).error


KEYS = st.sampled_from(
    "mcp servers s type enabled tools permission permissions action effect deny excluded * projects userConfig inputs "
    "mcpServers deniedMcpServers allowedMcpServers serverName".split()
)
documents = st.dictionaries(
    KEYS,
    st.recursive(
        st.sampled_from([None, True, False, 1, "deny", "local", "s", "*", REMOTE]),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
        max_leaves=6,
    ),
    max_size=3,
)


@given(
    documents, st.sampled_from(["opencode.json", ".mcp.json", ".gemini/settings.json", ".claude-plugin/plugin.json"])
)
def test_any_settings_give_servers_or_a_config_error(document, name):
    write(".claude/settings.json", document)
    try:
        servers = load_config(write(name, {"mcpServers": {"s": REMOTE}} | document)).servers
    except ConfigError as error:
        assert ".json" in str(error) or "cannot be read" in str(error)
    else:
        assert all(found.error or found.disabled or set(offered(found)) <= set(TOOLS) for found in servers.values())
