"""Tasks in SQLite. A lease is a small row of its own, so renewing it rewrites no result; finishing deletes it."""

import json
import time
from collections.abc import Collection, Mapping, Sequence
from sqlite3 import Connection

from briskmcp.store.sqlite.presence import locks
from briskmcp.store.sqlite.store import SqliteStore, within
from briskmcp.store.tasks import BY_CLIENT, BY_HOLDER, CHANNEL, Late, Notes, TaskTable, Then, worker_of

_LIVE = "namespace = ? AND id = ? AND expires > ?"


class SqliteTasks(TaskTable):
    def __init__(self, store: SqliteStore, lease: float) -> None:
        super().__init__(lease)
        self._store = store
        # The file itself, by whatever link a worker reaches it.
        self._file = store.path.resolve() if store.is_on_disk else None

    def _live(self, task_id: str) -> tuple[str, str, float]:
        return self._store.namespace, task_id, time.time()

    def _holder(self, db: Connection, task_id: str) -> str | None:
        row = db.execute(f"SELECT holder FROM task_leases WHERE {_LIVE}", self._live(task_id)).fetchone()
        return None if row is None else str(row[0])

    def _add_notes(self, db: Connection, task_id: str, notes: Notes) -> None:
        insert = f"INSERT OR IGNORE INTO task_notes SELECT namespace, id, ?, expires, ? FROM task_leases WHERE {_LIVE}"
        db.executemany(insert, [(key, note, *self._live(task_id)) for key, note in notes.items()])

    def _set_state(self, db: Connection, task_id: str, state: bytes, by: str) -> None:
        db.execute(f"UPDATE tasks SET state = ? WHERE {_LIVE}", (state, *self._live(task_id)))
        self._store.add_message(db, CHANNEL, (by + task_id).encode())

    def _finish(self, db: Connection, task_id: str) -> None:
        db.execute(f"DELETE FROM task_leases WHERE {_LIVE}", self._live(task_id))
        db.execute(f"DELETE FROM task_notes WHERE {_LIVE}", self._live(task_id))

    def _lease_to(self, db: Connection, task_id: str, holder: str, until: float) -> None:
        db.execute(f"UPDATE task_leases SET holder = ?, until = ? WHERE {_LIVE}", (holder, until, *self._live(task_id)))

    async def create(self, task_id: str, holder: str, state: bytes, notes: Notes, attempts: int, ttl: float) -> None:
        def job(db: Connection) -> None:
            now = time.time()
            head = self._store.namespace, task_id, now + ttl
            db.execute("INSERT INTO tasks VALUES (?, ?, ?, ?)", (*head, state))
            db.execute("INSERT INTO task_leases VALUES (?, ?, ?, ?, ?, ?)", (*head, holder, now + self.lease, attempts))
            self._add_notes(db, task_id, notes)

        await self._store.run(job)

    async def read(self, task_id: str) -> bytes | None:
        query = f"SELECT state FROM tasks WHERE {_LIVE}"
        row = await self._store.run(lambda db: db.execute(query, self._live(task_id)).fetchone(), write=False)
        return None if row is None else bytes(row[0])

    async def read_within(self, task_id: str, most: int) -> bytes | int | None:
        query = f"SELECT {within('state')} FROM tasks WHERE {_LIVE}"
        row = await self._store.run(lambda db: db.execute(query, (most, *self._live(task_id))).fetchone(), write=False)
        return None if row is None else row[0]

    async def noted(self, task_id: str, keys: Sequence[str]) -> set[str]:
        query = f"SELECT key FROM task_notes WHERE {_LIVE} AND key IN (SELECT value FROM json_each(?))"
        values = *self._live(task_id), json.dumps(keys)
        return await self._store.run(lambda db: {key for (key,) in db.execute(query, values)}, write=False)

    async def notes(self, task_id: str, keys: Sequence[str] | None = None) -> dict[str, bytes]:
        query = f"SELECT key, note FROM task_notes WHERE {_LIVE}"
        values: tuple[object, ...] = self._live(task_id)
        if keys is not None:
            query, values = f"{query} AND key IN (SELECT value FROM json_each(?))", (*values, json.dumps(keys))
        return await self._store.run(lambda db: dict(db.execute(query, values)), write=False)

    async def write(
        self, task_id: str, holder: str, state: bytes | None, notes: Notes, attempts: int, then: Then = "keep"
    ) -> bool:
        def job(db: Connection) -> bool:
            fenced = f"UPDATE task_leases SET attempts = ? WHERE holder = ? AND {_LIVE}"
            if not db.execute(fenced, (attempts, holder, *self._live(task_id))).rowcount:
                return False
            self._add_notes(db, task_id, notes)
            if state is not None:
                self._set_state(db, task_id, state, BY_HOLDER)
            if then == "release":
                self._lease_to(db, task_id, "", 0)
            elif then == "finish":
                self._finish(db, task_id)
            return True

        return await self._store.run(job)

    async def answer(self, task_id: str, notes: Notes) -> None:
        def job(db: Connection) -> None:
            if self._holder(db, task_id) is not None:
                self._add_notes(db, task_id, notes)
                self._store.add_message(db, CHANNEL, (BY_CLIENT + task_id).encode())

        await self._store.run(job)

    async def cancel(self, task_id: str, state: bytes) -> None:
        def job(db: Connection) -> None:
            if self._holder(db, task_id) is not None:
                self._set_state(db, task_id, state, BY_CLIENT)
                self._finish(db, task_id)

        await self._store.run(job)

    async def renew(self, holders: Mapping[str, str]) -> list[str]:
        # One statement for all: each costs a busy process a wait for the interpreter, with the write lock held.
        held = "namespace = ? AND expires > ? AND (id, holder) IN (SELECT key, value FROM json_each(?))"

        def job(db: Connection) -> list[str]:
            now = time.time()
            values = self._store.namespace, now, json.dumps(dict(holders))
            renewed = db.execute(f"UPDATE task_leases SET until = ? WHERE {held}", (now + self.lease, *values))
            if renewed.rowcount == len(holders):
                return []
            kept = {task_id for (task_id,) in db.execute(f"SELECT id FROM task_leases WHERE {held}", values)}
            return [task_id for task_id in holders if task_id not in kept]

        return await self._store.run(job, urgent=True)

    async def attend(self) -> None:
        await self._store.run(lambda _: locks.hold(self._file, self.worker), write=False)

    def leave(self) -> None:
        locks.release(self.worker)

    def _find_late(self, db: Connection, among: Collection[str] | None) -> list[Late]:
        named = "" if among is None else "AND id IN (SELECT value FROM json_each(:among))"
        # A lease that was renewed in the future is one that the clock has been set back over.
        query = (
            "SELECT id, holder, :now + :lease - until AS age FROM task_leases WHERE namespace = :namespace"
            f" AND expires > :now AND (age >= :lease / 2.0 OR age < -1) {named} ORDER BY rowid"
        )
        values = {"namespace": self._store.namespace, "among": json.dumps(list(among or ())), "lease": self.lease}
        rows = db.execute(query, {**values, "now": time.time()}).fetchall()
        workers = {worker_of(holder) for _, holder, _ in rows}
        alive = {worker: None if worker is None else locks.is_held(self._file, worker) for worker in workers}
        return [Late(task_id, holder, age, alive[worker_of(holder)]) for task_id, holder, age in rows]

    async def _late(self, among: Collection[str] | None) -> list[Late]:
        found = await self._store.run(lambda db: self._find_late(db, among), write=False)
        if all(late.is_alive is False or not late.holder for late in found):
            return found  # mostly there is none, and looking needs no write lock
        # Being late counts only while the holder could have written.
        return await self._store.run(lambda db: self._find_late(db, among))

    async def _take(self, holder: str, orphans: Sequence[Late]) -> dict[str, int]:
        was = {late.task_id: late.holder for late in orphans}

        def job(db: Connection) -> dict[str, int]:
            taken = {}
            for late in self._find_late(db, was):
                if late.holder == was[late.task_id]:
                    live = self._live(late.task_id)
                    for (attempts,) in db.execute(f"SELECT attempts FROM task_leases WHERE {_LIVE}", live).fetchall():
                        self._lease_to(db, late.task_id, holder, time.time() + self.lease)
                        taken[late.task_id] = attempts
            return taken

        return await self._store.run(job)
