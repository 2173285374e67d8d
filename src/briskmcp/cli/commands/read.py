"""briskmcp read"""

import base64
from typing import BinaryIO

import click

from briskmcp import types
from briskmcp.cli.exits import run_command
from briskmcp.cli.target import Target, json_option, takes_target
from briskmcp.cli.terminal.display import show_block, show_json


@click.command("read")
@takes_target
@click.argument("uri")
@click.option(
    "--output", "-o", type=click.File("wb", lazy=True), help="Write the exact bytes here; - is standard output."
)
@json_option
def command(target: Target, uri: str, output: BinaryIO | None, as_json: bool) -> None:
    """Read a resource."""
    run_command(_read(target, uri, output, as_json))


async def _read(target: Target, uri: str, output: BinaryIO | None, as_json: bool) -> None:
    async with target.terminal_client() as (client, progress):
        result = await client.read_resource(uri, progress_callback=progress)
    if output is not None:
        data = b"".join(map(_bytes_of, result.contents))  # before the file is opened, which empties it
        output.write(data)
    elif as_json:
        show_json(result.to_json())
    else:
        for contents in result.contents:
            show_block(contents)


def _bytes_of(contents: types.TextResourceContents | types.BlobResourceContents) -> bytes:
    if isinstance(contents, types.TextResourceContents):
        return contents.text.encode()
    return base64.b64decode(contents.blob)
