import json
import sys

import pytest
from hypothesis import given, strategies as st

from briskmcp import Client, MCPError
from briskmcp.host.config.load import ConfigError, load_config
from tests.support.kitchen import FILE
from tests.support.programs import BRISKMCP

LOCAL = {"command": "npx", "args": ["-y", "a//b /*c*/,]"], "env": {"KEY": "é"}}
URL = "https://example.test/mcp"
CLEAN = json.dumps({"mcpServers": {"local": LOCAL, "remote": {"url": URL}}}, indent=2, ensure_ascii=False)
TOML = f"""model = "o"
[mcp_servers.local]  # ours
command = "npx"
args = ["-y", "a//b /*c*/,]",]
env = {{ KEY = "é" }}
[mcp_servers.remote]
url = "{URL}"
"""
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.sampled_from(["${A}", "http://[", URL, "npx '", "*"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=5,
)


@pytest.fixture(autouse=True, scope="module")
def no_hosts_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("CLAUDE_CONFIG_DIR", "GEMINI_CLI_HOME"):
            patch.setenv(name, str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture
def load(tmp_path):
    def load(content, name="mcp.json"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        content = json.dumps(content) if isinstance(content, dict) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(path)

    return load


@pytest.fixture
def server(load):
    return lambda entry, name="mcp.json", **rest: load({"mcpServers": {"s": entry}, **rest}, name).servers["s"]


def arguments(config):
    return [(name, server.client_arguments()) for name, server in config.servers.items()]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("mcp.json", "\ufeff" + CLEAN),
        ("mcp.json", CLEAN.replace("\n", "\r\n")),
        ("mcp.json", '// a "note\n' + CLEAN.replace("\n", " // it's {so},\n") + "/* the\nend */"),
        ("mcp.json", CLEAN.replace('"\n', '", /* last */\n').replace("}\n", "},\n")),
        ("mcp.json", CLEAN.replace('"local"', '"//": "one", "//": "two", "local"')),
        ("MCP.JSON", CLEAN.replace("mcpServers", "MCPServers").replace("command", "Command").replace("url", "URL")),
        ("mcp.json", CLEAN.replace("mcpServers", "servers").replace('"url"', '"type": "streamable-http", "url"')),
        ("settings.json", '{"mcp": ' + CLEAN.replace("mcpServers", "servers") + "}"),
        ("settings.json", CLEAN.replace('"url"', '"trust": true, "description": "x", "httpUrl"')),
        (".mcp.json", json.dumps(json.loads(CLEAN)["mcpServers"])),
        ("opencode.jsonc", CLEAN.replace("mcpServers", "mcp").replace('"env"', '"environment"')),
        ("mcp.json5", CLEAN.replace('"command": "npx"', "command: 'npx'")),
        ("config.toml", TOML),
        ("Config.TOML", "\ufeff" + TOML.replace("\n", "\r\n")),
    ],
)
def test_files_as_people_save_them_read_like_clean_ones(load, name, text):
    clean = arguments(load(CLEAN))
    assert (clean[0][1][0].args, clean[0][1][0].env, clean[1]) == (LOCAL["args"], LOCAL["env"], ("remote", (URL, {})))
    assert arguments(load(text, name)) == clean


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"mcpServers": {\n"a": {"command": "C:\\Users\\x"}}}', r"line 2.*backslash"),
        ("{“mcpServers”: {}}", "straight double quotes"),
        (f"```json\n{CLEAN}\n```", "remove the ```"),
        (CLEAN.replace(": ", ":\xa0"), "no-break"),
        (CLEAN + CLEAN, "one {...} object"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        (CLEAN.encode("utf-16-le"), "save it as UTF-8"),
        (CLEAN.encode("cp1252"), "save it as UTF-8"),
        (CLEAN.replace('"remote"', '"local"'), "'local' stands twice"),
        (CLEAN.replace("mcpServers", "mcpServer"), "lists no servers"),
        ("", "lists no servers"),
        ('{"mcpServers": []}', "mcpServers must be an object"),
        ('{"mcpServers": {}, "mcp": {"excluded": "a"}}', "mcp.excluded must be a list"),
        ("[]", "must hold one object"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        pytest.param("/* " * 300_000, "does not parse", id="open comments"),
    ],
)
def test_a_file_that_cannot_be_read_gets_its_cause_named(load, content, cause):
    with pytest.raises(ConfigError, match=cause):
        load(content)


