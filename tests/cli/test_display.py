"""Results in a terminal."""

from tests.servers import odd
from tests.support.processes import run
from tests.support.programs import BRISKMCP
from tests.support.wire import serving


async def test_each_kind_of_block_is_shown_as_a_line_of_text():
    blocks = [
        {"type": "image", "data": "AAAAAA==", "mimeType": "image/png"},
        {"type": "resource_link", "uri": "notes://a", "name": "A\x1b[2J"},
        {"type": "resource", "resource": {"uri": "notes://b", "text": "B"}},
        {"type": "resource", "resource": {"uri": "notes://c", "blob": "AAAA"}},
    ]
    script = odd.GREETINGS["modern"] | {"tools/list": {"tools": []}, "tools/call": {"content": blocks}}
    async with serving(odd.app(script)) as url:
        done = await run(*BRISKMCP, "call", url, "any")
    assert done.stdout.splitlines() == [
        "[image/png, 4 bytes; --json shows the data]",
        r"[link notes://a] A\x1b[2J",
        "[resource notes://b]",
        "B",
        "[resource notes://c]",
        "[binary, 3 bytes; --json shows the data]",
    ]
