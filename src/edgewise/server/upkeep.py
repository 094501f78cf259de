"""What a server does unasked: it resumes unfinished runs, applies expired questions' defaults, and prunes."""

import asyncio
import sys
import time
from datetime import timedelta

from edgewise.journal.records import Handed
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
                if job.task.cancelled() or not isinstance(job.task.exception(), StoreError | None):
                    self._left.add(id)
        paused = [info for info in await control.runs(status="paused", limit=sys.maxsize) if info.id.startswith(PREFIX)]
        due = [*reversed(paused), *await control.expired()]
        self._left &= {info.id for info in due}
        for info in due:
            # Half of the room stays free for new requests.
            if service.draining or len(self._tried) >= max(1, service.max_runs // 2):
                return
            if info.name in service.catalog.flows and info.id not in self._left and info.id not in service.jobs:
                await self._resume(info)

    async def _resume(self, info: RunInfo) -> None:
        try:
            run = await control.get_run(info.id)
            if isinstance(run.records[-1], Handed) and await control.workers_of(run):  # it is in the workers' queue
                self._left.add(info.id)
            # A request may have taken it up, or finished it, since it was listed.
            elif run.status == info.status and info.id not in self._service.jobs and not self._service.draining:
                self._tried[info.id] = self._service.take_up(info, run)
        except (RunConflict, RunNotFound, StoreError) as error:
            log.warning("Run %s is left as it is: %s", info.id, error)
            self._left.add(info.id)
