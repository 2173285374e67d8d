"""Proxies, certificates and URLs, beside the real curl. Every made-up name leads to loopback."""

import asyncio
import contextlib
import os
import socket
import ssl
import sys
from urllib.parse import urlsplit

import pytest
import truststore
from hypothesis import given, strategies as st
from starlette.responses import PlainTextResponse
from yarl import URL

from briskmcp import Client, MCPServer, TransportError, TransportSecuritySettings, streamable_http_client
from briskmcp.transport.http.certificates import default_context
from briskmcp.transport.http.client import read_body
from briskmcp.transport.http.on_aiohttp import AiohttpClient
from briskmcp.transport.http.proxies import BadProxyError, proxy_for
from tests.servers.proxies import proxying
from tests.support.processes import free_port, run
from tests.support.programs import program
from tests.support.wire import serving, text_of

NAME = "mcp.corp.test"
CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name in CERTIFICATE_VARIABLES]:
        monkeypatch.delenv(name)
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *rest, **more: resolve("127.0.0.1", *rest, **more))


async def echo(scope, receive, send):
    text = scope["raw_path"] + b"?" + scope["query_string"]
    await PlainTextResponse(text, headers={"X-Policy": "x" * 60_000})(scope, receive, send)


async def get(url):
    async with contextlib.aclosing(AiohttpClient()) as http:
        response = await http.send("GET", url, {})
        return response.status, (await read_body(response, 1000)).decode()


async def curl(url, *options):
    done = await run(program("curl"), "-q", "-sS", "--resolve", f"*:{urlsplit(url).port}:127.0.0.1", *options, url)
    assert done.returncode == 0, done.stderr
    return done.stdout


@contextlib.asynccontextmanager
async def network(monkeypatch, variables, login=None, app=echo, **server):
    async with proxying(login) as proxy, serving(app, **server) as url:
        for name, value in variables.items():
            monkeypatch.setenv(name, value.format(proxy=proxy.address, port=urlsplit(url).port))
        yield proxy, url.replace("127.0.0.1", NAME)


BY_HTTP = [("http", NAME)]


@pytest.mark.parametrize(
    ("variables", "asked"),
    [
        ({"http_proxy": "http://{proxy}/"}, BY_HTTP),
        ({"http_proxy": "{proxy}"}, BY_HTTP),
        ({"ALL_PROXY": "http://{proxy}"}, BY_HTTP),
        ({"all_proxy": "{proxy}", "http_proxy": ""}, BY_HTTP),
        ({"http_proxy": "{proxy}", "ALL_PROXY": "socks5://{proxy}"}, BY_HTTP),
        ({"https_proxy": "{proxy}"}, []),
        ({"ALL_PROXY": "socks5h://{proxy}"}, [("socks5", NAME)]),
        ({"ALL_PROXY": "socks5://{proxy}"}, [("socks5", "127.0.0.1")]),
        ({"ALL_PROXY": "socks4a://{proxy}"}, [("socks4", NAME)]),
        ({"http_proxy": "socks4://{proxy}"}, [("socks4", "127.0.0.1")]),
        *[
            ({"ALL_PROXY": "{proxy}", "NO_PROXY": exempt}, [])
            for exempt in ("*", NAME, "corp.test", ".corp.test", "a.test, CORP.test.", "a.test corp.test")
        ],
        *[({"ALL_PROXY": "{proxy}", "no_proxy": other}, BY_HTTP) for other in ("orp.test", "mcp", "127.0.0.0/8", ",")],
    ],
)
async def test_the_proxy_variables_mean_what_they_mean_to_curl(monkeypatch, variables, asked):
    async with network(monkeypatch, variables) as (proxy, url):
        assert await get(url) == (200, "/mcp?") and proxy.asked == asked
        assert await curl(url) == "/mcp?" and proxy.asked == asked * 2


@pytest.mark.parametrize(
    ("variables", "asked"),
    [
        ({"HTTP_PROXY": "{proxy}"}, BY_HTTP),
        ({"ALL_PROXY": "socks://{proxy}/"}, [("socks5", NAME)]),
        ({"ALL_PROXY": "{proxy}", "NO_PROXY": "*.corp.test"}, []),
        ({"ALL_PROXY": "{proxy}", "NO_PROXY": "corp.test:{port}"}, []),
        ({"ALL_PROXY": "{proxy}", "NO_PROXY": "corp.test:1"}, BY_HTTP),
        ({"ALL_PROXY": "ftp://unusable", "NO_PROXY": "a.test,*"}, []),
    ],
)
async def test_the_spellings_of_other_programs_are_read_too(monkeypatch, variables, asked):
    async with network(monkeypatch, variables) as (proxy, url):
        assert await get(url) == (200, "/mcp?") and proxy.asked == asked


