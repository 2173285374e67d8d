import asyncio
import json
import shlex
import sys

import pytest
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from briskmcp import CacheHint, Context, MCPServer, TransportSecuritySettings
from briskmcp.auth.verify.settings import AuthSettings
from briskmcp.protocol.handler import AccessToken
from tests.servers import faulty
from tests.support.processes import Process, free_port, nginx, run, served
from tests.support.programs import BRISKMCP, PEERS, ROOT, npm_command
from tests.support.wire import serving

EXAMPLES = sorted(path for path in (ROOT / "examples").glob("*.py") if "MCPServer(" in path.read_text())


async def doctor(target, *options, **settings):
    done = await run(*BRISKMCP, "doctor", target, "--json", "--max-start", "120", *options, **settings)
    assert done.stdout, done.stderr
    done.report = json.loads(done.stdout)
    assert all(finding["fix"] for finding in done.report["findings"])
    done.found = [f"{f['level']} [{f['check']}] {f['message']}" for f in done.report["findings"]]
    return done


def having(fault):
    return shlex.join([sys.executable, faulty.__file__, fault])


def assert_only(done, start, words=""):
    assert done.found and all(found.startswith(start) for found in done.found), done.found
    assert words in "\n".join(done.found)
    assert done.returncode == start.startswith("error")


def sound_server(**options):
    mcp = MCPServer("sound", cache_hints={"tools/list": CacheHint(ttl_ms=1000)}, **options)

    @mcp.tool
    async def count(ctx: Context, steps: int) -> str:
        for step in range(steps):
            await ctx.report_progress(step)
            await asyncio.sleep(0.5)
        return "Done"

    return mcp


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
async def test_the_examples_are_clean_on_both_transports(example):
    with served(example) as process:
        for target in (example, process.url):
            done = await doctor(target, "--strict")
            assert (done.found, done.returncode) == ([], 0)


async def test_other_peoples_servers_get_only_the_findings_that_they_earn():
    done = await doctor(shlex.join(npm_command("mcp-server-everything")))
    assert_only(done, "warning [eras]", "does not speak")
    with Process(sys.executable, PEERS / "official_server.py", "{port}") as official:
        assert_only(await doctor(official.url), "warning [cache]", "ttlMs is 0")


async def test_no_tool_is_called_unless_asked(tmp_path):
    done = await doctor(having("none"), cwd=tmp_path)
    assert (done.found, done.report["facts"]["revisions"]) == ([], "2026-07-28, 2025-11-25")
    assert "called" not in done.stderr
    done = await doctor(having("none"), "--call", "good", cwd=tmp_path)
    assert done.found == [] and done.stderr.count("called") == 1


@pytest.mark.parametrize(
    ("fault", "start", "words", "options"),
    [
        ("older only", "warning [eras]", "does not speak 2026-07-28", []),
        ("modern only", "warning [eras]", "initialize", []),
        ("banner", "error [stdout]", "Server ready", []),
        ("farewell", "error [stdout]", "Bye", []),
        ("chatty tool", "error [stdout]", "called", ["--call", "good"]),
        ("slow", "warning [start-up]", "", ["--max-start", "0.5"]),
        ("spaced name", "error [names]", "weather", []),
        ("dotted name", "warning [names]", "weather.get", []),
        ("long name", "warning [names]", "xxx", []),
        ("same name", "error [names]", "2 times", []),
        ("no schema", "error [schemas]", "inputSchema", []),
        ("no prompts", "error [lists]", "prompts/list failed", []),
        ("endless", "error [lists]", "repeated cursor", []),
        ("no object", "error [schemas]", '"type": "object"', []),
        ("top choice", "error [schemas]", "OpenAI and Anthropic", []),
        ("no items", "error [schemas]", "#/properties/tags", []),
        ("odd argument", "error [schemas]", "$top", []),
        ("lost reference", "error [schemas]", "Lost", []),
        ("bad header", "error [schemas]", "x-mcp-header", []),
        ("bad output schema", "error [schemas]", "outputSchema", []),
        ("shuffled", "warning [order]", "tools/list", []),
        ("restart order", "warning [order]", "tools/list", []),
        ("no hints", "error [cache]", "tools/list", []),
        ("zero ttl", "warning [cache]", "tools/list", []),
        ("many", "warning [size]", "129 tools", []),
        ("wordy", "warning [size]", "tokens", []),
        ("off schema", "error [call]", "output schema", ["--call", "good"]),
        ("failing tool", "error [call]", "failed", ["--call", "good"]),
    ],
)
async def test_each_fault_is_found_and_nothing_else(tmp_path, fault, start, words, options):
    assert_only(await doctor(having(fault), *options, cwd=tmp_path), start, words)


async def test_a_tool_for_an_app_only_need_not_suit_model_apis(tmp_path):
    assert (await doctor(having("app only"), cwd=tmp_path)).found == []


async def test_strict_and_ignore_decide_the_exit_code(tmp_path):
    assert (await doctor(having("zero ttl"), "--strict", cwd=tmp_path)).returncode == 1
    assert (await doctor(having("no hints"), "--ignore", "cache", cwd=tmp_path)).returncode == 0


