"""The events of a run, kept so that a client can leave and rejoin."""

import asyncio
import os
from collections.abc import Iterable

from msgspec import json

from edgewise.journal import records as r
from edgewise.runtime.gate.state import Sink
from edgewise.server.catalog import AnyFlow
from edgewise.types.events import Progress, ToolEnded, ToolStarted


class Feed:
    """The events of one stretch of driving. An event's id is `name`, a dot, and its place in `events`."""

    def __init__(self, earlier: Iterable[Progress] = (), resets: bool = True) -> None:
        self.resets = resets  # whether a reply that fails part-way is taken back and sent again
        self.name = os.urandom(4).hex()
        self.events = list(earlier)
        self.closed = False
        self._grown = asyncio.Event()

    def emit(self, event: Progress) -> None:
        self.events.append(event)
        self._grown.set()

    def hear(self, flow: AnyFlow) -> AnyFlow:
        """A copy of `flow` whose events, text included, come here. Unlike `stream`, this also serves for a resume."""
        return flow.with_options(sink=Sink(self.emit, True, self.resets))

    def close(self) -> None:
        self.closed = True
        self._grown.set()

    async def after(self, count: int) -> list[Progress]:
        """The events past the first `count`, once there are any. None are left if the list is empty."""
        while len(self.events) <= count and not self.closed:
            self._grown.clear()
            await self._grown.wait()
        return self.events[count:]


def tool_events(records: Iterable[r.Record], begun: dict[str, str] | None = None) -> list[Progress]:
    """The tool events that a journal holds. To read it in parts, pass the same `begun` with each.

    Text is left out: the journal also has replies that a check refused or a guard masked.
    """
    events: list[Progress] = []
    begun = {} if begun is None else begun
    for record in records:
        if isinstance(record, r.Began):
            begun[record.key] = record.name
            events.append(ToolStarted(record.key, record.name, json.decode(record.args)))
        elif isinstance(record, r.Returned | r.Failed) and record.kind == "tool":
            key, name = record.key, begun.get(record.key, record.name)
            if key not in begun and (isinstance(record, r.Returned) or record.ran):
                events.append(ToolStarted(key, name, json.decode(record.args)))
            if isinstance(record, r.Returned):
                events.append(ToolEnded(key, name, json.decode(record.value)))
            else:
                events.append(ToolEnded(key, name, None, record.error.message, record.error.details.get("reason", "")))
    return events