async def test_loopback_is_never_sent_to_a_proxy(monkeypatch):
    async with network(monkeypatch, {"ALL_PROXY": "{proxy}"}) as (proxy, url):
        assert await get(url.replace(NAME, "127.0.0.1")) == (200, "/mcp?") and proxy.asked == []


@pytest.mark.parametrize(
    ("host", "exempt", "is_direct"),
    [
        ("10.1.2.3", "a.test,10.0.0.0/8", True),
        ("10.1.2.3", "10.1.2.9/24", True),
        ("10.1.2.3", "10.1.2.3:443", True),
        ("10.1.2.3", "10.1.2.3:80,10.2.0.0/16,2.3,fd00::/8,10.0.0.0/99", False),
        ("[fd00::1]", "fd00::1", True),
        ("[fd00::1]", "fd00::/8", True),
        ("[fd00::1]", "[fd00::1]:443", True),
        ("[fd00::1]", "fd00::1:443,[fd00::1]:80", False),
    ],
)
def test_an_address_is_exempt_by_its_network_and_port(monkeypatch, host, exempt, is_direct):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", exempt)
    assert proxy_for(URL(f"https://{host}/mcp")) == (None if is_direct else URL("http://proxy.test:3128"))


settings = st.lists(st.sampled_from([*"a1.:/@[]*, %#é", "http://", "socks5://", "s3cret"]), max_size=8).map("".join)


@given(proxy=settings, exempt=settings)
def test_any_setting_gives_a_proxy_or_a_refusal_that_hides_it(proxy, exempt):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ALL_PROXY", "p" + proxy)
        patch.setenv("NO_PROXY", exempt)
        try:
            found = proxy_for(URL(f"https://{NAME}"))
        except BadProxyError as error:
            assert "s3cret" not in str(error)
        else:
            assert (found.host and found.port) if found else "*" in exempt


@pytest.mark.parametrize("scheme", ["http", "socks5h"])
@pytest.mark.parametrize("is_secure", [False, True])
async def test_a_client_calls_through_a_proxy_that_wants_a_password(monkeypatch, tls, scheme, is_secure):
    mcp = MCPServer("far")

    @mcp.tool
    async def repeat(times: int) -> str:
        return "x" * times

    app = mcp.streamable_http_app(transport_security=TransportSecuritySettings(allowed_hosts=[f"{NAME}:*"]))
    variables = {"ALL_PROXY": scheme + "://me:p%40ss%2F@{proxy}", "SSL_CERT_FILE": tls["ssl_ca_certs"]}
    async with (
        network(monkeypatch, variables, b"me:p@ss/", app, **(tls if is_secure else {})) as (proxy, url),
        Client(url) as client,
    ):
        results = await asyncio.gather(*(client.call_tool("repeat", {"times": times}) for times in (1, 2_000_000)))
        assert [len(text_of(result)) for result in results] == [1, 2_000_000] and proxy.asked


@pytest.mark.parametrize(
    ("proxy", "words"),
    [
        ("http://me:s3cret@{proxy}", "through the proxy 127.0.0.1:.*HTTP 407"),
        ("socks5h://me:s3cret@{proxy}", "through the proxy 127.0.0.1:.*authentication"),
        ("me:s3cret@127.0.0.1:CLOSED", "through the proxy 127.0.0.1:"),
        ("socks5h://me:s3cret@127.0.0.1:CLOSED", "through the proxy 127.0.0.1:"),
        ("socks5h://me:right@{proxy}", "certificate verify failed.*NODE_EXTRA_CA_CERTS"),
        ("http://me:right@{proxy}", "certificate verify failed.*NODE_EXTRA_CA_CERTS"),
        ("ftp://me:s3cret@{proxy}", "HTTPS_PROXY is no proxy's address"),
        ("http://me:s3cret/@{proxy}", "percent-encoded"),
        ("http://me:1/s3cret@{proxy}", "percent-encoded"),
    ],
)
async def test_a_proxy_that_fails_is_named_and_never_got_round(monkeypatch, tls, proxy, words):
    variables = {"HTTPS_PROXY": proxy.replace("CLOSED", str(free_port()))}
    async with network(monkeypatch, variables, b"me:right", **tls) as (_, url):
        with pytest.raises(TransportError, match=words) as caught:
            await get(url)
    assert "s3cret" not in str(caught.value) and not caught.value.may_have_run


