"""briskmcp contract"""

import os
from collections import Counter
from typing import BinaryIO

import click

from briskmcp.cli.exits import OK, run_command
from briskmcp.cli.target import Target, json_option, takes_target
from briskmcp.cli.terminal.display import say, show_json
from briskmcp.cli.values import offered
from briskmcp.contract import file
from briskmcp.contract.changes import VERDICTS, Change
from briskmcp.contract.diff import diff_lines
from briskmcp.extensions.apps.client import AppsClient
from briskmcp.protocol.errors import printable

_MAY_BREAK = 1
_COLOURS = {"breaks": "red", "unknown": "yellow", "safe": "green"}
# A new generator makes the same note on every tool, which would bury the rest.
_MOST_REPEATS = 3


@click.command("contract")
@takes_target
@click.option("--check", "saved", type=click.File("rb"), metavar="FILE", help="Compare with a saved contract.")
@click.option("--diff", is_flag=True, help="With --check, also show each changed item as a diff.")
@json_option
def command(target: Target, saved: BinaryIO | None, diff: bool, as_json: bool) -> None:
    """Print what a server offers as JSON to commit, or check that it breaks no caller of a saved contract."""
    # Python programs make defaults and descriptions from sets, whose order would differ with each start.
    os.environ.setdefault("PYTHONHASHSEED", "0")
    if saved is None:
        if diff:
            raise click.UsageError("--diff goes with --check FILE")
        run_command(_print(target))
    try:
        old = file.read(saved.read())
    except ValueError as error:
        raise click.UsageError(printable(f"{saved.name} cannot be used: {error}")) from None
    run_command(_check(target, old, diff, as_json))


async def _fetch(target: Target) -> file.Contract:
    # As a host that shows apps, to which a server lists the most.
    async with target.client(extensions=[AppsClient()]) as client:
        return file.contract_of({name: await offered(client, kind.method) for name, kind in file.KINDS.items()})


async def _print(target: Target) -> None:
    click.echo(file.written(await _fetch(target)), nl=False)


async def _check(target: Target, old: file.Contract, diff: bool, as_json: bool) -> int:
    items = file.compare(old, await _fetch(target))
    may_break = any(change.may_break for item in items for change in item.changes)
    if as_json:
        changes = [{"kind": item.kind, "name": item.name, **one._asdict()} for item in items for one in item.changes]
        show_json({"compatible": not may_break, "changes": changes})
    else:
        _show(items, diff)
    return _MAY_BREAK if may_break else OK


def _show(items: list[file.ChangedItem], diff: bool) -> None:
    changes = [change for item in items for change in item.changes]
    notes = Counter(change.what for change in changes if change.verdict == "note")
    common = {what: count for what, count in sorted(notes.items()) if count > _MOST_REPEATS and not diff}
    for item in items:
        if own := [change for change in item.changes if change.verdict != "note" or change.what not in common]:
            say(str(item), bold=True)
            for change in own:
                say(f"  {change}", fg=_COLOURS.get(change.verdict))
            for line in diff_lines(item.old, item.new) if diff else ():
                say(f"    {line}")
    if common:
        say("In many places", bold=True)
        for what, count in common.items():
            say(f"  {Change('note', '', what)} ({count} times)")
    counts = Counter(change.verdict for change in changes)
    summary = "Breaks: {}. Unknown: {}. Safe: {}. Notes: {}.".format(*(counts[verdict] for verdict in VERDICTS))
    say(f"\n{summary}" if changes else "No changes.", bold=True)
