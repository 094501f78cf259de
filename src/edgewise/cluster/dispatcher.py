"""The caller's side: write in the journal that a run is for the workers, signal Temporal, and wait."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any, TypeVar

from temporalio.service import RPCError

from edgewise._loop import PerLoop
from edgewise.cluster.channel import Listener, Relay
from edgewise.cluster.limits import SharedBudget
from edgewise.cluster.temporal import Temporal
from edgewise.journal import records as r
from edgewise.journal.history import History
from edgewise.journal.store import Store, not_found
from edgewise.runtime import observers
from edgewise.runtime.driving import entries
from edgewise.runtime.driving.dispatch import Claim, Hook
from edgewise.runtime.driving.driver import name_of
from edgewise.runtime.run import Run
from edgewise.runtime.runnable import NO_OPTIONS, Options, Runnable
from edgewise.runtime.typed.shapes import Shape
from edgewise.types.trace import Status

T = TypeVar("T")
POLL = 1.0  # seconds between looks at the journal, in case the worker's last notification is lost
PATIENCE = 10.0  # seconds after which a run that no worker has taken is worth a warning

log = logging.getLogger("edgewise.cluster")
_connected: dict[tuple[Store, str], "Workers"] = {}
_connecting = PerLoop(asyncio.Lock)


async def connect(store: Store, address: str) -> "Workers":
    if (store, address) not in _connected:
        async with _connecting.get():
            if (store, address) not in _connected:
                workers = Workers(await Temporal.connect(store, address))
                await asyncio.shield(asyncio.wrap_future(workers.listener.listening))
                _connected[store, address] = workers
    return _connected[store, address]


class Workers:
    def __init__(self, temporal: Temporal) -> None:
        self._temporal, self._warned = temporal, 0.0
        self.listener = Listener(temporal.store.database)

    async def start(self, target: Runnable[..., T], given: Any, claim: Claim, hook: Hook | None) -> Run[T]:
        run = await self._hand_over(claim, target.options, target.result)
        entries.remember(
            claim.store, claim.id, None if run.status == "done" else target.with_options(sink=None, id=None)
        )
        return run

    async def wake(self, store: Store, id: str) -> Run[Any]:
        return await self._hand_over(await Claim.take(store, id, await store.records(id)), NO_OPTIONS, None)

    async def _hand_over(self, claim: Claim, options: Options, shape: Shape | None) -> Run[Any]:
        store, id, sink, meter = self._temporal.store, claim.id, options.sink, options.budget
        pool = SharedBudget.of(meter, store) if meter else None
        relay = Relay(sink)
        with self.listener.subscribe(relay.receive) as address:
            handed = r.Handed("", r.now(), address, name_of(options.model), options.chosen_limits.stated())
            handed.budget = pool.budget if pool else None
            handed.traceparent = observers.active.traceparent() if observers.active else None
            if sink:
                handed.events, handed.text, handed.resets = True, sink.text, sink.resets
            try:
                if pool:
                    await pool.open(id)
                claim.lease.append(handed)
            finally:
                await claim.lease.release("paused", History(claim.records).usage)
            try:
                await self._temporal.signal(id)
            except RPCError as error:
                self._warn(f"Temporal did not take run {id} ({error}). It is recorded, and a worker will find it.")
            status = await self._wait(id, relay.stopped)
        run = Run.stored(id, status, await store.records(id), shape)
        if meter and pool:
            meter.used = await pool.settled()
        relay.mend(run)
        return run

    async def _wait(self, id: str, stopped: asyncio.Event) -> Status:
        queued = time.monotonic()
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL):
                    await stopped.wait()
            stopped.clear()
            if not (info := await self._temporal.store.get(id)):
                raise not_found(id)
            if info.status == "running":
                queued = time.monotonic()
            elif info.status != "paused":
                return info.status
            elif time.monotonic() > queued + PATIENCE:
                self._warn(f"Run {id} is waiting for a free worker. Is `edgewise worker FILE.py` running?")

    def _warn(self, message: str) -> None:
        if time.monotonic() > self._warned + 60:
            self._warned = time.monotonic()
            log.warning(message)
