"""The choice of the quick tier."""

import sys

from tests.support.processes import run


async def test_the_quick_tier_leaves_out_what_a_test_its_fixture_or_its_parameter_makes_slow():
    files = ["tests/test_behaviour.py", "tests/test_replicas.py", "tests/store", "tests/cli/test_login.py"]
    done = await run(sys.executable, "-m", "pytest", "--quick", "--collect-only", "-q", *files)
    chosen = [line for line in done.stdout.splitlines() if "::" in line]
    assert "tests/test_behaviour.py::test_content_keeps_its_kinds[legacy-http]" in chosen, done.stdout
    assert "tests/store/test_contract.py::test_a_later_format_is_refused_untouched[sqlite]" in chosen
    assert [test for test in chosen if "stdio" in test or "redis]" in test or "test_replicas" in test] == []
    assert sum("test_login" in test for test in chosen) == 1
