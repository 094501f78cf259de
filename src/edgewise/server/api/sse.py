"""A run as server-sent events."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Any

from fastapi.responses import StreamingResponse
from msgspec import json

from edgewise.journal import open_store
from edgewise.runtime import control
from edgewise.server.access import Caller
from edgewise.server.feed import Feed, tool_events
from edgewise.server.privacy import heard, shown
from edgewise.server.service import POLL, Service
from edgewise.server.statuses import problem_of
from edgewise.types.errors import EdgewiseError
from edgewise.types.events import Progress, Reset

HEARTBEAT = 15.0  # seconds of silence after which a comment keeps proxies from closing the connection
COMMENT = b":\n\n"
END = "end"  # the id of the last event of a run that is over
JOURNAL = "journal"


def frame(data: Any, event: str = "", id: str = "") -> bytes:
    # JSON has no raw line break, so no text can end the frame.
    head = (f"id: {id}\n" if id else "") + (f"event: {event}\n" if event else "")
    return b"%bdata: %b\n\n" % (head.encode(), json.encode(data))


def response(frames: AsyncIterator[bytes], headers: dict[str, str]) -> StreamingResponse:
    unbuffered = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(frames, headers=headers | unbuffered, media_type="text/event-stream")


async def batches(feed: Feed, count: int = 0) -> AsyncIterator[list[Progress]]:
    """A feed's events past the first `count`, as they come. An empty batch means that a heartbeat is due."""
    while not (feed.closed and count >= len(feed.events)):
        try:
            async with asyncio.timeout(HEARTBEAT):
                batch = await feed.after(count)
        except TimeoutError:
            batch = []
        count += len(batch)
        yield batch


class _Place:
    """How far a client has read, and in which source: a feed, or the journal."""

    def __init__(self, caller: Caller, cursor: str) -> None:
        self._caller = caller
        self.source, _, count = cursor.partition(".")
        self.count = int(count) if count.isdecimal() and len(count) < 10 else 0

    def move_to(self, source: str) -> bytes:
        """What the client has from another source cannot be continued, so it is told to start again."""
        if source == self.source:
            return b""
        stale, self.source, self.count = self.source, source, 0
        return frame(Reset(""), Reset.kind, f"{source}.0") if stale else b""

    def take(self, events: Sequence[Progress]) -> bytes:
        first, self.count = self.count + 1, self.count + len(events)
        allowed = (heard(event, self._caller) for event in events)
        return b"".join(frame(event, event.kind, f"{self.source}.{n}") for n, event in enumerate(allowed, first))


async def events(service: Service, caller: Caller, id: str, cursor: str) -> AsyncIterator[bytes]:
    """The events after `cursor`, until the run stops. The last is named for its status, and holds the run."""
    place = _Place(caller, cursor)
    try:
        while True:
            if feed := service.feeds.get(id):
                yield place.move_to(feed.name) or COMMENT
                async for batch in batches(feed, place.count):
                    yield place.take(batch) or COMMENT
                if service.feeds.get(id) not in (feed, None):
                    continue
            if not feed or await _is_driven(service, id):
                async for frames in _from_journal(service, id, place):
                    yield frames
                if service.feeds.get(id) not in (feed, None):
                    continue
            break
        run = await control.get_run(id)
        yield frame(shown(run, caller), run.status, END if control.is_over(run) else "")
    except EdgewiseError as error:
        yield frame({"error": problem_of(error)}, "error")


async def _is_driven(service: Service, id: str) -> bool:
    if id in service.jobs:
        return True
    return bool(not service.draining and (info := await open_store().get(id)) and info.status == "running")


async def _from_journal(service: Service, id: str, place: _Place) -> AsyncIterator[bytes]:
    """For a run that has no feed here: it was not streamed, is long over, or another process drives it."""
    found: list[Progress] = []
    begun: dict[str, str] = {}
    feed, read, quiet = service.feeds.get(id), 0, 0.0
    yield place.move_to(JOURNAL) or COMMENT
    while service.feeds.get(id) in (feed, None):
        driven = await _is_driven(service, id)
        if new := await open_store().records(id, read):
            read += len(new)
            found += tool_events(new, begun)
            yield place.take(found[place.count :]) or COMMENT
        if not driven:
            return
        await asyncio.sleep(POLL)
        if (quiet := quiet + POLL) >= HEARTBEAT:
            quiet = 0
            yield COMMENT
