"""Runs many trials at once, under one dollar cap, and skips those that the results already hold."""

import asyncio
import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec import json

from edgewise.evals.results import Key, Results, Spent, Trial
from edgewise.evals.stored import trial_id
from edgewise.evals.suites.cases import Build, Case, Suite
from edgewise.evals.trial import CAP, Unfinished, model_name, run_trial, setup_of
from edgewise.journal import open_store
from edgewise.runtime import control
from edgewise.runtime.limits import Limits, Meter
from edgewise.types.errors import RunConflict, RunNotFound, UsageError

CONCURRENCY = 8
PATIENCE = 10  # trials in a row that a provider's faults may stop before the rest are left for a resume
Job = tuple[str, Build, Case, int]


@dataclass
class Runner:
    """`unfinished` counts the trials that are left for a resume, and `stopped` says why."""

    suite: Suite
    results: Results
    concurrency: int | None = None
    max_usd: float | None = None
    on_trial: Callable[[Trial], None] | None = None
    unfinished: int = 0
    stopped: str = ""
    _cap: Meter | None = field(default=None, init=False)
    _halted: bool = field(default=False, init=False)
    _faults: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        Limits(usd=self.max_usd)  # validates it
        if self.concurrency is not None and self.concurrency < 1:
            raise UsageError(f"concurrency must be at least 1, not {self.concurrency}.")
        if not self.suite.cases:
            raise UsageError(f"{self.suite.name} has no cases.")

    async def run(self, builds: Mapping[str, Build]) -> dict[str, list[Trial]]:
        """Each build's trials, in the order of the cases."""
        # Builds take turns, so that a slow hour or the dollar cap hits them alike.
        numbers = range(1, self.suite.trials + 1)
        jobs = [(name, build, case, n) for n in numbers for case in self.suite.cases for name, build in builds.items()]
        store, lock = open_store(), f"eval:{self.results.header.session}"
        if not await store.lock(lock):
            raise RunConflict(f"Another process is adding to {self.results.path}. Wait for it to end.")
        try:
            await self._run([job for job in jobs if not self._is_done(job)], builds)
        finally:
            await store.unlock(lock)
        done: dict[str, list[Trial]] = {name: [] for name in builds}
        for job in jobs:
            if trial := self.results.trials.get(_key(job)):
                done[trial.build].append(trial)
            else:
                self.unfinished += 1
        return done

    async def _run(self, jobs: list[Job], builds: Mapping[str, Build]) -> None:
        if not jobs or self._halted:
            return
        if self.max_usd is not None:
            self._cap = self._cap or Meter("usd", self.max_usd, "the cap on all trials", CAP, self.results.usd)
            self._cap.used += sum([await _spent(self._id(job)) for job in jobs] if self.results.old else ())
        self.results.add()  # the header, which a resume needs even if no trial ends
        local = {name for name in map(model_name, builds.values()) if name.startswith("local:")}
        # The embedded engine takes one call at a time, so more at once would only count the queue as latency.
        width = self.concurrency or (1 if local else CONCURRENCY)
        queue = iter(jobs)
        workers = [asyncio.create_task(self._work(queue)) for _ in range(min(width, len(jobs)))]
        # After an error the trials in flight still end, so that no write is cut short and nothing paid for is lost.
        for outcome in await asyncio.gather(*workers, return_exceptions=True):
            if outcome:
                raise outcome

    async def _work(self, queue: Iterator[Job]) -> None:
        while not self._halted and (job := next(queue, None)):
            try:
                trial = await run_trial(self.suite, *job, self._id(job), self._cap)
                self.results.add(trial)
            except Unfinished as stop:
                await self._leave(stop)
            except Exception:
                self._halted = True
                raise
            else:
                self._faults = 0
                if self.on_trial:
                    self.on_trial(trial)

    async def _leave(self, stop: Unfinished) -> None:
        self._faults += 1
        self._halted = self._halted or stop.capped or self._faults >= PATIENCE
        self.stopped = f"The cap of ${self.max_usd:g} cannot pay for another call." if stop.capped else str(stop)
        if stop.spoilt:  # its flow caught the cap's error, which would replay for ever
            self.results.add(Spent(usd=stop.run.usage.usd or 0))
            await control.delete(stop.run.id)

    def _is_done(self, job: Job) -> bool:
        name, build, case, _ = job
        trial = self.results.trials.get(_key(job))
        if trial and trial.setup != setup_of(self.suite, build, case):
            raise UsageError(
                f"{self.results.path} cannot be resumed: the case {case.id!r}, its judge, or the model of {name} has "
                "changed since. Start a new results file."
            )
        return trial is not None

    def _id(self, job: Job) -> str:
        digest = hashlib.sha256(json.encode([_key(job), setup_of(self.suite, job[1], job[2])])).hexdigest()
        return trial_id(self.results.header.session, digest)


def _key(job: Job) -> Key:
    return job[0], job[2].id, job[3]


async def _spent(id: str) -> float:
    """What a trial that was cut short has cost already."""
    total = 0.0
    with suppress(RunNotFound):
        for each in (id, f"{id}-judge"):
            total += (await control.get_run(each)).usage.usd or 0
    return total
