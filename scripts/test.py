"""Runs the tests; other arguments go to pytest. A test whose program is missing is skipped, except in CI."""

import argparse
import shutil
import sys

import windows
from environment import ROOT, development, published_servers, run

# coverage.py itself imports sqlite3.
COUNTS_IMPORTS = "tests/server/test_stdio.py::test_a_stdio_server_loads_no_http_crypto_store_or_client_code"


def with_coverage(programs, arguments):
    """Run pytest with every Python process measured, and report which lines of briskmcp no test reached."""
    shutil.rmtree(ROOT / "results/coverage", ignore_errors=True)
    # A .pth file, since a stdio server does not inherit the variables by which coverage.py would follow it.
    hook = next(programs.parent.glob("[Ll]ib/**/site-packages")) / "briskmcp_coverage.pth"
    hook.write_text(f"import runpy; runpy.run_path({str(ROOT / 'scripts/measure.py')!r})\n", "utf-8")
    try:
        status = run(programs, "pytest", "--deselect", COUNTS_IMPORTS, *arguments)
    finally:
        hook.unlink()
    for command in (["combine", "--quiet"], ["html", "--quiet"], ["report"]):
        status = run(programs, "coverage", *command) or status
    return status


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--quick", action="store_true", help="only the quick tier; docs/contributing.md has its rule")
    parser.add_argument("--coverage", action="store_true", help="report the lines that no test reached")
    options, arguments = parser.parse_known_args()
    # The quick tier mostly waits, so it gains from more workers than cores.
    arguments = arguments or ["-n", "3" if options.quick else "2", "-q"]
    if options.quick:
        arguments.append("--quick")
    programs = development()
    if windows.FOLDER.exists() and not windows.lacking() and not options.quick:
        windows.set_up()  # its packages follow the pins too
    if not options.quick:
        published_servers(programs)
    return with_coverage(programs, arguments) if options.coverage else run(programs, "pytest", *arguments)


if __name__ == "__main__":
    sys.exit(main())
