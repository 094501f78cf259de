"""The SQLite store, on a file that several processes may share, or in memory."""

import asyncio
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from msgspec import json

from edgewise._loop import PerLoop
from edgewise.journal.records import Record, decode, encode, now
from edgewise.journal.sqlite.file import connect, explain
from edgewise.journal.sqlite.lease import APPEND, Change, Group, SqliteLease
from edgewise.journal.sqlite.owners import Owners
from edgewise.journal.sqlite.syncer import Syncer
from edgewise.journal.store import NAMES, RunFilter, RunInfo, busy, fenced, not_found
from edgewise.types.messages import Message, Usage

T = TypeVar("T")

INFO = "SELECT n, owner, id, name, principal, status, created, updated, usage, wake FROM runs"
FILTERS = {
    "name": "name = ?",
    "principal": "principal = ?",
    "since": "created >= ?",
    "until": "updated < ?",
    "due": "status != 'done' AND wake <= ?",
    "before": "n < (SELECT n FROM runs WHERE id = ?)",
}


class SqliteStore:
    def __init__(self, path: str | None) -> None:
        self._path = Path(path).resolve() if path else None
        try:
            self._db = connect(self._path)
            self.syncer = Syncer(f"{self._path}-wal") if path else None
        except (sqlite3.Error, OSError) as error:
            raise explain(error, self._path) from None
        self._owners = Owners(Path(f"{self._path}-owners") if path else None)
        self._mutex = threading.Lock()  # event loops in several threads share the connection
        self.held: set[int] = set()
        self.groups = PerLoop(lambda: Group(self))

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._mutex, self._db as db:
                db.execute("BEGIN IMMEDIATE")
                yield db
        except (sqlite3.Error, OSError) as error:
            raise explain(error, self._path) from None

    def read(self, query: str, *values: object) -> list[Any]:
        try:
            with self._mutex:
                return self._db.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise explain(error, self._path) from None

    def write(self, leases: Sequence[SqliteLease]) -> None:
        """Commit what the leases have queued. A lease whose records were not written gets a `failure`."""
        rows = [row for lease in leases if not lease.failure for row in lease.queued]
        try:
            with self._mutex, self._db as db:
                if len(rows) > 1:
                    db.execute("BEGIN IMMEDIATE")
                if db.executemany(APPEND, rows).rowcount < len(rows):
                    for lease in leases:
                        if db.execute("SELECT epoch FROM runs WHERE n = ?", (lease.n,)).fetchone() != (lease.epoch,):
                            lease.failure = fenced()
        except sqlite3.Error as error:
            for lease in leases:
                lease.failure = explain(error, self._path)
        for lease in leases:
            lease.queued.clear()

    async def sync(self) -> None:
        if self.syncer:
            waiter = asyncio.get_running_loop().create_future()
            self.syncer.request((waiter,))
            await waiter

    def is_live(self, n: int, owner: str | None) -> bool:
        return n in self.held if self._owners.is_me(owner) else self._owners.alive(owner)

    async def change(self, change: Change[T]) -> T:
        if len(self.held) > 1:
            return await self.groups.get().change(change)
        with self.transaction() as db:
            return change(db)

    async def create(self, id: str, name: str, principal: str | None, first: Record) -> SqliteLease | None:
        data, wanted = encode(first), True
        made: list[SqliteLease] = []

        def insert(db: sqlite3.Connection) -> None:
            query = (
                "INSERT OR IGNORE INTO runs (id, name, principal, status, created, updated, owner)"
                " VALUES (?, ?, ?, 'running', ?, ?, ?)"
            )
            if (
                wanted
                and (new := db.execute(query, (id, name, principal, first.at, first.at, self._owners.me()))).rowcount
            ):
                db.execute(APPEND, (data, new.lastrowid, 1))
                made.append(SqliteLease(self, new.lastrowid or 0, 1, 0))

        try:
            await self.change(insert)
        except BaseException:  # nobody will drive the run, so it must not count as held
            wanted = False
            self.held.difference_update(lease.n for lease in made)
            raise
        return made[0] if made else None

    def _unowned(self, db: sqlite3.Connection, id: str) -> tuple[int, int, int]:
        found = db.execute("SELECT n, owner, epoch, posts FROM runs WHERE id = ?", (id,)).fetchone()
        if not found:
            raise not_found(id)
        n, owner, epoch, posts = found
        if self.is_live(n, owner):
            raise busy(id)
        return n, epoch, posts

    async def claim(self, id: str) -> SqliteLease:
        with self.transaction() as db:
            n, epoch, posts = self._unowned(db, id)
            query = "UPDATE runs SET owner = ?, epoch = epoch + 1, status = 'running' WHERE n = ?"
            db.execute(query, (self._owners.me(), n))
            return SqliteLease(self, n, epoch + 1, posts)

    async def post(self, id: str, once: str, record: Record) -> bool:
        with self.transaction() as db:
            query = "INSERT OR IGNORE INTO records (run, data, once) SELECT n, ?, ? FROM runs WHERE id = ?"
            if not db.execute(query, (encode(record), once, id)).rowcount:
                return False
            db.execute(
                "UPDATE runs SET posts = posts + 1, updated = ?,"
                " status = CASE status WHEN 'waiting' THEN 'paused' ELSE status END WHERE id = ?",
                (now(), id),
            )
        await self.sync()
        return True

    async def cancelled(self) -> set[str]:
        query = (
            "SELECT id FROM runs JOIN records ON run = n AND once = 'cancel'"
            " WHERE status != 'done' AND status = 'running' AND owner = ?"
        )
        return {id for (id,) in self.read(query, self._owners.me())}

    def _info(self, row: tuple[Any, ...]) -> RunInfo:
        n, owner, id, name, principal, status, created, updated, usage, wake = row
        if status == "running" and not self.is_live(n, owner):
            status = "paused"
        spent = json.decode(usage, type=Usage) if usage else Usage()
        return RunInfo(id, name, principal, status, created, updated, spent, wake)

    async def get(self, id: str) -> RunInfo | None:
        return next(map(self._info, self.read(f"{INFO} WHERE id = ?", id)), None)

    async def records(self, id: str, skip: int = 0) -> list[Record]:
        query = (
            "SELECT data FROM records WHERE run = (SELECT n FROM runs WHERE id = ?) ORDER BY rowid LIMIT -1 OFFSET ?"
        )
        return [decode(data) for (data,) in self.read(query, id, skip)]

    async def runs(self, where: RunFilter, limit: int) -> list[RunInfo]:
        terms = {term: value for name, term in FILTERS.items() if (value := getattr(where, name)) is not None}
        # Whether a run's owner is alive is not in the table, so those two statuses are told apart afterwards.
        unsure = where.status in ("running", "paused")
        if unsure:
            terms["status != 'done' AND status IN (?, 'paused')"] = "running"
        elif where.status:
            terms["status = ?" if where.status == "done" else "status != 'done' AND status = ?"] = where.status
        query = f"{INFO} WHERE {' AND '.join(terms) or 1} ORDER BY n DESC LIMIT ?"
        found = map(self._info, self.read(query, *terms.values(), -1 if unsure else limit))
        return [info for info in found if where.status in (None, info.status)][:limit]

    async def names(self) -> list[str]:
        return [name for (name,) in self.read(NAMES.format(runs="runs"))]

    async def first_records(self, ids: Sequence[str], max_bytes: int) -> dict[str, Record]:
        query = (
            "SELECT id, data FROM runs JOIN records ON records.rowid = (SELECT min(rowid) FROM records WHERE run = n)"
            f" WHERE length(data) <= ? AND id IN ({', '.join('?' * len(ids))})"
        )
        return {id: decode(data) for id, data in self.read(query, max_bytes, *ids)}

    async def delete(self, id: str) -> None:
        with self.transaction() as db:
            n, _, _ = self._unowned(db, id)
            db.execute("DELETE FROM records WHERE run = ?", (n,))
            db.execute("DELETE FROM runs WHERE n = ?", (n,))

    async def lock(self, name: str) -> bool:
        with self.transaction() as db:
            found = db.execute("SELECT owner FROM locks WHERE name = ?", (name,)).fetchone()
            if found and self._owners.alive(found[0]):
                return False
            db.execute("REPLACE INTO locks VALUES (?, ?)", (name, self._owners.me()))
            return True

    async def unlock(self, name: str) -> None:
        with self.transaction() as db:
            db.execute("DELETE FROM locks WHERE name = ? AND owner = ?", (name, self._owners.me()))

    async def conversation(self, principal: str, id: str) -> list[Message]:
        with self.transaction() as db:
            query = "SELECT messages, expires FROM turns WHERE principal = ? AND id = ? ORDER BY rowid"
            turns = db.execute(query, (principal, id)).fetchall()
            if turns and turns[-1][1] is not None and turns[-1][1] <= now():
                db.execute("DELETE FROM turns WHERE principal = ? AND id = ?", (principal, id))
                return []
        return [message for data, _ in turns for message in json.decode(data, type=list[Message])]

    async def add_turn(self, principal: str, id: str, once: str, messages: Sequence[Message], ttl: int | None) -> None:
        row = (principal, id, once, now(), None if ttl is None else now() + ttl, encode(messages))
        with self.transaction() as db:
            db.execute("INSERT OR IGNORE INTO turns VALUES (?, ?, ?, ?, ?, ?)", row)

    async def delete_conversations(self, principal: str | None = None, until: int | None = None) -> None:
        with self.transaction() as db:
            db.execute(
                "DELETE FROM turns WHERE (principal, id) IN (SELECT principal, id FROM turns"
                " WHERE rowid IN (SELECT max(rowid) FROM turns GROUP BY principal, id)"
                " AND (expires <= ? OR principal = ? OR at < ?))",
                (now(), principal, until),
            )

    def close(self) -> None:
        if self.syncer:
            self.syncer.close()
        with self._mutex:  # to close a connection that another thread is using crashes Python
            self._owners.close()
            self._db.close()
