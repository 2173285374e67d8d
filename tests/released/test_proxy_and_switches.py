"""Today's code opens what an earlier `OAuthProxy` and `disable` have stored and handed out."""

import json

from briskmcp import Client, MCPServer
from tests.auth.proxying import KEYS, site
from tests.released.parties import HERE


async def test_a_login_goes_on_and_a_tool_stays_disabled(tmp_path, monkeypatch):
    monkeypatch.setenv(*next(iter(KEYS.items())))
    given, store = json.loads((HERE / "proxy_and_switches.json").read_text()), f"sqlite:///{tmp_path}/store.db"
    async with (writer := MCPServer("notes", store=store)).running():
        for key, value in given["entries"].items():
            await writer.worker.store.set(key, value.encode(), 3600)
    async with site(store, 1, base_url="http://localhost:1", scopes={"read": "anyone"}) as s:
        s.provider.issued, s.client_id, tokens = given["provider"], given["client_id"], given["tokens"]
        assert await s.call(tokens) == "ann read"
        assert await s.call((await s.refresh(tokens, client_secret=given["client_secret"])).json()) == "ann read"
        async with Client(s.base + "/mcp", auth=tokens["access_token"]) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == ["whoami", "provider_token", "later"]
