"""The runs that one server has in hand. Each is a task of its own, so no run depends on a connection."""

import asyncio
import hashlib
import logging
import traceback
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from fastapi import HTTPException
from msgspec import json

from edgewise.journal import open_store
from edgewise.journal.records import CancelAsked, Started
from edgewise.journal.store import RunInfo
from edgewise.runtime import control
from edgewise.runtime.driving.driver import new_id, owner_of
from edgewise.runtime.driving.watch import WATCH
from edgewise.runtime.gate.state import Paused
from edgewise.runtime.run import Run
from edgewise.server.access import Caller
from edgewise.server.catalog import AnyFlow, Catalog
from edgewise.server.feed import Feed, tool_events
from edgewise.types.errors import EdgewiseError, RunBusy, RunConflict, RunNotFound

PREFIX = "srv_"  # marks the runs that a server takes up after a restart; one that a user stopped stays stopped
POLL = 0.1  # seconds between looks at a run that another process drives
FEEDS_KEPT = 256  # of runs that have stopped
RETRY = {"Retry-After": "1"}

log = logging.getLogger("edgewise.server")
Work = Callable[[], Awaitable[Run[Any]]]


@dataclass(eq=False)
class Job:
    """A run that is being driven. `call` is its flow's name and its arguments."""

    id: str
    task: asyncio.Task[Run[Any]]
    feed: Feed | None
    call: tuple[str, dict[str, Any]] | None


