"""A process under a cap on its memory, so that a fault ends it before it harms the machine."""

import contextlib
import re
import resource
from pathlib import Path

GIB = 2**30


def peak(pid):
    """The most bytes that the process has had resident."""
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


@contextlib.contextmanager
def stays_below(pid, size=GIB):
    resource.prlimit(pid, resource.RLIMIT_DATA, (2 * GIB, 2 * GIB))
    yield
    assert peak(pid) < size
