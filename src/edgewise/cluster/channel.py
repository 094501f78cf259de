"""Carries a run's events from its worker to its caller, with NOTIFY. Some may be lost; the journal has the outcome."""

import asyncio
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, get_args

import psycopg
from msgspec import Raw, Struct, json, structs

from edgewise.cluster.takeover import last_stop
from edgewise.journal import records as r
from edgewise.journal.postgres.database import Database
from edgewise.runtime.gate.state import Sink
from edgewise.runtime.run import Run
from edgewise.types.errors import ReplyLost, StoreError
from edgewise.types.events import Note, Progress, Reset, Text, ToolEnded, ToolStarted

PAYLOAD = 7000  # bytes of events in one notification, of the 8,000 that Postgres takes
PIECE = 1000  # characters, each of which is at most six bytes of JSON
KINDS: dict[str, type[Progress]] = {event.kind: event for event in get_args(Progress)}


class Parcel(Struct, array_like=True):
    """`number` counts the parcels of one drive of a run, so that the listener knows when it has missed one."""

    topic: str
    number: int
    events: list[tuple[str, Raw]]
    last: bool = False

    def unpack(self) -> list[Progress]:
        return [json.decode(data, type=KINDS[kind]) for kind, data in self.events]


class Sender:
    """Sends to `address`, which is "CHANNEL TOPIC". Events that arrive during one NOTIFY share the next."""

    def __init__(self, database: Database, address: str, number: int = 0) -> None:
        self._database, self._number = database, number
        self._channel, _, self._topic = address.partition(" ")
        self._events: list[Progress] = []
        self._task: asyncio.Task[None] | None = None

    def emit(self, event: Progress) -> None:
        self._events.append(event)
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._drain())

    async def close(self, last: bool) -> None:
        if self._task:
            await self._task
        if last:
            await self._send([], last=True)

    async def _drain(self) -> None:
        while self._events:
            events, self._events = self._events, []
            batch: list[tuple[str, Raw]] = []
            size = 0
            for event in (piece for whole in events for piece in _pieces(whole)):
                data = json.encode(event)
                if batch and size + len(data) > PAYLOAD:
                    await self._send(batch)
                    batch, size = [], 0
                batch.append((event.kind, Raw(data)))
                size += len(data) + 20
            await self._send(batch)

    async def _send(self, events: list[tuple[str, Raw]], last: bool = False) -> None:
        parcel = json.encode(Parcel(self._topic, self._number, events, last)).decode()
        self._number += 1
        with suppress(StoreError):
            await self._database.query("SELECT 1 FROM pg_notify(%s, %s)", (self._channel, parcel))


class Callers:
    """Those who have handed a run over since it last stopped. `since` is where its last drive began."""

    def __init__(self, database: Database, records: list[r.Record], since: int) -> None:
        ended = last_stop(records)
        # One who was there before the last drive has missed its end, and a parcel's number below 0 says so.
        self._senders = [
            (record, Sender(database, record.channel, 0 if at > since else -(10**9)))
            for at, record in enumerate(records)
            if isinstance(record, r.Handed) and at > ended
        ]
        asked = [handed for handed, _ in self._senders if handed.events]
        streaming = [handed for handed in asked if handed.text]
        self.sink = Sink(self._emit, bool(streaming), all(each.resets for each in streaming)) if asked else None

    def _emit(self, event: Progress) -> None:
        for handed, sender in self._senders:
            if handed.text or (handed.events and not isinstance(event, Text | Reset)):
                sender.emit(event)

    async def close(self, last: bool) -> None:
        """Send what is left. Unless this drive was the `last`, the callers go on listening for the next worker."""
        for _, sender in self._senders:
            await sender.close(last)


def _pieces(event: Progress) -> Iterator[Progress]:
    """An event in parts that fit a notification. Large arguments and results are left out."""
    if isinstance(event, Text):
        yield from (Text(event.key, event.text[at : at + PIECE]) for at in range(0, len(event.text), PIECE))
    elif isinstance(event, Reset) or len(json.encode(event)) <= PAYLOAD:
        yield event
    elif isinstance(event, ToolStarted):
        yield structs.replace(event, args={})
    elif isinstance(event, ToolEnded):
        yield structs.replace(event, result=None, error=event.error and event.error[:PIECE])
    elif isinstance(event, Note):
        yield structs.replace(event, text=event.text[:PIECE])


class Listener:
    """One connection and one channel for all the callers in a process."""

    def __init__(self, database: Database) -> None:
        self._database, self._channel = database, f"edgewise_{secrets.token_hex(16)}"
        self._topics: dict[str, tuple[asyncio.AbstractEventLoop, Callable[[Parcel], None]]] = {}
        self.listening: Future[None] = Future()
        threading.Thread(target=self._serve, name="edgewise-listen", daemon=True).start()

    @contextmanager
    def subscribe(self, receive: Callable[[Parcel], None]) -> Iterator[str]:
        """Give an address whose parcels reach `receive`, on this event loop."""
        topic = secrets.token_hex(6)
        self._topics[topic] = asyncio.get_running_loop(), receive
        try:
            yield f"{self._channel} {topic}"
        finally:
            del self._topics[topic]

    def _serve(self) -> None:
        while not self._database.closed:
            with suppress(psycopg.Error), self._database.connect() as db:
                db.execute(f"LISTEN {self._channel}".encode())
                self._tried()
                while not self._database.closed:
                    for notice in db.notifies(timeout=1):
                        self._deliver(json.decode(notice.payload, type=Parcel))
            self._tried()
            time.sleep(0.2)

    def _tried(self) -> None:
        if not self.listening.done():
            self.listening.set_result(None)

    def _deliver(self, parcel: Parcel) -> None:
        if subscriber := self._topics.get(parcel.topic):
            with suppress(RuntimeError):  # that loop has closed
                subscriber[0].call_soon_threadsafe(subscriber[1], parcel)


class Relay:
    """Passes a worker's events on to the caller. After a gap it holds text back, and mends it from the result."""

    def __init__(self, sink: Sink | None) -> None:
        self._sink, self._expected = sink, 0
        self._key, self._said = "", list[str]()
        self.stopped = asyncio.Event()
        self.whole = False

    def receive(self, parcel: Parcel) -> None:
        if 0 <= parcel.number < self._expected:
            return  # sent twice, across a lost connection
        self._expected = parcel.number + 1 if parcel.number == self._expected else -2
        for event in parcel.unpack() if self._sink else ():
            if isinstance(event, Text | Reset):
                if self._expected < 0:
                    continue
                if event.key != self._key or isinstance(event, Reset):
                    self._key, self._said = event.key, []
                self._said += [event.text] if isinstance(event, Text) else []
            assert self._sink
            self._sink.emit(event)
        if parcel.last:
            self.whole = self._expected > 0
            self.stopped.set()

    def mend(self, run: Run[Any]) -> None:
        sink, replies = self._sink, [record for record in run.records if isinstance(record, r.Replied)]
        if self.whole or not (sink and sink.text and replies and run.status == "done"):
            return
        key, text, said = replies[-1].key, replies[-1].message.text, "".join(self._said)
        if key != self._key:
            said = ""
            if text != run.output:
                return  # that reply was not for the caller's eyes, or a guard changed it
        if not text.startswith(said):
            if not sink.resets:
                raise ReplyLost(
                    f"The worker was lost after text had gone out. Run {run.id} is done: read it with ew.get_run.",
                    run_id=run.id,
                )
            sink.emit(Reset(key))
            said = ""
        if rest := text[len(said) :]:
            sink.emit(Text(key, rest))
