"""Each of these is a run of pytest on Windows: of a file in inside/, or of tests that every system must pass."""

import re
from pathlib import Path

import pytest

from tests.windows.wine import run_pytest

RUNS = {
    **{file.stem: [f"tests/windows/inside/{file.name}"] for file in Path(__file__).parent.glob("inside/test_*.py")},
    "behaviour": ["tests/test_behaviour.py", "-k", "modern-stdio or modern-http or legacy-http or legacy-sse"],
    "table_of_tasks": ["tests/store/test_tasks.py", "-k", "sqlite"],
}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", sorted(RUNS))
def test_it_passes_on_windows(name):
    code, output = run_pytest("-q", "--tb=short", "--durations=4", *RUNS[name], timeout=600)
    print(output)
    assert code == 0
    assert re.search(r"^\d+ passed(, \d+ (deselected|warnings?))* in ", output, re.MULTILINE), "some were skipped"
