"""The one connection through which a process appends. Its advisory lock is what makes the process a live owner."""

import asyncio
import queue
import secrets
import threading
import time
from collections import defaultdict
from concurrent.futures import Future
from contextlib import suppress

from msgspec import Struct

from edgewise._loop import settle
from edgewise.journal.postgres.database import Database, Session, Values
from edgewise.journal.records import Record, encode, now
from edgewise.journal.store import fenced
from edgewise.types.errors import StoreError
from edgewise.types.messages import Usage
from edgewise.types.trace import Status

PING = 1.0  # seconds
SILENCE = 5  # seconds after which Postgres ends the session of a frozen or cut-off process, and so frees its runs
STALE = 2.0  # seconds; a commit that took longer is no proof that the run is still ours

# A row whose `appended` has moved on by just these records was written by an earlier try of this statement.
APPEND = """
WITH moved AS (
    UPDATE edgewise_runs r SET appended = a.before + a.count,
        status = CASE WHEN a.status = 'waiting' AND r.posts != a.posts THEN 'paused'
            ELSE coalesce(a.status, r.status) END,
        owner = CASE WHEN a.status IS NULL THEN r.owner END,
        usage = coalesce(a.usage, r.usage),
        wake = CASE WHEN a.status IS NULL THEN r.wake ELSE a.wake END,
        updated = CASE WHEN a.status IS NULL THEN r.updated ELSE %b END
    FROM unnest(%b::bigint[], %b::int[], %b::int[], %b::int[], %b::int[], %b::text[], %b::bytea[], %b::bigint[])
        AS a (n, epoch, before, count, posts, status, usage, wake)
    WHERE r.n = a.n AND r.epoch = a.epoch AND r.appended IN (a.before, a.before + a.count)
    RETURNING r.n, r.posts, a.before, (SELECT appended FROM edgewise_runs WHERE n = r.n) = a.before AS new
), written AS (
    INSERT INTO edgewise_records (run, seq, data)
    SELECT n, before + posts + i, data FROM unnest(%b::bigint[], %b::int[], %b::bytea[]) AS x (n, i, data)
    JOIN moved USING (n) WHERE new
)
SELECT n, posts FROM moved
"""
ABANDON = "UPDATE edgewise_runs SET owner = NULL WHERE id = %s AND claim = %s"


def token() -> int:
    return secrets.randbits(62) | 1 << 62  # far from the small numbers that applications lock


class PostgresLease:
    def __init__(self, writer: "Writer", id: str, claim: int, n: int, epoch: int, appended: int, posts: int) -> None:
        self._writer, self.id, self.claim = writer, id, claim
        self.n, self.epoch, self.appended, self.posts = n, epoch, appended, posts
        self.posted = self.released = False
        self.failure: StoreError | None = None  # once a record is lost, no later one may be written
        self._queued: list[bytes] = []

    def append(self, record: Record) -> None:
        self._queued.append(encode(record))

    async def commit(self, sync: bool = False) -> None:
        """Every commit is synced: if Postgres crashed and lost one, this process would go on without it."""
        began = time.time()
        await self._send(None)
        if time.time() - began > STALE:
            await self._send(None)

    async def release(self, status: Status, usage: Usage, wake: int | None = None) -> bool:
        await self._send((status, encode(usage), wake))
        return self.posted

    async def _send(self, ending: tuple[Status, bytes, int | None] | None) -> None:
        if self.released:
            raise fenced()
        self.released = ending is not None
        commit = Commit(self, self._queued, ending, asyncio.get_running_loop().create_future())
        self._queued = []
        self._writer.commits.put(commit)
        await commit.waiter
        if self.failure:
            raise self.failure


class Commit(Struct):
    lease: PostgresLease
    records: list[bytes]
    ending: tuple[Status, bytes, int | None] | None
    waiter: asyncio.Future[None]


class Writer:
    """All the commits that arrive during one statement share the next."""

    def __init__(self, database: Database) -> None:
        self.owner = token()
        self.commits: queue.SimpleQueue[Commit | None] = queue.SimpleQueue()
        self.started: Future[None] = Future()
        self._chores: list[tuple[str, Values]] = []
        timeouts = f"SET idle_session_timeout = '{SILENCE}s'; SET idle_in_transaction_session_timeout = '{SILENCE}s'"
        self._session = Session(database, f"{timeouts}; SELECT pg_advisory_lock({self.owner})")
        self._thread = threading.Thread(target=self._serve, name="edgewise-commit", daemon=True)
        self._thread.start()

    def later(self, query: str, values: Values) -> None:
        """Run a statement as soon as the server can be reached."""
        self._chores.append((query, values))

    def close(self) -> None:
        self.commits.put(None)
        self._thread.join()

    def _serve(self) -> None:
        try:
            self._session.run("SELECT")
        except StoreError as error:
            return self.started.set_exception(error)
        self.started.set_result(None)
        batch: list[Commit | None] = []
        while None not in batch:
            batch = []
            with suppress(queue.Empty):
                batch.append(self.commits.get(timeout=PING))
                while True:
                    batch.append(self.commits.get_nowait())
            self._commit([commit for commit in batch if commit])
            with suppress(StoreError):
                while self._chores:
                    self._session.run(*self._chores[0])
                    del self._chores[0]
                if not batch:
                    self._session.run("SELECT")
        return self._session.close()

    def _commit(self, batch: list[Commit]) -> None:
        merged: dict[PostgresLease, Commit] = {}
        waiters = defaultdict(list)
        for commit in batch:
            waiters[commit.waiter.get_loop()].append(commit.waiter)
            if not commit.lease.failure and (first := merged.setdefault(commit.lease, commit)) is not commit:
                first.records += commit.records
                first.ending = commit.ending
        if merged:
            self._write(list(merged.values()))
        for loop, group in waiters.items():
            with suppress(RuntimeError):  # that loop has closed
                loop.call_soon_threadsafe(settle, group)

    def _write(self, commits: list[Commit]) -> None:
        runs, records = [], []
        for commit in commits:
            lease, ending = commit.lease, commit.ending or (None, None, None)
            runs.append((lease.n, lease.epoch, lease.appended, len(commit.records), lease.posts, *ending))
            records += [(lease.n, index, data) for index, data in enumerate(commit.records)]
        columns = [*zip(*runs, strict=True), *(zip(*records, strict=True) if records else [(), (), ()])]
        try:
            failure, moved = fenced(), dict(self._session.run(APPEND, [now(), *map(list, columns)]))
        except StoreError as error:
            failure, moved = error, {}
        newest = {lease.n: lease for lease in sorted((commit.lease for commit in commits), key=lambda it: it.epoch)}
        for commit in commits:
            lease = commit.lease
            if lease.n in moved and newest[lease.n] is lease:
                lease.appended += len(commit.records)
                lease.posted = moved[lease.n] != lease.posts
            else:
                lease.failure = failure
                self.later(ABANDON, (lease.id, lease.claim))
