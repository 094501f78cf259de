"""Parallel work that replays: each branch has its own sequence of keys."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Any, Literal, TypeVar, overload

from edgewise.journal import records as r
from edgewise.runtime.failures import to_failure
from edgewise.runtime.gate.branch import CURRENT, OTHER_TASK, Branch
from edgewise.runtime.gate.scope import announce
from edgewise.runtime.gate.state import Halt, Suspend
from edgewise.types.errors import LimitExceeded, UsageError
from edgewise.types.messages import Usage

A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
T = TypeVar("T")
Job = Callable[[], Awaitable[Any]]


class Fork:
    """Runs jobs to their end. The first failure stops new effects in the others; a suspension does not."""

    def __init__(self, jobs: Sequence[Job], keep_errors: bool) -> None:
        self.jobs, self.keep_errors = jobs, keep_errors
        self.results: list[Any] = [None] * len(jobs)
        self.errors: dict[int, Exception] = {}
        self.signals: list[Halt] = []
        self.first: int | None = None  # the branch whose failure is raised
        self.group: Branch | None = None
        self._next = iter(range(len(jobs)))
        self._arms: list[Branch] = []

    async def run(self, concurrency: int) -> list[Any]:
        parent = CURRENT.get()
        recorded = self._open(parent) if parent else None
        workers = [asyncio.create_task(self._work()) for _ in range(min(concurrency, len(self.jobs)))]
        try:
            await asyncio.gather(*workers)
        except BaseException:
            for worker in workers:
                worker.cancel()
            await asyncio.wait(workers)
            in_doubt = [arm.stop for arm in self._arms if isinstance(arm.stop, Suspend) and arm.stop.urgent]
            if parent and in_doubt:  # in case a timeout catches this and goes on
                parent.unwind(Suspend([id for signal in in_doubt for id in signal.questions], urgent=True))
            raise
        if parent and self.group:
            self._join(parent, self.group, recorded)
        if self.first is not None:
            raise self.errors[self.first]
        return self.results

    def _open(self, parent: Branch) -> r.Failed | None:
        name = f"{len(self.jobs)} branches"
        key, step = parent.take("scope", name, b"null")
        self.group = parent.child(key)
        announce(self.group, "branches", name)
        if step and isinstance(step.outcome, r.Failed):
            # Replay is instant, so without this a sibling could get further than it did before the failure.
            self.first, self.group.halt = step.outcome.error.details["branch"], Halt()
            return step.outcome
        return None

    async def _work(self) -> None:
        for index in self._next:
            if self.group:
                self._arms.append(arm := self.group.child(f"{self.group.key}.{index}"))
                CURRENT.set(arm)
            elif self.first is not None:
                return
            try:
                self.results[index] = await self.jobs[index]()
            except Halt as signal:
                self.signals.append(signal)
            except Exception as error:
                if not (self.group and arm.stop):
                    self._fail(index, error)
            if self.group:
                arm.closed = True
                if arm.stop and arm.stop not in self.signals[-1:]:
                    self.signals.append(arm.stop)

    def _fail(self, index: int, error: Exception) -> None:
        self.results[index] = self.errors[index] = error
        if self.group and (blame := self.group.run.blames.get(id(error))):
            blame.task = None  # this task's next job must not count it as caught
        if self.keep_errors or self.first is not None:
            return
        self.first = index
        if group := self.group:
            group.halt = Halt()
            failure = to_failure(error, group.scope.deps)
            failure.details["branch"] = index
            group.run.log(r.Failed(group.key, r.now(), "scope", failure))

    def _join(self, parent: Branch, group: Branch, recorded: r.Failed | None) -> None:
        run = parent.run
        group.uses = [use for arm in self._arms for use in arm.uses]
        group.close()
        waits = [signal for signal in self.signals if isinstance(signal, Suspend)]
        urgent = any(signal.urgent for signal in waits)
        if len(waits) < len(self.signals) and not urgent:
            parent.admit()  # raises if it was an outer scope that halted them
        if waits and (urgent or self.first is None):
            raise parent.unwind(Suspend([id for signal in waits for id in signal.questions], urgent))
        if self.first is None:
            for error in self.errors.values():
                run.blame(error)
        elif self.first in self.errors:
            # Failures that lost the race were never seen by the flow, so they are tried again with this one.
            others = [run.blames.pop(id(e), None) for index, e in self.errors.items() if index != self.first]
            run.blame(self.errors[self.first], group.key, *(key for other in others if other for key in other.keys))
        elif recorded:
            raise parent.mismatch(run.history.steps[group.key], f"no failure, where it had: {recorded.error.message}")


@overload
async def gather(a: Awaitable[A], b: Awaitable[B], /) -> tuple[A, B]: ...
@overload
async def gather(a: Awaitable[A], b: Awaitable[B], c: Awaitable[C], /) -> tuple[A, B, C]: ...
@overload
async def gather(a: Awaitable[A], b: Awaitable[B], c: Awaitable[C], d: Awaitable[D], /) -> tuple[A, B, C, D]: ...
@overload
async def gather(*awaitables: Awaitable[T], return_exceptions: Literal[False] = False) -> list[T]: ...
@overload
async def gather(*awaitables: Awaitable[T], return_exceptions: bool) -> list[T | Exception]: ...
async def gather(*awaitables: Awaitable[Any], return_exceptions: bool = False) -> Any:
    """Await all at once, and return a list of their results in order.

    If one fails, the others finish the effects that they have started, begin no more, and the failure is raised.
    With `return_exceptions`, a failure takes its result's place instead.
    """
    try:
        if any(isinstance(each, list | tuple) or inspect.isgenerator(each) for each in awaitables):
            raise UsageError("ew.gather takes each awaitable as an argument. For a list, write ew.gather(*items).")
        if CURRENT.get() and any(isinstance(each, asyncio.Future) for each in awaitables):
            raise UsageError(OTHER_TASK)
        return await Fork([partial(_same, each) for each in awaitables], return_exceptions).run(len(awaitables))
    finally:
        for each in awaitables:
            if inspect.iscoroutine(each) and inspect.getcoroutinestate(each) == inspect.CORO_CREATED:
                each.close()


def _same(awaitable: Awaitable[T]) -> Awaitable[T]:
    return awaitable


@overload
async def map(
    fn: Callable[[A], Awaitable[T]],
    items: Iterable[A],
    *,
    max_items: int | None = None,
    concurrency: int = 8,
    return_exceptions: Literal[False] = False,
) -> list[T]: ...
@overload
async def map(
    fn: Callable[[A], Awaitable[T]],
    items: Iterable[A],
    *,
    max_items: int | None = None,
    concurrency: int = 8,
    return_exceptions: bool,
) -> list[T | Exception]: ...
async def map(
    fn: Callable[[A], Awaitable[Any]],
    items: Iterable[A],
    *,
    max_items: int | None = None,
    concurrency: int = 8,
    return_exceptions: bool = False,
) -> list[Any]:
    """Call `fn` on each item, `concurrency` at a time, and fail as `gather` does.

    More than `max_items` items raise `LimitExceeded` before any is started.
    """
    if concurrency < 1:
        raise UsageError(f"ew.map needs a concurrency of at least 1, not {concurrency}.")
    listed = list(items if max_items is None else islice(items, max_items + 1))
    if max_items is not None and len(listed) > max_items:
        message = f"ew.map was given more than max_items={max_items} items. Raise the cap, or pass fewer."
        error, branch = LimitExceeded(message, limit="max_items", usage=Usage()), CURRENT.get()
        raise branch.run.with_spend(error) if branch else error
    return await Fork([partial(fn, item) for item in listed], return_exceptions).run(concurrency)
