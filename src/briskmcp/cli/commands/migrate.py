"""briskmcp migrate"""

import difflib
import os
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import click

from briskmcp.cli.migrate.files import is_environment
from briskmcp.cli.terminal.display import say
from briskmcp.protocol.errors import missing_extra, printable
from briskmcp.runtime.files import draft_of, when_free

_COLORS = {"+": "green", "-": "red", "@": "cyan"}
_WORK_IS_LEFT = 1


@click.command("migrate")
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.option("--write", is_flag=True, help="Change the files. Without it, only show the changes.")
def command(path: Path, write: bool) -> None:
    """Rewrite a project from the official SDK or FastMCP.

    The diff goes to stdout. What is left to do by hand goes to stderr, and makes the exit code 1.
    """
    try:
        from briskmcp.cli.migrate.plan import Plan
    except ModuleNotFoundError as error:
        if error.name not in ("libcst", "packaging"):
            raise
        raise click.ClickException(str(missing_extra("This command", "migrate"))) from None
    if is_environment(path):
        raise click.UsageError(printable(f"{path} is a virtual environment: give the folder of your project"))
    plan = Plan(path.resolve())
    for file in plan.changed:
        _show_diff(_shown(file), plan.old[file], plan.new[file])
    if write:
        _write({file: plan.new[file] for file in plan.changed})
    notes = plan.notes(plan.new if write else plan.old)
    for note in sorted(notes, key=lambda note: not note.is_advice):
        label, color = ("note", None) if note.is_advice else ("to do", "yellow")
        say(f"{_shown(note.path)}:{note.line}: {label}: {note.text}", err=True, fg=color)
    left = sum(not note.is_advice for note in notes)
    say(_summary(len(plan.changed), left, write), err=True, bold=True)
    sys.exit(_WORK_IS_LEFT if left else 0)


def _shown(file: Path) -> str:
    return (file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file).as_posix()


def _show_diff(name: str, old: bytes, new: bytes) -> None:
    """A pipe gets the very bytes, so that `patch` and `git apply` take them."""
    before, after = (os.fsencode(f"{side}/{name.lstrip('/')}") for side in "ab")
    for line in difflib.diff_bytes(difflib.unified_diff, old.splitlines(True), new.splitlines(True), before, after):
        if sys.stdout.isatty():
            text = line.decode(errors="replace").rstrip("\r\n")
            say(text, fg=_COLORS.get(text[:1]))
        else:
            click.echo(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n", nl=False)


def _write(contents: dict[Path, bytes]) -> None:
    if locked := [_shown(file) for file in contents if not os.access(file, os.W_OK)]:
        raise click.ClickException(printable(f"Nothing was changed, since these are read-only: {', '.join(locked)}"))
    try:
        with ExitStack() as stack:
            drafts = {}
            for file, content in contents.items():  # all first, so that a full disk leaves the project as it was
                drafts[file] = stack.enter_context(draft_of(file, content))
            for file, draft in drafts.items():
                when_free(partial(os.replace, draft, file))
    except OSError as error:
        raise click.ClickException(printable(f"{_shown(file)} cannot be written: {error.strerror}")) from None


def _summary(changed: int, left: int, written: bool) -> str:
    files = f"{changed} file{'s' * (changed != 1)}"
    done = f"Changed {files}." if written else f"Would change {files}: add --write to do so."
    return (done if changed else "Nothing to change.") + (f" {left} left to do by hand." if left else "")
