"""Calls that carry a token."""

import asyncio
import json
import sys
import tempfile
import time
from pathlib import Path

from joserfc import jwk, jwt

from benchmarks.cases.core import ANSWER, SUM
from benchmarks.harness import Process, Row, http_servers, interleaved, server_command, settle, wrk
from tests.auth.proxying import site
from tests.support.wire import headers_for, tool_call

RESOURCE = "https://mcp.example.test/mcp"


def case_jwt():
    key, body = jwk.RSAKey.generate_key(2048, auto_kid=True), tool_call("add", SUM)
    with (
        tempfile.TemporaryDirectory() as folder,
        Process(sys.executable, "-m", "http.server", "{port}", "--bind", "127.0.0.1", "-d", folder) as issuer,
        http_servers(
            ["briskmcp", "mcp"], file="protected.py", env={"ISSUER": issuer.origin, "RESOURCE": RESOURCE}
        ) as servers,
        http_servers(["briskmcp"]) as unprotected,
    ):
        Path(folder, "keys.json").write_text(json.dumps(jwk.KeySet([key]).as_dict()))
        claims = {"iss": issuer.origin, "aud": RESOURCE, "sub": "user", "client_id": "app", "scope": "read"}
        token = jwt.encode({"alg": "RS256", "kid": key.kid}, {**claims, "exp": int(time.time()) + 3600}, key)
        signed = {**headers_for(body), "Authorization": f"Bearer {token}"}

        # The open server gets no token, so carrying one counts against the protected server too.
        subjects = {name: (server, signed) for name, server in servers.items()}
        if unprotected:
            subjects["no token"] = unprotected["briskmcp"], None

        def measure(subject, seconds=None):
            server, headers = subject
            rate = wrk(server.url, body, ANSWER, headers, seconds=seconds)
            settle(server)
            return rate

        for subject in subjects.values():
            measure(subject, seconds=1)
        values = interleaved(subjects, measure)
    yield Row("HTTP `tools/call` with a JWT", "/s", {k: v for k, v in values.items() if k != "no token"}, 4)
    own = {name: value for name, value in values.items() if name != "mcp"}
    yield Row("HTTP `tools/call` with a JWT, against an open server", "/s", own, 0.75, "no token")


def case_proxy():
    async def log_in(store):
        async with site(store, 1) as s:
            return (await s.log_in())["access_token"], int(s.base.rpartition(":")[2])

    body = tool_call("add", SUM)
    with tempfile.TemporaryDirectory() as folder, http_servers(["briskmcp"]) as unprotected:
        store = f"sqlite:///{folder}/store.db"
        token, port = asyncio.run(log_in(store))
        signed = {**headers_for(body), "Authorization": f"Bearer {token}"}
        command = server_command("briskmcp", port, file="proxied.py")
        with Process(*command, port=port, env={"BRISKMCP_STORE": store}) as server:
            subjects = {"briskmcp": (server, signed), "no token": (unprotected["briskmcp"], None)}
            values = interleaved(subjects, lambda subject: wrk(subject[0].url, body, ANSWER, subject[1]))
    yield Row("HTTP `tools/call` with a token of `OAuthProxy`, against an open server", "/s", values, 0.8, "no token")