class Service:
    """Starts, answers, resumes and cancels the runs of a catalog's flows, on behalf of a `Caller`."""

    def __init__(self, catalog: Catalog, max_runs: int, max_runs_each: int) -> None:
        self.catalog, self.max_runs, self.max_runs_each = catalog, max_runs, max_runs_each
        self.jobs: dict[str, Job] = {}  # the latest for each run
        self.feeds: dict[str, Feed] = {}
        self.draining = False
        self._tasks: dict[asyncio.Task[Run[Any]], str] = {}  # of every job, with its run's id
        self._load: Counter[str | None] = Counter()
        self._stopped: OrderedDict[str, None] = OrderedDict()

    def admit(self, caller: Caller) -> None:
        """Refuse new work that there is no room for."""
        if self.draining:
            raise HTTPException(503, "The server is shutting down. Try again.", RETRY)
        if caller.principal is not None and self._load[caller.principal] >= self.max_runs_each:
            raise HTTPException(429, f"You have {self.max_runs_each} runs in flight, which is the limit.", RETRY)
        if len(self._tasks) >= self.max_runs:
            raise HTTPException(503, f"The server has {self.max_runs} runs in flight, which is its limit.", RETRY)

    async def start(
        self,
        caller: Caller,
        flow: AnyFlow,
        arguments: dict[str, Any],
        *,
        key: str | None = None,
        live: bool = False,
        resets: bool = True,
    ) -> Job:
        """Start a run, or with an idempotency `key` that was seen before, join or resume that one.

        With `live`, its replies are streamed into a feed.
        """
        earlier, call = None, (flow.name, arguments)
        if key is None:
            id = PREFIX + new_id()
        else:
            id = PREFIX + hashlib.sha256(json.encode([owner_of(caller.principal), key])).hexdigest()[:32]
            if not (id in self.jobs and self.jobs[id].call) and (info := await open_store().get(id)):
                earlier = await control.get_run(id)
                self._check_same(flow, call, info, earlier)
            if job := self.jobs.get(id):
                if job.call not in (None, call):
                    raise _key_reused()
                return job
        self.admit(caller)
        target = flow.using(id=id, principal=caller.principal)
        feed = None
        if not (earlier and control.is_over(earlier)):  # else it is only read, and its last feed stands
            self.feeds.pop(id, None)
            if live:
                feed = Feed(tool_events(earlier.records) if earlier else (), resets)
                target = feed.hear(target)
        return self._launch(id, caller.principal, lambda: target.run(**arguments), feed, call)

    def _check_same(self, flow: AnyFlow, call: tuple[str, dict[str, Any]], info: RunInfo, run: Run[Any]) -> None:
        started = run.records[0]
        assert isinstance(started, Started)
        stored = bytes(started.args)
        if info.name != flow.name or (
            stored != flow.dump_input(call[1]) and (started.masked or flow.load_input(stored) != call[1])
        ):
            raise _key_reused()

    async def answer(self, caller: Caller, id: str, value: Any, *, question: str | None = None, note: str = "") -> Job:
        """Record a reviewer's answer to a question of run `id`, and take the run up."""
        caller.must_review()
        info, run = await caller.info(id), await control.get_run(id)
        if question is not None and control.run_id_of(question) != id:
            raise RunNotFound(f"Run {id} has no question {question[:200]!r}.")
        self.catalog.code_of(info.name, run)
        self.admit(caller)
        answered = await control.answer(question or id, value, by=caller.principal, note=note, resume=False)
        if _lacks_its_secret(answered):  # the answer stands, and the run is paused
            return self._launch(id, info.principal, lambda: control.get_run(id))
        return self.take_up(info, answered)

    async def resume(self, caller: Caller, id: str) -> Job:
        """Try a failed or paused run again from where it stopped."""
        info, run = await self._owned(caller, id), await control.get_run(id)
        if job := self.jobs.get(id):
            return job
        self.admit(caller)
        return self.take_up(info, run)

    async def cancel(self, caller: Caller, id: str) -> Job:
        """Stop a run for good, and undo its writes. It is never refused for want of room."""
        info = await self._owned(caller, id)
        flow = self.catalog.code_of(info.name, await control.get_run(id))
        return self._launch(id, info.principal, lambda: flow.cancel(id, by=caller.principal))

    async def _owned(self, caller: Caller, id: str) -> RunInfo:
        if not caller.owns(info := await caller.info(id)):
            raise HTTPException(403, "Only the principal that started a run, or an admin, may cancel or resume it.")
        return info

    def take_up(self, info: RunInfo, run: Run[Any]) -> Job:
        """Resume a stored run, after any job that still has it."""
        if _lacks_its_secret(run):
            raise RunConflict(
                f"Run {run.id} was given a secret, which was not stored. Send its request again, with the same "
                "Idempotency-Key."
            )
        feed, previous = Feed(tool_events(run.records)), self.jobs.get(run.id)
        flow = feed.hear(self.catalog.code_of(info.name, run))

        async def work() -> Run[Any]:
            if previous:
                await asyncio.wait([previous.task])
                if (now := await control.get_run(run.id)).status != "paused":  # that job saw the answer itself
                    return now
            return await flow.resume(run.id)

        return self._launch(run.id, info.principal, work, feed)

    def _launch(
        self,
        id: str,
        owner: str | None,
        work: Work,
        feed: Feed | None = None,
        call: tuple[str, dict[str, Any]] | None = None,
    ) -> Job:
        job = self.jobs[id] = Job(id, asyncio.create_task(_drive(id, work)), feed, call)
        self._tasks[job.task] = id
        self._load[owner] += 1
        if feed:
            self.feeds[id] = feed
            self._stopped.pop(id, None)
        job.task.add_done_callback(lambda _: self._retire(job, owner))
        return job

    def _retire(self, job: Job, owner: str | None) -> None:
        del self._tasks[job.task]
        self._load[owner] -= 1
        if not self._load[owner]:
            del self._load[owner]
        if self.jobs.get(job.id) is job:
            del self.jobs[job.id]
        if feed := job.feed:
            feed.close()
        if feed and self.feeds.get(job.id) is feed:
            self._stopped[job.id] = None
            if len(self._stopped) > FEEDS_KEPT:
                self.feeds.pop(self._stopped.popitem(last=False)[0], None)
        if not job.task.cancelled() and (error := job.task.exception()) and not isinstance(error, RunConflict):
            log.error("Run %s could not be driven: %s", job.id, error)

    async def stored(self, job: Job) -> None:
        """Return once the run is on disk, which is when its id may be given out."""
        pause = 0.0
        while not job.task.done():
            await asyncio.sleep(pause)
            if await open_store().get(job.id):
                await open_store().sync()
                break
            pause = min(pause * 2 or 0.001, POLL)
        if job.task.done() and not job.task.cancelled():
            job.task.result()

    async def outcome(self, job: Job, wait: float | None = None) -> Run[Any]:
        """The run once it has stopped, or as it stands after `wait` seconds."""
        if wait != 0:
            await asyncio.wait([job.task], timeout=wait)
        if not job.task.done():
            await self.stored(job)
        return job.task.result() if job.task.done() and not job.task.cancelled() else await self.read(job.id)

    async def read(self, id: str) -> Run[Any]:
        """A run as it stands. One that a job is about to take up counts as running, so that no poller gives up."""
        run = await control.get_run(id)
        in_hand = id in self.jobs and run.status in ("paused", "failed") and not control.is_over(run)
        return Run(id, "running", run.records, run.usage) if in_hand else run

    async def settled(self, id: str) -> None:
        """Return once nothing drives the run, here or elsewhere."""
        while job := self.jobs.get(id):
            await asyncio.wait([job.task])
        await _released(id, lambda: self.draining)

    async def drain(self, seconds: float) -> None:
        """Take no more work. Runs get `seconds` to finish; the rest pause as soon as they have no write in flight."""
        self.draining = True
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)
        while self._tasks:
            here = {run.id: run for run in WATCH.get().runs}
            for task, id in self._tasks.items():
                if id in here:
                    here[id].root.interrupt(Paused())
                else:  # it only waits for another process
                    task.cancel()
            await asyncio.wait(self._tasks, timeout=POLL)


async def _drive(id: str, work: Work) -> Run[Any]:
    try:
        run = await work()
    except RunBusy:
        await _released(id)
        return await control.get_run(id)
    except SystemExit as exited:  # it would stop the server, and again at each restart
        raise RuntimeError("Its code called sys.exit(). It is paused.") from exited
    if run.status == "failed" and (error := run.error):
        # The frames alone: the error's own text may hold a secret, which the journal's copy has masked.
        frames = "" if isinstance(error, EdgewiseError) else "".join(traceback.format_tb(error.__traceback__)[-3:])
        log.warning("Run %s failed: %r%s", id, run.to_json()["error"]["message"], f"\n{frames}".rstrip())
    return run


async def _released(id: str, give_up: Callable[[], bool] = lambda: False) -> None:
    while (info := await open_store().get(id)) and info.status == "running" and not give_up():
        await asyncio.sleep(POLL)


def _lacks_its_secret(run: Run[Any]) -> bool:
    """Undoing a cancelled run, or reading one that is over, needs none."""
    started = run.records[0]
    ending = control.is_over(run) or any(isinstance(record, CancelAsked) for record in run.records)
    return isinstance(started, Started) and started.masked and not ending


def _key_reused() -> RunConflict:
    return RunConflict("This Idempotency-Key was used for another flow or other arguments. Send a new key.")