async def test_the_report_for_people_names_the_fix_and_holds_only_text(tmp_path):
    done = await run(*BRISKMCP, "doctor", having("spaced name"), cwd=tmp_path)
    assert "error [names]" in done.stdout and "  Fix: Use only letters" in done.stdout and "\x1b" not in done.stdout


async def test_a_server_that_does_not_start_has_its_own_exit_code():
    done = await doctor(shlex.join([sys.executable, "-c", "print('Hello'); exit('No database')"]))
    assert done.returncode == 4 and "No database" in done.found[0] and "[stdout]" in done.found[1]


def without_headers(app, *names):
    async def proxy(scope, receive, send):
        kept = [(name, value) for name, value in scope["headers"] if name not in names]
        await app({**scope, "headers": kept}, receive, send)

    return proxy


@pytest.mark.parametrize(
    ("setting", "start"), [("allowed_origins", "error [origin]"), ("allowed_hosts", "warning [host]")]
)
async def test_a_server_that_serves_strangers_is_found(setting, start):
    app = sound_server().streamable_http_app(transport_security=TransportSecuritySettings(**{setting: ["*"]}))
    async with serving(app) as url:
        assert_only(await doctor(url), start)


async def test_a_server_that_reads_no_mcp_headers_is_found():
    async def app(scope, receive, send):
        request = Request(scope, receive)
        if "origin" in request.headers or not request.headers["host"].startswith("127."):
            response = Response(status_code=403)
        elif request.method == "POST" and "id" in (message := await request.json()):
            response = JSONResponse(faulty.reply_to(message, "none"))
        else:
            response = Response(status_code=202 if request.method == "POST" else 405)
        await response(scope, receive, send)

    async with serving(app, lifespan="off") as url:
        done = await doctor(url)
    assert_only(done, "error [headers]", "unknown revision")
    assert len(done.found) == 4 and "buffering" in done.report["skipped"]


async def test_a_proxy_that_drops_mcp_headers_is_named():
    async with serving(without_headers(sound_server().streamable_http_app(), b"mcp-method"), lifespan="off") as url:
        done = await doctor(url)
    assert done.returncode == 4 and "through every proxy" in done.report["findings"][0]["fix"]


async def test_a_proxy_that_buffers_is_found_and_nginx_as_the_manual_sets_it_up_is_not():
    app = sound_server().streamable_http_app()

    async def buffering(scope, receive, send):
        held = []

        async def hold(event):
            held.append(event)
            while event["type"] == "http.response.body" and not event.get("more_body") and held:
                await send(held.pop(0))

        await app(scope, receive, hold)

    async with serving(app, port := free_port()), serving(buffering, lifespan="off") as url:
        with nginx([port]) as proxy:
            assert (await doctor(proxy.url, "--call", "count", "steps=4")).found == []
        done = await doctor(url, "--call", "count", "steps=8")
    assert [found.partition("]")[0] for found in done.found] == ["error [buffering", "warning [buffering"]


class OneToken:
    async def verify_token(self, token):
        return AccessToken(token=token, client_id="c", scopes=[]) if token == "right" else None


@pytest.mark.parametrize(
    ("changes", "start", "words"),
    [
        ({}, None, ""),
        ({"issuer": "https://issuer.invalid"}, "error [auth]", "names another issuer"),
        ({"issuer": "{url}/"}, "error [auth]", "spells that otherwise"),
        (None, "error [auth]", "/.well-known/openid-configuration"),
        ({"code_challenge_methods_supported": []}, "error [auth]", "PKCE"),
        ({"registration_endpoint": None}, "warning [auth]", "become its client"),
        ({"resource": "/other"}, "error [auth]", "/other/.well-known/oauth-protected-resource (HTTP 404)"),
        ({"resource": None}, "error [auth]", "no protected resource metadata"),
    ],
)
async def test_authorization_metadata_must_resolve_and_nobody_logs_in(changes, start, words):
    methods = []

    async def issuer(scope, receive, send):
        methods.append(scope["method"])
        endpoints = {f"{name}_endpoint": f"{issuer_url}/{name}" for name in ("authorization", "token", "registration")}
        metadata = {"issuer": issuer_url, "code_challenge_methods_supported": ["S256"], **endpoints}
        metadata |= changes or {}
        metadata["issuer"] = metadata["issuer"].format(url=issuer_url)
        await (Response(status_code=404) if changes is None else JSONResponse(metadata))(scope, receive, send)

    async with serving(issuer, lifespan="off") as issuer_url:
        port, path = free_port(), (changes or {}).get("resource", "/mcp")
        auth = path and AuthSettings(issuer_url=issuer_url, resource_server_url=f"http://127.0.0.1:{port}{path}")
        async with serving(sound_server(token_verifier=OneToken(), auth=auth), port) as url:
            done = await doctor(url, "-H", "Authorization: Bearer right")
            if start is None:
                assert done.found == [] and issuer_url in done.report["facts"]["authorization"]
                stranger = await doctor(url)
                assert stranger.returncode == 4 and "briskmcp login" in stranger.report["findings"][0]["fix"]
            else:
                assert_only(done, start, words)
    assert set(methods) <= {"GET"}


async def test_a_refusal_with_no_challenge_is_found():
    async with serving(Response(status_code=401), lifespan="off") as url:
        assert "error [auth] The 401 has no WWW-Authenticate header" in (await doctor(url)).found
