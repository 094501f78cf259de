"""Runs the rows that need it, and hands their results to the target."""

import asyncio
from collections.abc import Callable
from itertools import chain
from time import monotonic
from typing import Any

from edgewise.batch.pace import Pace
from edgewise.batch.report import Report
from edgewise.batch.tally import Tally
from edgewise.batch.target import CHUNK, Target
from edgewise.batch.worklist import Item, Worklist
from edgewise.journal import records as r
from edgewise.journal.history import History
from edgewise.models.retry import LONGEST_WAIT
from edgewise.runtime.driving.watch import WATCH
from edgewise.runtime.failures import describe
from edgewise.runtime.function import Function
from edgewise.runtime.gate.state import Paused, Sink
from edgewise.runtime.limits import Meter
from edgewise.runtime.run import Run
from edgewise.types import errors
from edgewise.types.events import Note, Progress

TICK = 0.2  # seconds between writes, and between reports of progress
GRACE = 5.0  # seconds that the rows in flight get, once the job has been stopped
BUDGET = "the job's --max-usd"  # the owner that its errors name, wherever the run was driven
ROUNDS = 3  # of the core's retries, for a row that the provider keeps rate-limiting
OUTAGE = 8  # rows in a row that the provider fails
HOPELESS = 100  # new rows that fail for any reason before one has succeeded


