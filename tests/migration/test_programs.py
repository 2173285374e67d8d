"""Programs written for the official SDK print the same on briskmcp, once they are migrated."""

import asyncio
import sys
from pathlib import Path

import pytest

from tests.support.migration import migrated
from tests.support.processes import run


@pytest.mark.parametrize("program", sorted(Path(__file__).parent.glob("programs/*.py")), ids=lambda path: path.stem)
async def test_a_program_behaves_the_same_on_both_libraries(program, tmp_path):
    migrated(tmp_path, {"moved.py": program.read_bytes()})
    theirs, ours = await asyncio.gather(run(sys.executable, program), run(sys.executable, tmp_path / "moved.py"))
    assert (theirs.returncode, ours.returncode) == (0, 0), theirs.stderr + ours.stderr
    assert ours.stdout == theirs.stdout != ""
