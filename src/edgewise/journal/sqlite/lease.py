"""Appending to a run in SQLite, and sharing one transaction between the runs of an event loop."""

import asyncio
import sqlite3
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from edgewise._loop import settle
from edgewise.journal.records import Record, encode, now
from edgewise.journal.store import fenced
from edgewise.types.errors import StoreError
from edgewise.types.messages import Usage
from edgewise.types.trace import Status

if TYPE_CHECKING:
    from edgewise.journal.sqlite.store import SqliteStore

T = TypeVar("T")
Change = Callable[[sqlite3.Connection], T]

APPEND = "INSERT INTO records (run, data) SELECT n, ? FROM runs WHERE n = ? AND epoch = ?"


class SqliteLease:
    __slots__ = ("epoch", "failure", "n", "posts", "queued", "store")

    def __init__(self, store: "SqliteStore", n: int, epoch: int, posts: int) -> None:
        self.store, self.n, self.epoch, self.posts = store, n, epoch, posts
        self.queued: list[tuple[bytes, int, int]] = []
        self.failure: StoreError | None = None  # once a record is lost, no later one may be written
        store.held.add(n)

    def append(self, record: Record) -> None:
        self.queued.append((encode(record), self.n, self.epoch))

    async def commit(self, sync: bool = False) -> None:
        store = self.store
        if len(store.held) > 1:
            await store.groups.get().join(self, sync)
        else:  # there is nobody to share the commit with
            store.write((self,))
            if sync:
                await store.sync()
        if self.failure:
            raise self.failure

    async def release(self, status: Status, usage: Usage, wake: int | None = None) -> bool:
        def let_go(db: sqlite3.Connection) -> bool | None:
            found = db.execute("SELECT posts FROM runs WHERE n = ? AND epoch = ?", (self.n, self.epoch)).fetchone()
            if not found or self.failure:
                return None
            posted: bool = found[0] != self.posts
            db.executemany(APPEND, self.queued)
            db.execute(
                "UPDATE runs SET status = ?, usage = ?, wake = ?, updated = ?, owner = NULL, epoch = epoch + 1"
                " WHERE n = ?",
                ("paused" if posted and status == "waiting" else status, encode(usage), wake, now(), self.n),
            )
            self.store.held.discard(self.n)  # now, since another run may claim it before this task wakes
            released.append(True)
            return posted

        released: list[bool] = []
        try:
            posted = await self.store.change(let_go)
        finally:
            if not released:
                self.store.held.discard(self.n)
        if posted is None:
            raise self.failure or fenced()
        await self.store.sync()
        return posted


class Group:
    """The commits asked for in one pass of an event loop, made as one transaction."""

    def __init__(self, store: "SqliteStore") -> None:
        self._store, self._loop = store, asyncio.get_running_loop()
        self._leases: dict[SqliteLease, None] = {}
        self._waiters: tuple[list[asyncio.Future[None]], list[asyncio.Future[None]]] = [], []
        self._changes: list[tuple[Change[Any], asyncio.Future[Any]]] = []

    def change(self, change: Change[T]) -> asyncio.Future[T]:
        """Make a change with the others of this pass. It is made even if its caller is cancelled."""
        if not self._changes:
            self._loop.call_soon(self._change)
        self._changes.append((change, asyncio.Future(loop=self._loop)))
        return self._changes[-1][1]

    def _change(self) -> None:
        changes, self._changes = self._changes, []
        try:
            with self._store.transaction() as db:
                results = [change(db) for change, _ in changes]
        except Exception as error:
            return settle([waiter for _, waiter in changes], error)
        for (_, waiter), result in zip(changes, results, strict=True):
            if not waiter.done():
                waiter.set_result(result)
        return None

    def join(self, lease: SqliteLease, sync: bool) -> asyncio.Future[None]:
        if not self._leases:
            self._loop.call_soon(self._commit)
        self._leases[lease] = None
        waiter: asyncio.Future[None] = asyncio.Future(loop=self._loop)
        self._waiters[sync].append(waiter)
        return waiter

    def _commit(self) -> None:
        leases, (written, synced) = list(self._leases), self._waiters
        self._leases, self._waiters = {}, ([], [])
        self._store.write(leases)
        settle(written)
        if synced and self._store.syncer:
            self._store.syncer.request(synced)
        else:
            settle(synced)