class Runner:
    def __init__(
        self,
        flow: Function[..., Any],
        target: Target,
        work: Worklist,
        tally: Tally,
        concurrency: int | None,
        max_usd: float | None,
    ) -> None:
        self._target, self._work, self._tally, self._pace = target, work, tally, Pace(concurrency)
        self._listener, self._max_usd = flow.options.sink, max_usd
        self._flow = flow.with_options(sink=Sink(self._hear))
        if max_usd is not None:
            self._flow = self._flow.with_options(budget=Meter("usd", max_usd, BUDGET))
        self._flying: dict[asyncio.Task[None], str] = {}
        self._landed = asyncio.Event()
        self._results: list[Item] = []
        self._outage = self._hopeless = 0
        self._succeeded = False

    async def run(self, on_progress: Callable[[Report], None] | None) -> None:
        kept = []
        for item in self._work.items("kept"):
            if item.result is not None:
                kept.append(item)
            if len(kept) == CHUNK:
                await self._target.flush(kept, self._tally)
                kept = []
        self._results = kept
        feeder = asyncio.create_task(self._feed())
        try:
            while not feeder.done():
                if on_progress:
                    on_progress(self._tally.report(problems=False))
                await asyncio.wait([feeder], timeout=TICK)
                self._landed.set()  # so that it sees a stop
                await self._flush()
        except BaseException as error:
            self._tally.stop(describe(error), error)
            self._landed.set()
            raise
        finally:
            await feeder
        await self._flush()

    async def _flush(self) -> None:
        results, self._results = self._results, []
        try:
            await self._target.flush(results, self._tally)
        except errors.EdgewiseError as error:
            self._tally.stop(str(error), error)

    async def _feed(self) -> None:
        # Rows that have failed before go last, so that they can never keep the job from reaching the new ones.
        for item in chain(self._work.items("new"), self._work.items("again")):
            await self._until_fewer_than(lambda: int(self._pace.width))
            if self._tally.stopped:
                break
            task = asyncio.create_task(self._row(item))
            self._flying[task] = item.run
            task.add_done_callback(self._land)
        await self._until_fewer_than(lambda: 1)
        if self._flying:
            await asyncio.wait(self._flying, timeout=GRACE)
            await self._pause()

    async def _until_fewer_than(self, most: Callable[[], int]) -> None:
        while len(self._flying) >= most() and not self._tally.stopped:
            self._landed.clear()
            await self._landed.wait()

    def _land(self, task: asyncio.Task[None]) -> None:
        del self._flying[task]
        self._landed.set()
        if not task.cancelled() and (error := task.exception()):
            self._tally.stop(describe(error), error)

    async def _pause(self) -> None:
        """Leave the rows in flight resumable. A write that has begun is let finish."""
        here = {run.id: run for run in WATCH.get().runs}
        for task, id in self._flying.items():
            here[id].root.interrupt(Paused()) if id in here else task.cancel()
        if self._flying:
            await asyncio.wait(self._flying)

    def _hear(self, event: Progress) -> None:
        if isinstance(event, Note) and event.name == "retry":
            self._pace.pushed_back()
        if self._listener:
            self._listener.emit(event)

    async def _row(self, item: Item) -> None:
        tally, began = self._tally, monotonic()
        flow = self._flow.with_options(id=item.run)
        given = self._target.layout.inputs.arguments(item.inputs)
        try:
            for _ in range(ROUNDS):
                run, ours = await self._drive(flow, given)
                error = run.error
                if (
                    not isinstance(error, errors.RateLimited)
                    or (error.retry_after or 0) > LONGEST_WAIT
                    or tally.stopped
                ):
                    break
        except (errors.RunConflict, errors.InvalidArguments, errors.NotStorable) as refusal:
            return tally.problem(item, "failed", f"{refusal} To start the row afresh, give --redo.")
        if run.status == "done":
            self._pace.finished(monotonic() - began)
            self._succeeded, self._outage = True, 0
            item.result = next(bytes(each.output) for each in reversed(run.records) if isinstance(each, r.Ended))
            tally.move(item, "done" if ours else "kept")
            self._results.append(item)
        elif run.status == "waiting":
            self._succeeded = True
            self._pace.finished(monotonic() - began)
            asked = "; ".join(f"{q.kind} of {q.tool}" if q.tool else q.kind for q in run.questions)
            tally.problem(item, "waiting", f"Waits for a person: {asked}.", tuple(q.id for q in run.questions))
        elif run.error:
            self._failed(item, run.error, run.to_json()["error"]["message"])
        return None

    async def _drive(self, flow: Function[..., Any], given: dict[str, Any]) -> tuple[Run[Any], bool]:
        """The row's run, and whether this job drove it. If another process has it, that one is waited for."""
        while True:
            since = r.now()
            try:
                run = await flow.run(**given)
                break
            except errors.RunBusy:
                if self._tally.stopped:
                    raise asyncio.CancelledError from None
                await asyncio.sleep(TICK)
        for index, record in enumerate(run.records):
            # A worker stamps `Resumed` by its own clock, which may be behind. `Handed` has ours.
            if isinstance(record, r.Started | r.Resumed | r.Handed) and record.at >= since:
                self._tally.spent(run.usage)
                if index:
                    self._tally.spent(History(run.records[:index]).usage, -1)
                return run, True
        return run, False

    def _failed(self, item: Item, error: Exception, reason: str) -> None:
        tally, is_new = self._tally, item.state == "new"
        if isinstance(error, errors.LimitExceeded) and BUDGET in reason:
            return tally.stop(f"The next call could pass --max-usd {self._max_usd:g}.", error)
        tally.problem(item, "failed", reason)
        transient = isinstance(error, errors.ModelError) and error.retryable
        self._outage += transient or (is_new and type(error) in (errors.Rejected, errors.ModelError))
        self._hopeless += is_new and not self._succeeded
        out_of_quota = isinstance(error, errors.RateLimited) and (error.retry_after or 0) > LONGEST_WAIT
        misconfigured = type(error) is errors.UsageError and not self._succeeded
        if isinstance(error, errors.AccessDenied | errors.StoreError) or out_of_quota or misconfigured:
            tally.stop(reason, error)
        elif self._outage >= OUTAGE:
            tally.stop(f"The provider failed {OUTAGE} rows in a row. The last: {reason}", error)
        elif self._hopeless >= HOPELESS:
            tally.stop(f"The first {HOPELESS} rows all failed. The last: {reason}", error)
        return None
