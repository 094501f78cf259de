"""The ways to call a flow, an agent or a tool: await it, `run` it, `stream` it, or `resume` it."""

import asyncio
import copy
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from typing import Any, ClassVar, Generic, ParamSpec, Self, TypeVar

from msgspec import Struct, structs

from edgewise.journal import records as r
from edgewise.journal.history import History
from edgewise.models.model import Model
from edgewise.runtime import control, observers
from edgewise.runtime.driving import driver
from edgewise.runtime.driving.dispatch import Hook
from edgewise.runtime.gate.branch import CURRENT, Branch
from edgewise.runtime.gate.scope import enter, take_scope
from edgewise.runtime.gate.state import Halt, Paused, Sink
from edgewise.runtime.limits import NO_LIMITS, Limits, Meter, as_limits
from edgewise.runtime.run import Run
from edgewise.runtime.typed.shapes import Shape
from edgewise.types.errors import UsageError
from edgewise.types.events import Done, Event, Progress, Suspended

P = ParamSpec("P")
T = TypeVar("T")


class Options(Struct, frozen=True):
    limits: Limits = NO_LIMITS
    declared_model: Model | str | None = None
    model: Model | str | None = None
    id: str | None = None
    principal: Any = None
    deps: Any = None
    sink: Sink | None = None
    resets: bool = False
    budget: Meter | None = None  # a dollar limit shared with other runs
    chosen_limits: Limits = NO_LIMITS  # the part of `limits` that came from `using`, which a run stores
    pinned: bool = False  # its runs are driven by this process, never by a worker


NO_OPTIONS = Options()


def _harmless(on_event: Callable[[Progress], None]) -> Callable[[Progress], None]:
    """A handler that fails, as on a closed pipe, must not look like a failed write or set off an undo."""

    def emit(event: Progress) -> None:
        try:
            on_event(event)
        except Exception:
            logging.getLogger("edgewise").exception("on_event failed, and the run goes on.")

    return emit


class Runnable(Generic[P, T]):
    """Outside a run, a call starts one. Inside a run, it is a nested scope."""

    kind: ClassVar[str]
    name: str
    options: Options
    result: Shape
    entry: r.Entry | None = None

    async def prepare(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        """Validate a call's arguments into the input that `execute` takes and a run stores."""
        raise NotImplementedError

    def dump_input(self, given: Any) -> bytes:
        raise NotImplementedError

    def load_input(self, data: bytes) -> Any:
        raise NotImplementedError

    async def execute(self, branch: Branch, given: Any) -> T:
        raise NotImplementedError

    def using(
        self,
        *,
        id: str | None = None,
        principal: Any = None,
        deps: Any = None,
        model: Model | str | None = None,
        limits: Limits | None = None,
        resets: bool | None = None,
        on_event: Callable[[Progress], None] | None = None,
    ) -> Self:
        """A copy with settings for its calls.

        Args:
            id: The run's id. The same id again resumes that run, or returns its result.
            principal: Who the run acts for: a string, an `ew.Principal`, or other JSON data.
            deps: A function that makes `ew.context().deps`, which are never stored.
            model: Replaces every model within, whatever the code names.
            limits: Limits that hold besides those that the code sets, also after a resume.
            resets: Lets `stream` retry a reply whose text has begun to go out, after a "reset" event.
            on_event: Is called with each event but text, as it happens.
        """
        given = {"id": id, "principal": principal, "deps": deps, "model": model, "resets": resets}
        given |= {"sink": on_event and Sink(_harmless(on_event))}
        if limits:
            limits = as_limits(limits)
            given |= {"limits": self.options.limits & limits, "chosen_limits": self.options.chosen_limits & limits}
        if deps is not None or (isinstance(model, Model) and not model.portable):
            given["pinned"] = True
        return self.with_options(**{name: value for name, value in given.items() if value is not None})

    def with_options(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        changed.options = structs.replace(self.options, **changes)
        return changed

    def with_choices_of(self, other: "Runnable[..., Any]") -> Self:
        return self.using(model=other.options.model, deps=other.options.deps if other.options.pinned else None)

    async def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> T:
        given = await self.prepare(args, kwargs)
        if parent := CURRENT.get():
            return await self.nested(parent.child(self._position(parent)), given)
        return (await driver.start(self, given)).result()

    def _position(self, parent: Branch) -> str:
        if self.options.id is not None:
            raise UsageError(f"{self.name} was given an id inside run {parent.run.id}, of which it is only a part.")
        return take_scope(parent, "agent" if self.kind in ("ask", "agent") else "flow", self.name)

    async def nested(self, branch: Branch, given: Any) -> T:
        work = enter(branch, self.name, self.options, self.execute, given)
        return await (observers.active.scope(branch, self, given, work) if observers.active else work)

    async def run(self, /, *args: P.args, **kwargs: P.kwargs) -> Run[T]:
        """Like a call, but a failure or a wait is reported in the `Run`, not raised."""
        given = await self.prepare(args, kwargs)
        if parent := CURRENT.get():
            return await self._run_nested(parent, self._position(parent), given)
        return await driver.start(self, given)

    async def _run_nested(self, parent: Branch, key: str, given: Any, hook: Hook | None = None) -> Run[T]:
        branch = parent.child(key)
        if hook:
            hook(branch)
        output, error = None, None
        try:
            output = await self.nested(branch, given)
        except Exception as raised:
            error = raised
        own = parent.run.records_within(key)
        return Run(parent.run.id, "failed" if error else "done", own, History(own).usage, output, error, key)

    async def resume(self, id: str) -> Run[T]:
        """Take up a run that this object started. Bare agents and closures can be resumed in no other way."""
        return await driver.resume(self, id)

    async def cancel(self, id: str, *, by: str | None = None, even_if_done: bool = False) -> Run[T]:
        """Stop a run that this object started, and undo its writes."""
        return await control.stop_with(self, id, by, even_if_done)

    async def stream(self, /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[Event[T]]:
        """Yield events as they happen. The last is "done" or "waiting"; a failure is raised.

        Closing the iterator early pauses the run, once any write in flight has finished.
        """
        given = await self.prepare(args, kwargs)
        events: list[Progress] = []
        ready = asyncio.Event()
        branches: list[Branch] = []

        def emit(event: Progress) -> None:
            if not events:
                ready.set()
            events.append(event)

        target = self.with_options(sink=Sink(emit, True, self.options.resets))
        if parent := CURRENT.get():
            task = asyncio.create_task(target._run_nested(parent, self._position(parent), given, branches.append))
        else:
            task = asyncio.create_task(driver.start(target, given, branches.append))
        task.add_done_callback(lambda _: ready.set())
        task.add_done_callback(lambda _: task.cancelled() or task.exception())  # or asyncio logs one that nobody reads
        try:
            while events or not task.done():
                await ready.wait()
                ready.clear()
                batch, events = events, []
                for event in batch:
                    yield event
        finally:
            if not task.done():
                branches[-1].interrupt(Paused()) if branches else task.cancel()
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([task])
        try:
            run = task.result()
        except Halt as signal:
            raise parent.unwind(signal) if parent else signal from None
        if run.status == "waiting":
            yield Suspended(run.id, run.questions)
        else:
            yield Done(run.id, run.result(), run.usage, run.best_effort)

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name}>"
