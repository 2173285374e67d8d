"""No socket is opened here: both the resolver and the HttpClient are the test's own."""

import asyncio
import json

import pytest

from briskmcp import ClientCredentials, OAuth
from briskmcp.auth import AuthorizationError

SERVER, ISSUER, INSIDE = "https://mcp.example.test/mcp", "https://id.example.test", "https://inside.example.test"
METADATA = "https://mcp.example.test/.well-known/oauth-protected-resource/mcp"


class Reply:
    def __init__(self, status, document=None, headers=None):
        self.status, self.headers, self._body = status, headers or {}, json.dumps(document).encode()

    async def read_chunk(self):
        body, self._body = self._body, b""
        return body

    async def close(self):
        pass


class Web:
    identity = ""

    def __init__(self, metadata=METADATA, issuer=ISSUER, **endpoints):
        self.asked, self._metadata = [], metadata
        endpoints = {"token_endpoint": f"{issuer}/token", **endpoints}
        self._documents = {
            metadata: {"resource": SERVER, "authorization_servers": [issuer]},
            f"{issuer}/.well-known/oauth-authorization-server": {"issuer": issuer, **endpoints},
            f"{issuer}/token": {"access_token": "token"},
        }

    async def send(self, method, url, headers, body=None, pause=None):
        self.asked.append(url)
        if url in self._documents:
            return Reply(200, self._documents[url])
        if "Authorization" in headers:
            return Reply(200)
        return Reply(401, None, {"www-authenticate": f'Bearer resource_metadata="{self._metadata}"'})


@pytest.fixture
async def names(monkeypatch):
    table = {"inside.example.test": "10.0.0.1", "localhost": "127.0.0.1"}

    async def resolve(host, port):
        return [(None, None, None, "", (table.get(host, "1.2.3.4"), 0))]

    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", resolve)
    return table


@pytest.mark.parametrize(
    "address", ["10.0.0.1", "100.64.0.1", "127.0.0.1", "0.0.0.0", "169.254.0.1", "fd00::1", "::ffff:10.0.0.1"]
)
@pytest.mark.parametrize(
    "place", ["metadata", "issuer", "token_endpoint", "registration_endpoint", "authorization_endpoint"]
)
async def test_a_public_server_cannot_send_its_client_to_a_private_address(names, address, place):
    names["inside.example.test"] = address
    web = Web(**{place: INSIDE})
    with pytest.raises(AuthorizationError, match="refused to use 'https://inside"):
        await OAuth().wrap(web, SERVER).send("POST", SERVER, {})
    assert not any(url.startswith(INSIDE) for url in web.asked)


@pytest.mark.parametrize(
    ("server", "places", "reason"),
    [
        (SERVER, {"issuer": "http://id.example.test"}, "plain HTTP"),
        (SERVER, {"issuer": "http://localhost:9000"}, "plain HTTP"),
        (SERVER, {"token_endpoint": "http://id.example.test/token"}, "plain HTTP"),
        ("http://mcp.example.test/mcp", {}, "plain HTTP"),
        (SERVER, {"authorization_endpoint": "file:///notes.txt"}, "not an http"),
        (SERVER, {"authorization_endpoint": "https://inside.example.test\\@id.example.test"}, "not an http"),
    ],
)
async def test_an_unencrypted_or_odd_address_is_refused(names, server, places, reason):
    with pytest.raises(AuthorizationError, match=reason):
        await OAuth().wrap(Web(**places), server).send("POST", server, {})


async def test_a_private_issuer_that_the_user_named_is_used_and_its_token_stays_with_the_server(names):
    http = ClientCredentials(issuer=INSIDE, client_id="robot", client_secret="s").wrap(Web(issuer=INSIDE), SERVER)
    assert (await http.send("POST", SERVER, {})).status == 200
    assert (await http.send("POST", "https://other.example.test/mcp", {})).status == 401


async def test_an_issuer_may_name_endpoints_as_private_as_itself_and_no_more(names):
    names["tokens.example.test"] = names["mcp.example.test"] = "10.0.0.2"
    endpoints = {"revocation_endpoint": "https://tokens.example.test/revoke"}
    robot = {"client_id": "robot", "client_secret": "s"}
    with pytest.raises(AuthorizationError, match="refused to use 'https://tokens"):
        await ClientCredentials(issuer=ISSUER, **robot).wrap(Web(**endpoints), SERVER).send("POST", SERVER, {})
    del names["mcp.example.test"]
    http = ClientCredentials(issuer=INSIDE, **robot).wrap(Web(issuer=INSIDE, **endpoints), SERVER)
    assert (await http.send("POST", SERVER, {})).status == 200
