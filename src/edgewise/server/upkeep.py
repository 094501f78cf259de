"""What a server does unasked: it resumes unfinished runs, applies expired questions' defaults, and prunes."""

import asyncio
import sys
import time
from datetime import timedelta

from edgewise.cluster import takeover
from edgewise.journal import open_store
from edgewise.journal.store import RunInfo
from edgewise.runtime import control
from edgewise.server.service import PREFIX, Job, Service, log
from edgewise.types.errors import EdgewiseError, RunConflict, RunNotFound, StoreError

PERIOD = 2.0  # seconds; also how soon the runs of a crashed server on the same store are taken over
PRUNE_PERIOD = 3600.0


class Upkeep:
    def __init__(self, service: Service, keep: timedelta | None) -> None:
        self._service, self._keep = service, keep
        self._tried: dict[str, Job] = {}
        self._left: set[str] = set()  # runs that this process cannot, or need not, resume
        self._suspects: set[str] = set()  # runs that fail if they lose one more server

    async def forever(self) -> None:
        prune_at = time.monotonic()
        while True:
            try:
                await self.resume_due()
                if self._keep is not None and time.monotonic() >= prune_at:
                    prune_at = time.monotonic() + PRUNE_PERIOD
                    await control.delete(older_than=self._keep)
            except EdgewiseError as error:
                log.error("Cannot look after the stored runs: %s", error)
            await asyncio.sleep(PERIOD)

    async def resume_due(self) -> None:
        service = self._service
        for id, job in list(self._tried.items()):
            if job.task.done():
                del self._tried[id]
                self._suspects.discard(id)
                if job.task.cancelled() or not isinstance(job.task.exception(), StoreError | None):
                    self._left.add(id)
        paused = [info for info in await control.runs(status="paused", limit=sys.maxsize) if info.id.startswith(PREFIX)]
        due = [*reversed(paused), *await control.expired()]
        self._left &= {info.id for info in due}
        self._suspects &= {info.id for info in due} | self._tried.keys()
        for info in due:
            # Half of the room stays free for new requests.
            if service.draining or len(self._tried) >= max(1, service.max_runs // 2):
                return
            free = info.id not in self._left and info.id not in service.jobs and not self._must_queue(info.id)
            if free and info.name in service.catalog.flows:
                try:
                    await self._resume(info)
                except (RunConflict, RunNotFound, StoreError) as error:
                    log.warning("Run %s is left as it is: %s", info.id, error)
                    self._left.add(info.id)

    def _must_queue(self, id: str) -> bool:
        """Suspects go one at a time, so that the run which kills servers does not take the others with it."""
        return id in self._suspects and not self._suspects.isdisjoint(self._tried.keys())

    async def _resume(self, info: RunInfo) -> None:
        id, service, run = info.id, self._service, await control.get_run(info.id)
        if takeover.is_handed(run.records) and await control.workers_of(run):  # they do their own taking over
            self._left.add(id)
            return
        if run.status != info.status or id in service.jobs or service.draining:
            return  # a request has taken it up, or finished it, since it was listed
        if (lost := takeover.lost(run.records)) >= takeover.MOST_LOST:
            await takeover.give_up(open_store(), id, run.records, error := takeover.too_many_lost(id, "servers"))
            log.error("%s", error)
            return
        if lost == takeover.MOST_LOST - 1:
            self._suspects.add(id)
        if not self._must_queue(id):
            self._tried[id] = service.take_up(info, run)
