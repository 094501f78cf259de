"""The store's operations, in SQL."""

import asyncio
import hashlib
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec import json

from edgewise.journal.postgres.database import Database, Rows, Taken
from edgewise.journal.postgres.writer import ABANDON, PostgresLease, Writer, token
from edgewise.journal.records import Record, decode, encode, now
from edgewise.journal.store import NAMES, RunFilter, RunInfo, busy, not_found
from edgewise.types.errors import StoreError
from edgewise.types.messages import Message, Usage

# This process is alive even in the moment after a restart of Postgres, when it has yet to take its lock again.
LIVE = "(owner IS NOT DISTINCT FROM %(me)s::bigint AND owner IS NOT NULL OR edgewise_alive(owner))"
STATUS = f"CASE WHEN status != 'running' THEN status WHEN {LIVE} THEN 'running' ELSE 'paused' END"
INFO = f"SELECT id, name, principal, {STATUS}, created, updated, usage, wake FROM edgewise_runs"
LEASE = "n, epoch, appended, posts"
FILTERS = {
    "name": "name = %(name)s",
    "principal": "principal = %(principal)s",
    "since": "created >= %(since)s",
    "until": "updated < %(until)s",
    "due": "status != 'done' AND wake <= %(due)s",
    "before": "n < (SELECT n FROM edgewise_runs WHERE id = %(before)s)",
}
ADD_TURN = """INSERT INTO edgewise_turns (conversation, principal, once, at, expires, messages)
    VALUES (%s, %s, %s, %s, %s, %b) ON CONFLICT DO NOTHING"""
LAST_TURNS = "SELECT DISTINCT ON (conversation) * FROM edgewise_turns ORDER BY conversation, n DESC"


def _text(id: str) -> str:
    """An id or a name to look for. No stored one holds a control character, and Postgres takes no NUL."""
    return id if id.isprintable() else "\x01"


def as_bytes(text: str | None) -> bytes | None:
    return None if text is None else text.encode(errors="surrogatepass")


def digest(*parts: str) -> bytes:
    return hashlib.sha256(ascii([str(part) for part in parts]).encode()).digest()


