"""Log output that waits for a slow reader."""

import os

from briskmcp.transport.stdio.stderr import Unblocked


def test_what_waits_never_reaches_a_file_that_gets_the_closed_streams_number(tmp_path):
    reading, writing = os.pipe()
    with open(writing, "w") as stream, open(tmp_path / "other", "wb") as other, open(reading, "rb") as pipe:
        for _ in range(100):
            Unblocked(stream).write("x" * 10_000)
        os.dup2(other.fileno(), writing)
        assert len(pipe.read()) == 1_000_000
    assert (tmp_path / "other").read_bytes() == b""
