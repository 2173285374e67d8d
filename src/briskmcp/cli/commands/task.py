"""briskmcp task"""

import click

from briskmcp.cli.exits import run_command
from briskmcp.cli.target import Target, json_option, takes_target
from briskmcp.cli.terminal.display import say, show_json, show_tool_result


@click.command("task")
@takes_target
@click.argument("task_id", metavar="ID")
@click.option("--status", is_flag=True, help="Show where the task stands, and do not wait.")
@click.option("--cancel", is_flag=True, help="Cancel the task.")
@json_option
def command(target: Target, task_id: str, status: bool, cancel: bool, as_json: bool) -> None:
    """Follow a task that `call --detach` started, and print its result. Ctrl-C leaves it running."""
    run_command(_look(target, task_id, cancel, as_json) if status or cancel else _wait(target, task_id, as_json))


async def _wait(target: Target, task_id: str, as_json: bool) -> int:
    async with target.terminal_client() as (client, progress):
        result = await client.wait_task(task_id, progress)
    return show_tool_result(result, as_json)


async def _look(target: Target, task_id: str, cancel: bool, as_json: bool) -> None:
    async with target.client() as client:
        if cancel:
            await client.cancel_task(task_id)
        task = await client.get_task(task_id)
    if as_json:
        show_json(task.to_json())
    else:
        say(f"{task.status}: {task.status_message}" if task.status_message else task.status)
