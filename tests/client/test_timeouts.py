"""Time that a request spends waiting for a person is not the server's silence."""

import pytest

from briskmcp import Client, RequestTimeoutError

PATIENCE = 30


class SlowLogin:
    """A login that takes longer than the client's patience, before each request that a call waits for."""

    identity = ""

    def __init__(self, clock):
        self._clock = clock
        self.is_a_login = True

    def wrap(self, http, url):
        self._http = http
        return self

    async def send(self, method, url, headers, body, pause):
        if not self.is_a_login:
            await self._clock.skip(2 * PATIENCE)
        elif method == "POST" or url.endswith("/sse"):
            with pause:
                await self._clock.skip(2 * PATIENCE)
        return await self._http.send(method, url, headers, body)

    async def close(self):
        await self._http.close()


@pytest.mark.parametrize(("path", "mode"), [("/mcp", "auto"), ("/mcp", "legacy"), ("/sse", "auto")])
async def test_a_login_at_any_step_of_any_transport_is_no_silence(kitchen_sse, clock, path, mode):
    options = {"auth": SlowLogin(clock), "read_timeout_seconds": PATIENCE, "log_level": "info"}
    async with Client(kitchen_sse.origin + path, mode=mode, trace=lambda event: None, **options) as client:
        assert (await client.call_tool("add", {"a": 1, "b": 2})).structured_content == {"result": 3}
        async with client.listen(resource_subscriptions=["notes://a"]) as events:
            assert events.honored.resource_subscriptions == ["notes://a"]


async def test_the_same_wait_outside_a_login_is_silence(kitchen_sse, clock):
    auth = SlowLogin(clock)
    async with Client(kitchen_sse.url, auth=auth, read_timeout_seconds=PATIENCE) as client:
        auth.is_a_login = False
        with pytest.raises(RequestTimeoutError, match="read_timeout_seconds"):
            await client.list_tools()