@pytest.mark.parametrize(
    ("scheme", "written", "login"),
    [
        ("http", r"CORP\me:pw", r"CORP\me:pw"),
        ("socks5h", r"CORP\me:pw", r"CORP\me:pw"),
        ("http", "j%C3%B6rg:p%E2%82%AC", "jörg:p€"),
        ("http", "me", "me:"),
    ],
)
async def test_a_proxy_gets_the_login_that_curl_sends(monkeypatch, scheme, written, login):
    async with network(monkeypatch, {"ALL_PROXY": f"{scheme}://{written}@{{proxy}}"}, login.encode()) as (_, url):
        assert await get(url) == (200, await curl(url)) == (200, "/mcp?")


@pytest.mark.parametrize(("login", "words"), [("http://me:wrong", "407, so check"), ("socks5h://me:%C3%A4", "ASCII")])
async def test_a_login_that_a_proxy_does_not_take_is_named_for_plain_http_too(monkeypatch, login, words):
    async with network(monkeypatch, {"ALL_PROXY": login + "@{proxy}"}, b"me:right") as (_, url):
        with pytest.raises(TransportError, match=f"through the proxy .*{words}"):
            await get(url)


@pytest.mark.parametrize("scheme", ["http", "https", "socks5h"])
@pytest.mark.parametrize("answer", [b"", b"SSH-2.0-OpenSSH\r\n\r\n", None], ids=["closes", "no proxy", "silent"])
async def test_a_call_has_not_run_when_the_proxy_opens_no_tunnel(monkeypatch, clock, scheme, answer):
    asked = asyncio.Event()

    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            await reader.read(65536)
            asked.set()
            await reader.read() if answer is None else writer.write(answer)

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://me:s3cret@127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        call = asyncio.create_task(get(f"https://{NAME}/mcp"))
        await asked.wait()
        if answer is None:
            await clock.skip(31)
        with pytest.raises(TransportError, match=r"through the proxy 127.0.0.1:\d+ \([^)]") as caught:
            await call
    assert "s3cret" not in str(caught.value) and not caught.value.may_have_run


@pytest.mark.parametrize("tail", ["?key=a%2Fb%3A%40%2b+c%3D", "/a%2Fb%40%7e?x=%7E&&y", "/a/../b?c"])
async def test_a_url_is_sent_as_it_is_written_and_a_long_reply_header_is_read(tail):
    async with serving(echo) as url:
        assert await get(url + tail) == (200, await curl(url + tail))


async def test_what_a_url_may_not_hold_is_escaped():
    async with serving(echo) as url:
        assert await get(url + "/é b?q=5% é#part") == (200, "/mcp/%C3%A9%20b?q=5%25%20%C3%A9")


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"])
async def test_an_authority_that_the_environment_names_is_trusted_for_its_own_hosts(monkeypatch, tls, variable):
    async with serving(echo, **tls) as url:
        with pytest.raises(TransportError, match="certificate verify failed"):
            await get(url)
        monkeypatch.setenv(variable, tls["ssl_ca_certs"])
        assert await get(url) == (200, await curl(url, "--cacert", tls["ssl_ca_certs"]))
        with pytest.raises(TransportError, match="mismatch"):
            await get(url.replace("127.0.0.1", "other.test"))
        with pytest.raises(TransportError, match="certificate verify failed"):
            await Client(streamable_http_client(url, verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))).__aenter__()


async def test_macos_judges_certificates_itself_unless_openssls_variables_are_set(monkeypatch, caplog, tls):
    def context():
        with monkeypatch.context() as patch:
            patch.setattr(sys, "platform", "darwin")
            return default_context()

    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", tls["ssl_ca_certs"])
    monkeypatch.setenv("CURL_CA_BUNDLE", "absent")
    assert type(context()) is truststore.SSLContext and "CURL_CA_BUNDLE cannot be read" in caplog.text
    async with serving(echo, **tls) as url:
        assert await get(url) == (200, "/mcp?")
    monkeypatch.setenv("SSL_CERT_FILE", tls["ssl_ca_certs"])
    assert type(context()) is ssl.SSLContext


async def test_plain_http_loads_neither_certificates_nor_socks(kitchen_url):
    done = await run(sys.executable, "-X", "importtime", "-m", "briskmcp", "list", kitchen_url)
    assert "aiohttp" in done.stderr and not any(name in done.stderr for name in ("truststore", "_socks", "PIL"))
