"""The benchmark runs and checks its answers. No test judges a speed."""

import json
import sys

import pytest

from benchmarks import harness
from tests.support.docs import runs
from tests.support.processes import run
from tests.support.programs import ROOT, program
from tests.support.wire import tool_call


@runs("docs/speed.md", "benchmarks/run.py")
async def test_a_case_gives_rows_that_can_be_drawn(example, tmp_path):
    program("wrk"), program("taskset")
    one_short_case = f"core.http_call --only briskmcp,mcp --seconds 1 --rounds 1 --json '{tmp_path}/rows.json'"
    example.replace("\n", f" {one_short_case}\n")
    await example.run_next(cwd=ROOT)
    rows = json.loads((tmp_path / "rows.json").read_text())
    assert [sorted(row["values"]) for row in rows] == [["briskmcp", "mcp"]] * 2
    await run(sys.executable, "-m", "benchmarks.chart", tmp_path / "rows.json", tmp_path / "chart.svg")
    assert "async tool" in (tmp_path / "chart.svg").read_text()


def test_a_wrong_answer_is_not_counted(kitchen_url):
    with pytest.raises(AssertionError, match="wrong answers"):
        harness.wrk(kitchen_url, tool_call("add", {"a": 1, "b": 2}), '"result":4', seconds=1, connections=1)
