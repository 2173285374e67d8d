"""briskmcp list"""

from typing import Any

import click

from briskmcp.cli.exits import run_command
from briskmcp.cli.target import Target, json_option, takes_target
from briskmcp.cli.terminal.display import say, show_json
from briskmcp.cli.values import listed, offered
from briskmcp.contract.file import KINDS
from briskmcp.protocol.handler import JSON
from briskmcp.protocol.subschemas import alternatives, properties_of, types_of


@click.command("list")
@takes_target
@click.argument("kind", type=click.Choice(list(KINDS)), required=False)
@json_option
def command(target: Target, kind: str | None, as_json: bool) -> None:
    """List a server's tools, resources, templates and prompts, or one kind of them."""
    run_command(_list(target, [kind] if kind else list(KINDS), as_json))


async def _list(target: Target, kinds: list[str], as_json: bool) -> None:
    async with target.client() as client:
        found = {kind: await offered(client, KINDS[kind].method) for kind in kinds}
    if as_json:
        show_json(found)
        return
    version = client.server_info.version if client.server_info else ""
    say(f"{client.name} {version}".strip() + f" (MCP {client.protocol_version})", bold=True)
    for kind, items in found.items():
        if items or len(kinds) == 1:
            say(f"\n{kind.capitalize()}" + ("" if items else ": none"), bold=True)
        key = KINDS[kind].key
        for item in (item for item in items if isinstance(item, dict)):
            say(f"  {_signature(item) if key == 'name' else item.get(key)}", fg="cyan")
            if summary := str(item.get("description") or "").strip().partition("\n")[0]:
                say(f"      {summary}")


def _signature(item: JSON) -> str:
    schema = item.get("inputSchema")
    required = listed(schema, "required")
    types = {name: _type(field, schema) for name, field in properties_of(schema).items()}
    fields = [f"{name}{'' if name in required else '?'}: {kind}" for name, kind in types.items()]
    arguments = [argument for argument in listed(item, "arguments") if isinstance(argument, dict)]
    fields += [f"{argument.get('name')}{'' if argument.get('required') else '?'}" for argument in arguments]
    return f"{item.get('name')}({', '.join(fields)})"


def _type(field: JSON, root: Any) -> str:
    names = listed(field, "enum") or [_type(option, root) for option in alternatives(field)] or types_of(field, root)
    return "|".join(map(str, names)) or "any"
