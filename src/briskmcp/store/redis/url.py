"""A Redis URL as people write it, with a password that they may not have escaped. No message shows any of that."""

import inspect
import re
from urllib.parse import quote, unquote, urlsplit

from redis.asyncio import BlockingConnectionPool, Redis
from redis.exceptions import RedisError

_OPTION = re.compile(r"\?(\w+)=")


class RedisUrl:
    """`escaped` is for redis-py, and `place` for people. Raises ValueError if it cannot be used."""

    def __init__(self, url: str) -> None:
        self.escaped = _escape(url)
        try:
            pool = BlockingConnectionPool.from_url(self.escaped)
            pool.make_connection()  # type: ignore[no-untyped-call]  # it checks the options, and does not connect
        except (ValueError, TypeError, RedisError):
            pass  # its text may quote the password, so it must not even be the context of ours
        else:
            self.place = urlsplit(self.escaped).netloc.rpartition("@")[2]
            self.database: int = pool.connection_kwargs.get("db", 0)
            self._password: str = pool.connection_kwargs.get("password") or ""
            return
        raise ValueError(
            "store= (or BRISKMCP_STORE) must have the form redis://[USER:PASSWORD@]HOST[:PORT][/DB][?OPTION=VALUE],"
            " with options that redis-py knows"
        )

    def conceal(self, text: str) -> str:
        """A server that does not know a command quotes its arguments, which in a login hold the password."""
        text = text.partition(", with args beginning with")[0]
        return text.replace(self._password, "***") if self._password else text


def _escape(url: str) -> str:
    """The credentials end at the last `@` before the options, whatever they hold."""
    scheme, _, rest = url.partition("://")
    known = {*inspect.signature(Redis.__init__).parameters, "timeout"}
    options = next((found.start() for found in _OPTION.finditer(rest) if found[1] in known), len(rest))
    credentials, at, _ = rest[:options].rpartition("@")
    user, colon, password = credentials.partition(":")
    escaped = colon.join(quote(unquote(part), safe="") for part in (user, password))
    return f"{scheme}://{escaped}{at}{rest[len(credentials) + len(at) :]}"