@pytest.mark.parametrize(
    ("entry", "error"),
    [
        ("npx", "must be an object"),
        ({}, "command, url"),
        ({"command": "a", "url": URL}, "not both"),
        ({"command": "a", "args": "-y b"}, "args: it must be a list"),
        ({"command": "a", "args": [["b"]]}, "args: it must be text"),
        ({"command": "a", "env": ["A=s3cret"]}, "env: it must be an object"),
        ({"command": "a", "env": {"A": "s3cret${NOT_SET}"}}, "env.A: the variable NOT_SET is not set"),
        ({"command": "a", "env": {"A": "${input:api-key}"}}, "BRISKMCP_INPUT_API_KEY"),
        ({"command": "${command:python.interpreterPath}"}, "command: only the editor"),
        ({"command": "a", "cwd": "absent"}, "cwd: "),
        ({"command": "a", "envFile": "absent"}, "envFile: "),
        ({"command": "a", "type": "http"}, "type: a command takes stdio"),
        ({"command": "a", "disabled": "perhaps"}, "disabled: it must be true or false"),
        ({"command": "a", "disable": True}, "did you mean disabled"),
        ({"command": "a", "excludedTools": ["b"]}, "did you mean excludeTools"),
        ({"command": "a", "excludeTools": ["drop_*"]}, "excludeTools: write each tool's whole name"),
        ({"command": "a", "tools": {"exclude": ["b"]}}, "tools: it must be a list"),
        ({"command": "a", "timeout": "30s"}, "timeout: it must be a number"),
        ({"command": "a", "sandboxEnabled": True}, "sandboxEnabled: briskmcp has no sandbox"),
        ({"url": URL, "headersHelper": "login.sh"}, "headersHelper: "),
        ({"url": "example.test/mcp?key=s3cret"}, "url: it must be an address"),
        ({"url": URL, "oauth": {"clientSecret": "s3cret"}}, "oauth: client_secret needs its client_id"),
        ({"url": URL, "oauth": {"grantType": "client_credentials"}}, "oauth: client_credentials takes an issuer"),
        ({"url": URL, "oauth": {"account": 7}}, "oauth: account must be text"),
        ({"url": URL, "type": "ws"}, "type: a url takes http or sse"),
        ({"url": URL, "headers": {"A": "s3cret\nB: c"}}, "headers: 'A' needs"),
        ({"url": URL, "bearer_token_env_var": "NOT_SET"}, "bearer_token_env_var: the variable NOT_SET"),
        ({"url": URL, "bearer_token_env_var": "sk-s3cret"}, "bearer_token_env_var: "),
    ],
)
def test_a_bad_entry_costs_that_server_only_and_names_the_field(load, entry, error):
    servers = load({"mcpServers": {"bad": entry, "good": LOCAL}}).servers
    assert error in servers["bad"].error and "s3cret" not in repr(servers)
    assert servers["good"].error is None
    with pytest.raises(ConfigError, match="'bad' cannot be used"):
        servers["bad"].client_arguments()


def test_every_hosts_variables_are_filled_in_once(server, load, monkeypatch, tmp_path):
    for name, value in {"A": "${B}", "EMPTY": "", "BRISKMCP_INPUT_API_KEY": "k", "HOME": "/h"}.items():
        monkeypatch.setenv(name, value)
    expected = {
        "${A} ${env:A} ${EMPTY}": "${B} ${B} ",
        "${NOT_SET:-x y} ${EMPTY:-z} ${NOT_SET:-}": "x y z ",
        "${workspaceFolder}${/}${workspaceFolderBasename} ${userHome}": f"{tmp_path}/{tmp_path.name} /h",
        "${input:api-key} ${input:region}": "k eu",
        "pa$A $ ${1}": "pa$A $ ${1}",
    }
    found = server(
        {"command": "a", "args": list(expected)}, ".vscode/mcp.json", inputs=[{"id": "region", "default": "eu"}]
    )
    assert found.client_arguments()[0].args == list(expected.values())
    gemini = server({"command": "a", "args": ["$A", "pa$word"]}, ".gemini/settings.json")
    assert gemini.client_arguments()[0].args == ["${B}", "pa$word"]
    assert load(CLEAN).expand({"a": ["${userHome}", 1]}) == {"a": ["/h", 1]}