class PostgresStore:
    def __init__(self, url: str) -> None:
        self.database = Database(url)
        self._writer: Writer | None = None  # only a process that owns something needs one
        self._starting = threading.Lock()

    async def writer(self) -> Writer:
        with self._starting:
            if not self._writer or (self._writer.started.done() and self._writer.started.exception()):
                self._writer = Writer(self.database)
            writer = self._writer
        if not writer.started.done():
            await asyncio.shield(asyncio.wrap_future(writer.started))
        writer.started.result()
        return writer

    async def _query(self, query: str, **values: Any) -> Rows:
        return await self.database.query(query, values | {"me": self._writer and self._writer.owner})

    async def take(self, query: str, give_up: str, what: object, **values: Any) -> tuple[Writer, int, Rows]:
        """Take ownership under a new claim, which is given up if the caller never learns that it has it."""
        writer, claim = await self.writer(), token()
        sent = self.database.submit(query, values | {"me": writer.owner, "claim": claim, "what": what})
        try:
            return writer, claim, await asyncio.wrap_future(sent)
        except BaseException:
            sent.add_done_callback(lambda _: writer.later(give_up, (what, claim)))
            raise

    async def create(self, id: str, name: str, principal: str | None, first: Record) -> PostgresLease | None:
        query = f"""
            WITH made AS (
                INSERT INTO edgewise_runs (id, name, principal, status, created, updated, owner, claim)
                VALUES (%(what)s, %(name)s, %(principal)s, 'running', %(at)s, %(at)s, %(me)s, %(claim)s)
                ON CONFLICT DO NOTHING RETURNING {LEASE}
            ), first AS (INSERT INTO edgewise_records SELECT n, 0, %(data)b FROM made)
            SELECT * FROM made UNION ALL SELECT {LEASE} FROM edgewise_runs WHERE id = %(what)s AND claim = %(claim)s"""
        values = {"name": name, "principal": as_bytes(principal), "at": first.at, "data": encode(first)}
        writer, claim, rows = await self.take(query, ABANDON, id, **values)
        return PostgresLease(writer, id, claim, *rows[0]) if rows else None

    async def claim(self, id: str) -> PostgresLease:
        query = f"""
            UPDATE edgewise_runs SET owner = %(me)s, claim = %(claim)s, epoch = epoch + 1, status = 'running'
            WHERE id = %(what)s AND (claim = %(claim)s OR NOT {LIVE}) RETURNING {LEASE}"""
        writer, claim, rows = await self.take(query, ABANDON, _text(id))
        if not rows:
            raise busy(id) if await self.get(id) else not_found(id)
        return PostgresLease(writer, id, claim, *rows[0])

    async def post(self, id: str, once: str, record: Record) -> bool:
        query = """
            WITH run AS (
                UPDATE edgewise_runs SET posts = posts + 1, cancel = cancel OR %(once)s = 'cancel', updated = %(at)s,
                    status = CASE status WHEN 'waiting' THEN 'paused' ELSE status END
                WHERE id = %(id)s RETURNING n, appended + posts - 1 AS seq)
            INSERT INTO edgewise_records SELECT n, seq, %(data)b, %(once)s, %(poster)s FROM run RETURNING seq"""
        values = {"id": _text(id), "once": once, "poster": token()}
        with suppress(Taken):
            return bool(await self._query(query, data=encode(record), at=now(), **values))
        mine = """SELECT seq FROM edgewise_records JOIN edgewise_runs ON run = n
            WHERE id = %(id)s AND once = %(once)s AND poster = %(poster)s"""
        return bool(await self._query(mine, **values))

    async def sync(self) -> None:
        """Every commit here is synced already."""

    async def cancelled(self) -> set[str]:
        query = "SELECT id FROM edgewise_runs WHERE status = 'running' AND cancel AND owner = %(me)s"
        return {id for (id,) in await self._query(query)}

    async def get(self, id: str) -> RunInfo | None:
        return next(map(_info, await self._query(f"{INFO} WHERE id = %(id)s", id=_text(id))), None)

    async def records(self, id: str, skip: int = 0) -> list[Record]:
        query = """SELECT data FROM edgewise_records
            WHERE run = (SELECT n FROM edgewise_runs WHERE id = %(id)s) AND seq >= %(skip)s ORDER BY seq"""
        return [decode(data) for (data,) in await self._query(query, id=_text(id), skip=skip)]

    async def runs(self, where: RunFilter, limit: int) -> list[RunInfo]:
        values: dict[str, Any] = {name: value for name in FILTERS if (value := getattr(where, name)) is not None}
        terms = [FILTERS[name] for name in values]
        if where.status in ("running", "paused"):
            terms.append(f"status IN ('running', 'paused') AND {STATUS} = %(status)s")
        elif where.status:
            terms.append("status = 'done'" if where.status == "done" else "status != 'done' AND status = %(status)s")
        values = {name: _text(value) if isinstance(value, str) else value for name, value in values.items()}
        values |= {"principal": as_bytes(where.principal), "status": where.status, "limit": limit}
        query = f"{INFO} WHERE {' AND '.join(terms) or 'true'} ORDER BY n DESC LIMIT %(limit)s"
        return [_info(row) for row in await self._query(query, **values)]

    async def names(self) -> list[str]:
        return [name for (name,) in await self._query(NAMES.format(runs="edgewise_runs"))]

    async def first_records(self, ids: Sequence[str], max_bytes: int) -> dict[str, Record]:
        query = """SELECT id, data FROM edgewise_runs JOIN edgewise_records ON run = n AND seq = 0
            WHERE id = ANY(%(ids)s) AND octet_length(data) <= %(most)s"""
        return {id: decode(data) for id, data in await self._query(query, ids=list(map(_text, ids)), most=max_bytes)}

    async def delete(self, id: str) -> None:
        # Claimed first, so that the statement's snapshot holds every record that an owner has written.
        lease = await self.claim(id)
        query = """WITH gone AS (DELETE FROM edgewise_runs WHERE n = %(n)s AND epoch = %(epoch)s RETURNING n)
            DELETE FROM edgewise_records USING gone WHERE run = n"""
        await self._query(query, n=lease.n, epoch=lease.epoch)

    async def lock(self, name: str) -> bool:
        query = """
            INSERT INTO edgewise_locks AS held VALUES (%(what)s, %(me)s, %(claim)s)
            ON CONFLICT (name) DO UPDATE SET owner = %(me)s, claim = %(claim)s
            WHERE held.claim = %(claim)s OR (held.owner != %(me)s AND NOT edgewise_alive(held.owner)) RETURNING 1"""
        give_up = "DELETE FROM edgewise_locks WHERE name = %s AND claim = %s"
        return bool((await self.take(query, give_up, digest(name)))[2])

    async def unlock(self, name: str) -> None:
        writer = await self.writer()
        release = "DELETE FROM edgewise_locks WHERE name = %s AND owner = %s", (digest(name), writer.owner)
        try:
            await self.database.query(*release)
        except StoreError:
            writer.later(*release)

    async def conversation(self, principal: str, id: str) -> list[Message]:
        key = digest(principal, id)
        query = "SELECT messages, expires FROM edgewise_turns WHERE conversation = %(key)s ORDER BY n"
        turns = await self._query(query, key=key)
        if turns and turns[-1][1] is not None and turns[-1][1] <= now():
            await self._query("DELETE FROM edgewise_turns WHERE conversation = %(key)s", key=key)
            return []
        return [message for data, _ in turns for message in json.decode(data, type=list[Message])]

    async def add_turn(self, principal: str, id: str, once: str, messages: Sequence[Message], ttl: int | None) -> None:
        row = (digest(principal, id), as_bytes(principal), once, now(), None if ttl is None else now() + ttl)
        await self.database.query(ADD_TURN, (*row, encode(messages)))

    async def delete_conversations(self, principal: str | None = None, until: int | None = None) -> None:
        query = f"""DELETE FROM edgewise_turns WHERE conversation IN (SELECT conversation FROM ({LAST_TURNS}) last
            WHERE expires <= %(now)s OR principal = %(principal)s OR at < %(until)s)"""
        await self._query(query, now=now(), principal=as_bytes(principal), until=until)

    def close(self) -> None:
        self.database.close()
        if self._writer:
            self._writer.close()


def _info(row: tuple[Any, ...]) -> RunInfo:
    id, name, principal, status, created, updated, usage, wake = row
    owner = None if principal is None else principal.decode(errors="surrogatepass")
    return RunInfo(id, name, owner, status, created, updated, json.decode(usage or "{}", type=Usage), wake)
