"""A SQLite file and this process's connection to it, which is opened when it is needed."""

import math
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from briskmcp.store.base import FORMAT_VERSION, wrong_format
from briskmcp.store.sqlite.room import Room, checkpoint, is_full, sweep

Work = Callable[[sqlite3.Connection], Any]


class Outcome(NamedTuple):
    """What one piece of work returned, or raised."""

    value: Any
    error: Exception | None = None


_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS entries (namespace TEXT, key TEXT, value BLOB NOT NULL, expires REAL NOT NULL,"
    " PRIMARY KEY (namespace, key))",
    "CREATE INDEX IF NOT EXISTS entries_by_expiry ON entries (expires)",
    "CREATE TABLE IF NOT EXISTS messages (id INTEGER PRIMARY KEY AUTOINCREMENT, namespace TEXT NOT NULL,"
    " channel TEXT NOT NULL, body BLOB NOT NULL, expires REAL NOT NULL)",
    "CREATE TABLE IF NOT EXISTS tasks (namespace TEXT, id TEXT, expires REAL NOT NULL, state BLOB NOT NULL,"
    " PRIMARY KEY (namespace, id))",
    "CREATE INDEX IF NOT EXISTS tasks_by_expiry ON tasks (expires)",
    "CREATE TABLE IF NOT EXISTS task_leases (namespace TEXT, id TEXT, expires REAL NOT NULL, holder TEXT NOT NULL,"
    " until REAL NOT NULL, attempts INTEGER NOT NULL, PRIMARY KEY (namespace, id))",
    "CREATE TABLE IF NOT EXISTS task_notes (namespace TEXT, id TEXT, key TEXT, expires REAL NOT NULL,"
    " note BLOB NOT NULL, PRIMARY KEY (namespace, id, key))",
)
# How long one try waits for a lock. Short, so that reads go on between a write's tries.
BUSY_SECONDS = 0.1
# A process whose threads fight for the interpreter must not keep the write lock from the others for a whole batch.
_TRANSACTION_SECONDS = 0.05
_SWEEP_SECONDS = 10


class SqliteFile:
    """Whoever uses it holds `in_use`. Its methods raise sqlite3.Error or OSError."""

    def __init__(self, path: Path, on_new: Callable[[sqlite3.Connection], None]) -> None:
        self.path = path
        self.in_use = threading.Lock()
        self._on_new = on_new
        self._room: Room | None = Room(path)
        self._db: sqlite3.Connection | None = None
        self._identity: tuple[int, int] | None = None  # of the file that was opened last
        self._swept = -math.inf

    def _open(self) -> sqlite3.Connection:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Created private. Never opened when it exists: closing a descriptor would drop SQLite's locks on it.
        with suppress(FileExistsError):
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        return sqlite3.connect(self.path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)

    def _release(self, db: sqlite3.Connection) -> None:
        db.close()

    def _identify(self) -> tuple[int, int] | None:
        return identity_of(self.path)

    def connection(self) -> sqlite3.Connection:
        if self._db is None:
            db = self._open()
            try:
                _prepare(db)
                if (identity := self._identify()) != self._identity:
                    self._on_new(db)
                    self._identity = identity
            except sqlite3.Error:
                self._release(db)
                raise
            self._db = db
        return self._db

    def disconnect(self) -> None:
        if self._db is not None:
            self._release(self._db)
            self._db = None

    def follow_path(self) -> None:
        """If the file was deleted or replaced, new workers use what is there now."""
        if self._identify() != self._identity:
            self.disconnect()
            self._identity = None  # its inode is free now, and the next file may get it

    def read(self, batch: Sequence[Work]) -> list[Outcome]:
        db = self.connection()
        db.execute("BEGIN")
        try:
            return [_attempt(db, work) for work in batch]
        finally:
            db.rollback()

    def write(self, batch: Sequence[Work]) -> list[Outcome]:
        """Commit the first of `batch`, and as many more as there is time for."""
        db = self.connection()
        try:
            return self._commit(db, batch)
        except (sqlite3.Error, OSError) as error:
            if self._room is None or not is_full(error):
                raise
            self._room.recover(db)
        return self._commit(db, batch[:1])  # alone, so that a large one does not take the small ones with it

    def _commit(self, db: sqlite3.Connection, batch: Sequence[Work]) -> list[Outcome]:
        if sweeps := time.monotonic() - self._swept > _SWEEP_SECONDS:
            checkpoint(db)  # a sweep may write any amount to the log, which must not take the room for its copy
        db.execute("BEGIN IMMEDIATE")
        try:
            outcomes, deadline = [], time.monotonic() + _TRANSACTION_SECONDS
            for work in batch:
                outcomes.append(_attempt_write(db, work))
                if time.monotonic() > deadline:
                    break
            if sweeps:
                self._swept = time.monotonic()
                sweep(db)
            if self._room is not None:
                self._room.require(db)
            db.execute("COMMIT")
        finally:
            if db.in_transaction:
                db.rollback()
        if self._room is not None:
            self._room.committed(db)
        return outcomes


def identity_of(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _prepare(db: sqlite3.Connection) -> None:
    """A file that is in use already is not written to, so it can be read while it is locked or its disk is full."""
    version = db.execute("PRAGMA user_version").fetchall()[0][0]
    if version not in (0, FORMAT_VERSION):
        raise sqlite3.DatabaseError(wrong_format(version))
    if not version:
        db.execute("PRAGMA auto_vacuum = INCREMENTAL")
    db.execute("PRAGMA journal_mode = WAL")
    db.execute("PRAGMA synchronous = NORMAL")
    if not version:
        db.execute("BEGIN IMMEDIATE")
        if not db.execute("PRAGMA user_version").fetchall()[0][0]:
            for statement in (*_SCHEMA, f"PRAGMA user_version = {FORMAT_VERSION}"):
                db.execute(statement)
        db.execute("COMMIT")


def _attempt(db: sqlite3.Connection, work: Work) -> Outcome:
    """An error of the work's own is its outcome. One of the file's is raised."""
    try:
        return Outcome(work(db))
    except Exception as error:
        if isinstance(error, sqlite3.OperationalError | OSError) or type(error) is sqlite3.DatabaseError:
            raise
        return Outcome(None, error)


def _attempt_write(db: sqlite3.Connection, work: Work) -> Outcome:
    db.execute("SAVEPOINT work")
    outcome = _attempt(db, work)
    if outcome.error is not None:
        db.execute("ROLLBACK TO work")
    db.execute("RELEASE work")
    return outcome