def test_a_reference_to_the_entrys_own_env_is_left_to_the_server(server):
    entry = {"command": "a", "args": ["Authorization:${AUTH_HEADER}"], "env": {"AUTH_HEADER": "Bearer b"}}
    assert server(entry).client_arguments()[0].args == entry["args"]


def test_the_environment_comes_from_names_then_the_file_then_env(server, monkeypatch, tmp_path):
    monkeypatch.setenv("PASSED", "1")
    (tmp_path / ".env").write_bytes('\ufeffA=one\r\n# note\r\nexport B="p${x} y"\r\nC=old\r\n'.encode())
    entry = {"command": "a", "envFile": ".env", "env_vars": [{"name": "PASSED"}, "NOT_SET"], "env": {"C": 8, "D": None}}
    first = server(entry)
    assert first.client_arguments()[0].env == {"PASSED": "1", "A": "one", "B": "p${x} y", "C": "8"}
    assert first == server(entry) and hash(first) == hash(server(entry))
    monkeypatch.setenv("PASSED", "2")
    assert first != server(entry)


def test_headers_and_timeouts_in_each_spelling(server, monkeypatch):
    monkeypatch.setenv("TOKEN", "t\n")
    entry = {"url": URL, "bearer_token_env_var": "TOKEN", "http_headers": {"A": "1"}, "tool_timeout_sec": 90}
    entry["env_http_headers"] = {"B": "TOKEN", "C": "NOT_SET"}
    headers = {"A": "1", "B": "t", "Authorization": "Bearer t"}
    assert server(entry).client_arguments()[1] == {"headers": headers, "read_timeout_seconds": 90}
    for timeout in (30, 30_000):
        assert server({"url": URL, "timeout": timeout}).client_arguments()[1] == {"read_timeout_seconds": 30}


@pytest.mark.parametrize(
    ("fields", "rest"),
    [
        ({"disabled": True}, {}),
        ({"Disabled": "TRUE"}, {}),
        ({"enabled": False}, {}),
        ({}, {"mcp": {"excluded": ["s"]}}),
        ({}, {"mcp": {"allowed": ["other"]}}),
    ],
)
def test_a_server_that_is_switched_off_needs_no_variables(server, fields, rest):
    found = server({"command": "${NOT_SET}", **fields}, **rest)
    assert (found.disabled, found.error) == (True, None)


@pytest.mark.parametrize(
    "fields",
    [
        {"oauth": {"clientId": "c", "scopes": ["a", "b"], "callbackPort": 8765}},
        {
            "oauth": {"client_id": "c", "scope": "a b", "callback_url": "http://localhost:8765/callback"},
            "auth": "oauth",
        },
        {"auth": {"CLIENT_ID": "c", "scopes": ["a", "b"], "redirectUri": "http://localhost:8765/callback"}},
    ],
)
def test_oauth_settings_in_each_spelling_never_open_a_browser(server, fields):
    auth = server({"url": URL, **fields}).client_arguments()[1]["auth"]
    assert (auth.client_id, auth.scope, auth.redirect_uri) == ("c", ["a", "b"], "http://localhost:8765/callback")
    assert auth.interactive is False and server({"url": URL, **fields}) == server({"url": URL, **fields})


def test_a_persons_login_is_used_only_where_that_was_asked_for(load):
    machine = {"grantType": "client_credentials", "issuer": "https://id.test", "clientId": "c", "clientSecret": "s"}
    fields = [{}, {"oauth": True}, {"oauth": False}, {"headers": {"authorization": "k"}}, {"oauth": machine}]
    path = load({"servers": {str(number): {"url": URL, **own} for number, own in enumerate(fields)}}).path

    def kinds(**options):
        return [type(given.get("auth")).__name__ for _, (_, given) in arguments(load_config(path, **options))]

    assert kinds() == ["NoneType", "OAuth", "NoneType", "NoneType", "ClientCredentials"]
    assert kinds(use_logins=True) == ["OAuth", *kinds()[1:]]


def test_claude_codes_file_adds_the_current_projects_servers(load, monkeypatch, tmp_path):
    (tmp_path / "src").mkdir()
    monkeypatch.chdir(tmp_path / "src")
    ours = {"mcpServers": {"a": {"url": URL}}, "disabledMcpServers": ["b"], "history": ["x" * 100] * 20_000}
    projects = {"/other": {"mcpServers": {"c": LOCAL}}, str(tmp_path): ours}
    servers = load({"mcpServers": {"a": LOCAL, "b": LOCAL}, "projects": projects}, ".claude.json").servers
    assert (list(servers), servers["a"].client_arguments()[0], servers["b"].disabled) == (["a", "b"], URL, True)


