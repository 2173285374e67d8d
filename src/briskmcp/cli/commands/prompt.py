"""briskmcp prompt"""

import click

from briskmcp.cli.exits import run_command
from briskmcp.cli.target import Target, json_option, takes_target
from briskmcp.cli.terminal.display import say, show_block, show_json
from briskmcp.cli.values import read_pairs


@click.command("prompt")
@takes_target
@click.argument("name")
@click.argument("pairs", nargs=-1, metavar="[KEY=VALUE]...")
@json_option
def command(target: Target, name: str, pairs: tuple[str, ...], as_json: bool) -> None:
    """Get a prompt."""
    run_command(_prompt(target, name, read_pairs(pairs, None), as_json))


async def _prompt(target: Target, name: str, arguments: dict[str, str], as_json: bool) -> None:
    async with target.terminal_client() as (client, progress):
        result = await client.get_prompt(name, arguments, progress_callback=progress)
    if as_json:
        show_json(result.to_json())
        return
    for message in result.messages:
        say(f"{message.role}:", bold=True)
        show_block(message.content)
