"""Connections to Postgres that outlast its restarts.

Every statement is its own transaction, so a frozen process holds no row lock, and every statement is safe to send
twice, since a lost connection leaves its outcome unknown. They run in threads, which suits any event loop.
"""

import asyncio
import math
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from edgewise.journal.postgres.schema import migrate
from edgewise.types.errors import StoreError

POOL = 8  # connections, besides the one that commits
OUTAGE = 60.0  # seconds for which a server that has gone away is waited for
GRACE = 5.0  # seconds after an outage in which every owner counts as alive, since each must take its lock again
SETTINGS = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 20_000, "application_name": "edgewise"}

Values = Sequence[Any] | Mapping[str, Any]
Rows = list[Any]


class Taken(StoreError):
    """A statement broke a unique constraint."""


class Database:
    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:  # its message may quote the password
            raise StoreError(
                "The store's URL is not valid. Write it as postgresql://USER:PASSWORD@HOST/NAME."
            ) from None
        self.settings: dict[str, Any] = SETTINGS | given
        self.reached = self.closed = False
        self.last_outage = -math.inf  # on the monotonic clock
        self._threads = ThreadPoolExecutor(POOL, thread_name_prefix="edgewise-postgres")
        self._sessions: dict[int, Session] = {}

    def connect(self) -> psycopg.Connection[Any]:
        db = psycopg.connect(autocommit=True, **self.settings)
        try:
            # A journal with a lost commit would repeat a write, whatever the server's defaults are.
            db.execute("SET default_transaction_isolation = 'read committed'")
            db.execute("SELECT set_config(name, 'on', false) FROM pg_settings"
                       " WHERE name = 'synchronous_commit' AND setting = 'off'")  # fmt: skip
            if (grace := self.last_outage + GRACE - time.monotonic()) > 0:
                until = "(now() + make_interval(secs => %s))::text"
                db.execute(f"SELECT set_config('edgewise.grace_until', {until}, false)".encode(), (grace,))
            if not self.reached:
                migrate(db)
        except BaseException:
            db.close()
            raise
        self.reached = True
        return db

    def explain(self, error: psycopg.Error) -> StoreError:
        kind = Taken if isinstance(error, psycopg.errors.UniqueViolation) else StoreError
        cause = (error.diag.message_primary or str(error)).partition("\n")[0]
        advice = "What was recorded is safe: resume the run once that is put right"
        advice = advice if self.reached else "Check EDGEWISE_STORE, and that the user may create tables"
        return kind(f"Cannot use the Postgres store {self.settings.get('dbname', '')}: {cause}. {advice}.")

    def submit(self, query: str, values: Values = ()) -> Future[Rows]:
        return self._threads.submit(self._run, query, values)

    async def query(self, query: str, values: Values = ()) -> Rows:
        """The statement runs even if the caller is cancelled."""
        return await asyncio.shield(asyncio.wrap_future(self.submit(query, values)))

    def _run(self, query: str, values: Values) -> Rows:
        if (thread := threading.get_ident()) not in self._sessions:
            self._sessions[thread] = Session(self)
        return self._sessions[thread].run(query, values)

    def close(self) -> None:
        self.closed = True
        self._threads.shutdown()
        for session in self._sessions.values():
            session.close()


class Session:
    """One thread's connection. `setup` runs on it each time that it is made."""

    def __init__(self, database: Database, setup: str = "") -> None:
        self._database, self._setup = database, setup
        self._cursor: psycopg.Cursor[Any] | None = None

    def connection(self) -> psycopg.Connection[Any]:
        if self._cursor is None:
            self._cursor = self._database.connect().cursor(binary=True)
            if self._setup:
                self._cursor.connection.execute(self._setup.encode())
        return self._cursor.connection

    def run(self, query: str, values: Values = ()) -> Rows:
        database, deadline, pause = self._database, None, 0.0
        while True:
            try:
                self.connection()
                assert self._cursor
                return self._cursor.fetchall() if self._cursor.execute(query, values).rownumber is not None else []
            except psycopg.Error as error:
                lost = self._cursor is None or self._cursor.connection.closed
                if lost:
                    self.close()
                    database.last_outage = time.monotonic()
                deadline = deadline or time.monotonic() + OUTAGE
                passing = (lost and database.reached) or isinstance(error, psycopg.errors.DeadlockDetected)
                if not passing or database.closed or time.monotonic() > deadline:
                    raise database.explain(error) from None
            time.sleep(pause)
            pause = min(0.5, pause + 0.05)

    def close(self) -> None:
        if self._cursor:
            self._cursor.connection.close()
        self._cursor = None