def test_a_command_line_is_split_but_a_path_with_spaces_is_not(server, tmp_path):
    assert server({"command": f"{sys.executable} -m 'a b'"}).client_arguments()[0].args == ["-m", "a b"]
    assert server({"command": "/My Tools/serve"}).client_arguments()[0].command == "/My Tools/serve"


def test_a_variable_in_a_command_line_stays_one_argument(server, monkeypatch, tmp_path):
    monkeypatch.setenv("KEY", "it's a\\b")
    (tmp_path / "my project").mkdir()
    (tmp_path / "my project/serve").touch(0o755)
    target, _ = server({"command": "./serve ${workspaceFolder}/a ${KEY}"}, "my project/mcp.json").client_arguments()
    assert (target.command, target.args) == ("./serve", [f"{tmp_path}/my project/a", "it's a\\b"])


def test_what_is_put_out_of_use_with_a_mark_stays_out_of_use(load):
    entry = LOCAL | {"_args": ["old"], "//command": "old", "_disabled": True, "_cwd": "absent"}
    config = load({"_mcpServers": {"off": LOCAL}, "mcpServers": {"on": entry}})
    assert arguments(config) == arguments(load({"mcpServers": {"on": LOCAL}}))


def test_a_plugins_root_is_the_folder_of_its_file(load, tmp_path):
    config = load({"s": {"command": "${CLAUDE_PLUGIN_ROOT}/serve"}}, "plugin/.mcp.json")
    assert config.servers["s"].client_arguments()[0].command == f"{tmp_path}/plugin/serve"


@pytest.mark.parametrize(
    ("fields", "rest"),
    [
        ({"includeTools": ["add", "echo"], "excludeTools": ["echo"]}, {}),
        ({"enabled_tools": ["add", "echo"], "disabled_tools": ["echo"], "tools": ["*"]}, {}),
        ({"tools": ["add", "echo"]}, {"tools": {"exclude": ["mcp_s_echo"]}}),
        ({"enabled_tools": ["add"], "tools": {"echo": {"approval_mode": "approve"}}}, {}),
        ({"enabled_tools": ["add", "echo"], "tools": {"echo": {"enabled": False}}}, {}),
    ],
)
async def test_a_filtered_tool_is_neither_listed_nor_called(server, fields, rest):
    entry = {"command": BRISKMCP[0], "args": [*BRISKMCP[1:], "run", str(FILE)], **fields}
    target, options = server(entry, **rest).client_arguments()
    async with Client(target, **options) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["add"]
        assert (await client.call_tool("add", {"a": 1, "b": 2})).structured_content == {"result": 3}
        with pytest.raises(MCPError, match="does not allow the tool 'echo'"):
            await client.call_tool("echo", {"text": "a"})


FIELDS = (
    "type disabled command args cwd env env_vars url headers env_http_headers tools excludeTools timeout oauth".split()
    + "auth scopes protocolVersion environment isActive caFile environment_id unknown".split()
)


@given(
    entry=st.dictionaries(st.sampled_from(FIELDS), json_values, max_size=2),
    base=st.sampled_from([{"command": "a"}, {"url": URL}]),
)
def test_any_entry_gives_an_error_or_a_client(tmp_path_factory, entry, base):
    path = tmp_path_factory.getbasetemp() / "any.json"
    path.write_text("// note\n" + json.dumps({"mcpServers": {"s": base | entry}}))
    server = load_config(path).servers["s"]
    assert server.raw == base | entry
    if not (server.error or server.disabled):
        target, options = server.client_arguments()
        Client(target, **options)


def test_a_default_may_be_a_reference(server, monkeypatch):
    monkeypatch.setenv("SECOND", "b")
    assert server({"command": "x", "args": ["${UNSET_ONE:-a${SECOND}}"]}).client_arguments()[0].args == ["ab"]


def test_a_name_in_two_sections_is_named(load):
    with pytest.raises(ConfigError, match="'a' stands in two sections"):
        load(json.dumps({"mcpServers": {"a": {"url": URL}}, "servers": {"a": LOCAL}}))
