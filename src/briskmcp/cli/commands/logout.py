"""briskmcp logout"""

import os

import click

from briskmcp.auth.login.logins import Login
from briskmcp.auth.login.logout import log_out
from briskmcp.auth.login.oauth import OAuth
from briskmcp.auth.login.saved_logins import SavedLogins
from briskmcp.cli.exits import run_command, usage_errors
from briskmcp.cli.target import Target
from briskmcp.cli.terminal.display import say


@click.command("logout")
@click.argument("target", required=False)
@click.option("--account", metavar="NAME", help="End this account's login to the URL; with --all, to every server.")
@click.option("--all", "everywhere", is_flag=True, help="End every saved login.")
def command(target: str | None, account: str | None, everywhere: bool) -> None:
    """Forget the saved login that a URL or a config entry uses, and ask its issuer to revoke it."""
    if everywhere == (target is not None):
        raise click.UsageError("Give a TARGET or --all")
    run_command(_logout_all(account) if target is None else _logout(Target(target), account))


async def _logout_all(account: str | None) -> None:
    with usage_errors():
        auth = OAuth(account=account)
    _report(await auth.logout())


async def _logout(target: Target, account: str | None) -> None:
    saved = SavedLogins()
    try:
        url, auth = target.login(account)
    except click.UsageError:
        # A login outlives its entry, which may be gone, disabled or broken by now.
        if account is not None or not (left := await _left_by(target, saved)):
            raise
        _report(await log_out(saved, left))
        return
    _report(await auth.logout(url))
    for other in await saved.for_server(url):
        if not other.is_ended:
            say(f"Still logged in to {other.describe()}")


async def _left_by(target: Target, saved: SavedLogins) -> list[Login]:
    if (place := target.in_config()) is None:
        return []
    file, name = os.path.abspath(os.path.expanduser(place[0])), place[1]
    return [
        login for login in await saved.named() if login.owner and login.owner.name == name and login.owner.is_in(file)
    ]


def _report(ended: list[Login]) -> None:
    for login in ended:
        say(f"Logged out of {login.describe()}")
    if not ended:
        say("There was no saved login")
