"""The client's `mode=`. What holds in both eras is in tests/test_behaviour.py."""

import pytest

from briskmcp import Client
from tests.support.wire import text_of


@pytest.mark.parametrize("revision", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"])
async def test_a_mode_forces_its_revision(kitchen_url, revision):
    async with Client(kitchen_url, mode=revision) as client:
        assert client.protocol_version == revision
        result = await client.call_tool("add", {"a": 1, "b": 2})
        assert (text_of(result), result.structured_content is None) == ("3", revision < "2025-06-18")


def test_an_unknown_mode_lists_the_known_ones():
    with pytest.raises(ValueError, match="'legacy' or a revision .2026-07-28, 2025-11-25"):
        Client("http://127.0.0.1:1/mcp", mode="2023-01-01")
