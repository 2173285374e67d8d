"""Runs the static checks: style, types, the import layers and the public API's docstrings."""

import sys

from environment import development, run

programs = development()
checks = [
    ["ruff", "check", "."],
    ["ruff", "format", "--check", "."],
    ["mypy"],
    ["mypy", "--platform", "win32", "--cache-dir", ".mypy_cache/win32"],
    ["lint-imports"],
    ["python", "scripts/docstrings.py"],
]
sys.exit(max(run(programs, *check) for check in checks))
