"""Logins in files, which processes share.

A URL's login has format 1. One with an owner has format 2, and lies in a folder below, where a release that knows no
owners does not look: it would take the login for the URL's.
"""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec

from briskmcp.auth.errors import AuthorizationError
from briskmcp.auth.login.logins import Login, Logins
from briskmcp.protocol.codec import encode
from briskmcp.runtime.files import draft_of, when_free

logger = logging.getLogger("briskmcp.auth")


_URL_FORMAT, _OWNED_FORMAT = 1, 2
_OWNED_FOLDER = "owned"
# Longer than the two requests that a refresh may take.
_LOCK_SECONDS = 90


class _Versioned(msgspec.Struct):
    version: int


class SavedLogins(Logins):
    """A file for each, which only the user can read.

    A login that was made through this object is in its memory too. When another login, which may be another user's,
    takes over the file, the object goes on with its own until somebody logs out.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        import platformdirs

        super().__init__()
        self.folder = Path(folder).expanduser() if folder else platformdirs.user_state_path("briskmcp") / "logins"

    def _path(self, login: Login) -> Path:
        return self.folder / (_OWNED_FOLDER if login.owner else "") / f"{login.name}.json"

    async def named(self, prefix: str = "") -> list[Login]:
        def read_all() -> list[Login]:
            paths = [*self.folder.glob(f"{prefix}*.json"), *self.folder.glob(f"{_OWNED_FOLDER}/{prefix}*.json")]
            return list(filter(None, map(_read, paths)))

        return [self._own_or(saved) for saved in await asyncio.to_thread(read_all)]

    def _own_or(self, saved: Login) -> Login:
        own = self._logins.get(saved.name)
        if own is None or saved.is_ended or own.series != saved.series:
            return saved
        if own.id == saved.id:
            self._logins[saved.name] = own = saved
        return own

    @asynccontextmanager
    async def locked(self, login: Login) -> AsyncIterator[None]:
        import filelock

        path = self._path(login)
        # In no thread, where a cancelled wait could still take the lock.
        lock = filelock.AsyncFileLock(path.with_suffix(".lock"), _LOCK_SECONDS, 0o600, run_in_executor=False)
        try:
            for folder in (self.folder, path.parent):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            async with lock:
                yield
        except OSError as error:
            raise AuthorizationError(f"the login cannot be saved in {self.folder}: {error}") from None

    async def add(self, login: Login) -> None:
        earlier = await asyncio.to_thread(_read, self._path(login))
        if earlier is not None and not earlier.is_ended:
            login.first_id = earlier.series
        await asyncio.to_thread(_write, self._path(login), login)
        await super().add(login)

    async def _has_the_file(self, login: Login) -> bool:
        saved = await asyncio.to_thread(_read, self._path(login))
        return saved is None or saved.id == login.id

    async def update(self, login: Login) -> None:
        if (own := self._logins.get(login.name)) and own.id == login.id:
            await super().update(login)
        if await self._has_the_file(login):
            await asyncio.to_thread(_write, self._path(login), login)

    async def forget(self, login: Login) -> None:
        await super().forget(login)
        if await self._has_the_file(login):
            await asyncio.to_thread(when_free, lambda: self._path(login).unlink(missing_ok=True))


def _write(path: Path, login: Login) -> None:
    record = {"version": _OWNED_FORMAT if login.owner else _URL_FORMAT, **msgspec.to_builtins(login)}
    for member in ("owner", "first_id", "parameters"):
        if record[member] is None:
            del record[member]
    with draft_of(path, msgspec.json.format(encode(record)), private=True) as draft:
        when_free(lambda: os.replace(draft, path))


def _read(path: Path) -> Login | None:
    try:
        text = when_free(lambda: path.read_text("utf-8-sig"))
        if (version := msgspec.json.decode(text, type=_Versioned).version) not in (_URL_FORMAT, _OWNED_FORMAT):
            raise ValueError(f"it has format {version}, and this release reads formats up to {_OWNED_FORMAT}")
        return msgspec.json.decode(text, type=Login)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, msgspec.DecodeError) as error:
        logger.warning("The saved login %s is not used: %s", path, error)
        return None
