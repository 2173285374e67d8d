"""briskmcp listen"""

import dataclasses
import time

import click

from briskmcp.cli.exits import run_command
from briskmcp.cli.target import Target, json_option, takes_target
from briskmcp.cli.terminal.display import say, show_json
from briskmcp.client.callbacks import Notification


@click.command("listen")
@takes_target
@click.argument("uris", nargs=-1, metavar="[URI]...")
@click.option("--count", type=click.IntRange(1), help="Stop after this many events.")
@json_option
def command(target: Target, uris: tuple[str, ...], count: int | None, as_json: bool) -> None:
    """Print changes to a server's lists, and to the resources at the URIs, as they happen."""
    run_command(_listen(target, uris, count, as_json))


async def _listen(target: Target, uris: tuple[str, ...], count: int | None, as_json: bool) -> None:
    lists = dict.fromkeys(("tools_list_changed", "prompts_list_changed", "resources_list_changed"), True)
    async with target.client() as client, client.listen(**lists, resource_subscriptions=uris, extra=None) as events:
        for uri in sorted(set(uris) - set(events.honored.resource_subscriptions or ())):
            say(f"The server will not report changes to {uri}.", err=True, fg="yellow")
        say(f"Listening to {client.name}; Ctrl-C stops.", err=True, dim=True)
        async for event in events:
            details = event._asdict() if isinstance(event, Notification) else dataclasses.asdict(event)
            if as_json:
                show_json({"event": type(event).__name__, **details}, indent=None)
            else:
                say(" ".join([time.strftime("%H:%M:%S"), type(event).__name__, *map(str, details.values())]))
            if count is not None and (count := count - 1) == 0:
                return
