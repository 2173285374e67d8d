"""briskmcp call"""

import json
from typing import BinaryIO

import click

from briskmcp import types
from briskmcp.cli.exits import OK, run_command
from briskmcp.cli.target import Target, json_option, takes_target
from briskmcp.cli.terminal.display import say, show_json, show_tool_result
from briskmcp.cli.values import read_pairs, tool_arguments
from briskmcp.protocol.handler import JSON


@click.command("call")
@takes_target
@click.argument("tool")
@click.argument("pairs", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--arguments", "file", type=click.File("rb"), help="A JSON file of arguments; - is standard input.")
@click.option("--detach", is_flag=True, help="If the server makes a task, print its id and leave it running.")
@json_option
def command(
    target: Target, tool: str, pairs: tuple[str, ...], file: BinaryIO | None, detach: bool, as_json: bool
) -> None:
    """Call a tool. A value is read by the tool's schema; KEY:=JSON forces JSON."""
    read_pairs(pairs, None)  # a typing mistake should not wait for a server to start
    run_command(_call(target, tool, pairs, {} if file is None else _read_file(file), detach, as_json))


def _read_file(file: BinaryIO) -> JSON:
    try:
        arguments = json.load(file)
    except (ValueError, RecursionError) as error:
        raise click.UsageError(f"{file.name} is not JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise click.UsageError(f"{file.name} must hold one JSON object, of the arguments by name")
    return arguments


async def _call(target: Target, tool: str, pairs: tuple[str, ...], given: JSON, detach: bool, as_json: bool) -> int:
    async with target.terminal_client() as (client, progress):
        arguments = {**given, **await tool_arguments(client, tool, pairs)}
        result = await (client.start_task if detach else client.call_tool)(tool, arguments, progress_callback=progress)
    if isinstance(result, types.CallToolResult):
        if detach:
            say("The server made no task of this call; here is its result.", err=True, dim=True)
        return show_tool_result(result, as_json)
    if as_json:
        show_json(result.to_json())
    else:
        say(result.task_id)
    return OK
