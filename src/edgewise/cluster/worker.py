"""A worker. Runs are driven on the caller's event loop; Temporal has a thread of its own, which they cannot block."""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.worker import Worker as TemporalWorker

from edgewise.cluster import takeover, temporal
from edgewise.cluster.channel import Callers
from edgewise.cluster.limits import SharedBuckets, SharedBudget
from edgewise.cluster.sweep import sweep
from edgewise.cluster.temporal import RunWorkflow, Temporal
from edgewise.journal import records as r
from edgewise.journal.store import RunInfo
from edgewise.models.limiter import Limiter
from edgewise.runtime import control
from edgewise.runtime.driving import driver, entries
from edgewise.runtime.gate.branch import Branch
from edgewise.runtime.gate.state import Paused
from edgewise.runtime.limits import Limits
from edgewise.runtime.runnable import Runnable
from edgewise.runtime.serving import begin_serving
from edgewise.types import errors

HEARTBEAT = 1.0  # seconds

log = logging.getLogger("edgewise.cluster")


class Worker:
    """Drives the runs of the flows that this process has loaded, `concurrency` at a time."""

    def __init__(self, link: Temporal, concurrency: int) -> None:
        self._link, self._store, self._concurrency = link, link.store, concurrency
        self._loop = asyncio.get_running_loop()
        self._roots: dict[object, Branch] = {}
        self._jobs: dict[str, Future[bool]] = {}
        self._draining: Future[None] = Future()

    async def run(self, stop: asyncio.Event, grace: float) -> None:
        """Work until `stop`. Then start nothing new, and hand each run back once its calls in flight are recorded.

        Calls that are still in flight after `grace` seconds are given up, but a write is always waited for.
        """
        begin_serving()  # a server may be among its callers
        Limiter.shared = SharedBuckets(self._store)
        await self._store.writer()
        polling = asyncio.ensure_future(_in_a_thread(self._poll))
        chores = [asyncio.create_task(stop.wait()), asyncio.create_task(sweep(self._link))]
        try:
            done, _ = await asyncio.wait([polling, *chores], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for chore in chores:
                chore.cancel()
            self._draining.set_result(None)
            for root in self._roots.values():
                root.halt = root.halt or Paused()
            log.info("Draining %d runs.", len(self._roots))
            self._loop.call_later(grace, self._interrupt)
            await asyncio.gather(polling, *map(asyncio.wrap_future, list(self._jobs.values())), return_exceptions=True)
            Limiter.shared = None
        for task in (*done, polling):
            task.result()

    def _interrupt(self) -> None:
        for root in self._roots.values():
            root.interrupt(Paused())

    async def _poll(self) -> None:
        worker = TemporalWorker(
            self._link.client,
            task_queue=self._link.queue,
            workflows=[RunWorkflow],
            activities=[self._activity],
            max_cached_workflows=0,  # a dead worker's sticky queue would hold up the takeover
            max_concurrent_activities=self._concurrency,
            max_heartbeat_throttle_interval=timedelta(seconds=HEARTBEAT),
            graceful_shutdown_timeout=temporal.LONGEST_DRIVE,
            disable_eager_activity_execution=True,
        )
        running = asyncio.create_task(worker.run())
        await asyncio.wait([running, asyncio.wrap_future(self._draining)], return_when=asyncio.FIRST_COMPLETED)
        if not running.done():
            await worker.shutdown()
        try:
            await running
        except RuntimeError as error:
            raise errors.StoreError(f"Temporal refused this worker: {error}") from None

    @activity.defn(name=temporal.DRIVE)
    async def _activity(self, id: str) -> bool:
        # If Temporal gives this attempt up, the job goes on: it is the journal that says who owns the run.
        earlier = self._jobs.get(id)
        job = self._jobs[id] = earlier or asyncio.run_coroutine_threadsafe(self._drive(id), self._loop)
        job.add_done_callback(lambda _: self._jobs.pop(id, None))
        outcome = asyncio.wrap_future(job)
        try:
            while not (await asyncio.wait([outcome], timeout=HEARTBEAT))[0]:
                activity.heartbeat()
        except asyncio.CancelledError:
            return True
        return outcome.result() or earlier is not None  # an earlier job may not have seen what woke this one

    async def _drive(self, id: str) -> bool:
        """Drive a run if it is in want of a driver. True means that it is handed back, to be looked at again."""
        try:
            while not self._draining.done():
                info = await self._store.get(id)
                if info and info.status == "running":  # its owner is alive, or not yet known to be dead
                    await asyncio.sleep(0.25)
                elif info and (info.status == "paused" or (info.status == "waiting" and _is_due(info))):
                    with suppress(errors.RunBusy):
                        return await self._resume(id)
                else:
                    return False
        except Exception as error:  # not for Temporal to see, since it may quote the run; the sweep tries again
            log.warning("run %s: %s", id, error)
            return False
        return True

    async def _resume(self, id: str) -> bool:
        records = await self._store.records(id)
        since = max((at for at, record in enumerate(records) if isinstance(record, r.Resumed)), default=0)
        callers = Callers(self._store.database, records, since)
        ticket = object()

        def hook(root: Branch) -> None:
            self._roots[ticket] = root
            if self._draining.done():
                root.halt = Paused()

        try:
            target = self._target(id, records, since).with_options(sink=callers.sink, pinned=True)
            cancelled = any(isinstance(record, r.CancelAsked) for record in records)
            run = await driver.resume(target, id, hook=hook, undo=cancelled)
            if ticket not in self._roots:  # it was over by the time that it was handed to us
                await self._end(id, records, None)
        except (errors.RunBusy, errors.RunNotFound, errors.StoreError):
            raise
        except (Exception, SystemExit) as error:  # an exit would stop this worker, and then the next
            exited = errors.EdgewiseError(f"The code of run {id} called sys.exit(). Raise an exception instead.")
            await self._end(id, records, exited if isinstance(error, SystemExit) else error)
            run = await control.get_run(id)
        finally:
            self._roots.pop(ticket, None)
        log.info("run %s %s%s", id, run.status, f": {run.error}" if run.error else "")
        await callers.close(last=run.status != "paused")
        return run.status == "paused"

    def _target(self, id: str, records: list[r.Record], since: int) -> Runnable[..., Any]:
        started = records[0]
        assert isinstance(started, r.Started) and started.entry
        if takeover.lost(records) >= takeover.MOST_LOST:
            raise takeover.too_many_lost(id, "workers")
        if not (target := entries.loaded(started.entry)):
            raise errors.UsageError(
                f"The worker has not loaded {started.entry.name} from {started.entry.file}. "
                f"Start the workers with that file, then resume run {id}."
            )
        for at, handed in reversed(list(enumerate(records))):
            if isinstance(handed, r.Handed):
                target = target.using(model=handed.model, limits=Limits.of(handed.limits) if at > since else None)
                target = target.with_options(budget=handed.budget and SharedBudget(self._store, handed.budget).meter())
                break
        return target

    async def _end(self, id: str, known: list[r.Record], error: Exception | None) -> None:
        await control.when_free(id, lambda: takeover.give_up(self._store, id, known, error))


def _is_due(info: RunInfo) -> bool:
    return info.wake is not None and info.wake <= r.now()


async def _in_a_thread(work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    outcome: Future[None] = Future()

    def serve() -> None:
        try:
            outcome.set_result(asyncio.run(work()))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=serve, name="edgewise-temporal", daemon=True).start()
    await asyncio.wrap_future(outcome)
