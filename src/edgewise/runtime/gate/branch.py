"""The gate. Every effect takes the next position in its branch, and either replays or is admitted as new.

key, recorded = branch.take(...)    # look it up in the journal
branch.admit()                      # if it is new: may anything still start?
...                                 # run it, then record it under `key`
"""

import asyncio
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from edgewise.journal import records as r
from edgewise.journal.history import Recorded
from edgewise.runtime.failures import from_failure
from edgewise.runtime.gate.state import Halt, RunState, ToolUse
from edgewise.types.errors import EdgewiseError, LimitExceeded, ReplayMismatch, UsageError
from edgewise.types.events import Note

if TYPE_CHECKING:
    from edgewise.runtime.gate.scope import Scope

H = TypeVar("H", bound=Halt)
CURRENT: ContextVar["Branch | None"] = ContextVar("edgewise", default=None)

OTHER_TASK = (
    "A step was started from a task of its own, as asyncio.gather, create_task, TaskGroup and wait_for make, so it "
    "could not be replayed in order. Use ew.gather or ew.map for parallel work, and Limits(seconds=) for a timeout."
)


class Branch:
    """A sequence of steps: the body of a flow, an agent or a tool, or one arm of a `gather`.

    `halt` is the reason why nothing new may start in it or below it. `stop` is the signal that is unwinding it.
    """

    __slots__ = ("closed", "halt", "interrupted", "key", "parent", "position", "run", "scope", "stop", "task", "uses")

    def __init__(self, run: RunState, parent: "Branch | None", key: str, scope: "Scope") -> None:
        self.run, self.parent, self.key, self.scope = run, parent, key, scope
        self.task = asyncio.current_task(run.loop)
        self.position = 0
        self.uses: list[ToolUse] = []
        self.halt: BaseException | None = None
        self.stop: Halt | None = None
        self.closed = self.interrupted = False

    def child(self, key: str) -> "Branch":
        return Branch(self.run, self, key, self.scope)

    def lineage(self) -> Iterator["Branch"]:
        branch: Branch | None = self
        while branch:
            yield branch
            branch = branch.parent

    def peek(self) -> str:
        return f"{self.key}.{self.position}" if self.key else str(self.position)

    def take(
        self, kind: r.StepKind, name: str, args: bytes, same: Callable[[Recorded], bool] | None = None
    ) -> tuple[str, Recorded | None]:
        """The key of the next step, and what the journal has for it. `same` may accept a step that differs."""
        run = self.run
        if self.stop or self.closed or run.raised or sys.exception() or asyncio.current_task(run.loop) is not self.task:
            self._check_caller()
        key = self.peek()
        self.position += 1
        while (step := run.history.steps.get(key)) is not None:
            exact = step.args == args and (step.name == name or kind == "model")
            if step.kind == kind and (exact or (same and same(step))):
                step.visited = True
                return key, step
            if not (step.soft or step.kind == kind == "model" or isinstance(step.outcome, r.Refused)):
                raise self.mismatch(step, _show(kind, name, args))
            key += "'"
        return key, None

    def _check_caller(self) -> None:
        handled = sys.exception()
        if self.stop:
            raise handled if isinstance(handled, asyncio.CancelledError) else self.stop
        if self.closed or asyncio.current_task() is not self.task:
            raise UsageError(OTHER_TASK)
        if handled and handled is not self.run.handling and not isinstance(handled, Exception):
            raise handled  # a `finally` block during a cancellation or an exit, which must look like a crash
        self.run.forget_caught(self.task)

    def admit(self) -> None:
        """Raise unless a new effect may start here."""
        branch: Branch | None = self
        while branch:
            if branch.halt:
                raise self.unwind(Halt())
            branch = branch.parent

    def unwind(self, signal: H) -> H:
        """Close the gate to this task's code, as far up as `signal` will travel, and return it to be raised."""
        halted = [branch for branch in self.lineage() if branch.halt]
        last = halted[-1] if halted and type(signal) is Halt else None
        for branch in self.lineage():
            if branch.task is not self.task:
                break
            branch.stop = signal
            if branch is last:
                break
        return signal

    def interrupt(self, reason: BaseException) -> None:
        """Start nothing more, and cancel the work in progress as soon as no write is in flight."""
        self.halt = self.halt or reason
        if self.closed or self.interrupted or not self.task:
            return
        if any(self in writer.lineage() for writer in self.run.writing):
            self.run.loop.call_later(0.02, self.interrupt, reason)
        else:
            self.interrupted = True
            self.task.cancel()

    def mismatch(self, step: Recorded, current: str) -> Halt:
        recorded = _show(step.kind, step.name, step.args)
        message = (
            f"Run {self.run.id} cannot resume with this code. At step {step.key} it recorded\n  {recorded}\n"
            f"but now there is\n  {current}\nNothing is lost: restore the code and resume, or cancel the run."
        )
        return self.unwind(self.run.abort(ReplayMismatch(message, recorded=recorded, current=current)))

    def replayed(self, failed: r.Failed) -> EdgewiseError:
        error = from_failure(failed.error)
        self.run.blame(error, failed.key)
        return self.run.with_spend(error) if isinstance(error, LimitExceeded) else error

    def note(self, key: str, kind: str, text: str, data: Any = None) -> None:
        """Put a remark in the trace, once however often the step replays."""
        notes = self.run.history.notes
        if (key, kind) not in notes or notes[key, kind].text != text:
            notes[key, kind] = r.Noted(key, r.now(), kind, text, data)
            self.run.log(notes[key, kind])
            if self.scope.sink:
                self.scope.sink.emit(Note(key, kind, text))

    def seen_uses(self) -> list[ToolUse]:
        """The tool calls that came before this point. Those of a parallel branch count once it has been joined."""
        return [use for branch in reversed(list(self.lineage())) for use in branch.uses]

    def close(self) -> None:
        self.closed = True
        if self.parent and self.uses:
            self.parent.uses += self.uses


def _show(kind: r.StepKind, name: str, args: bytes) -> str:
    text = args.decode()
    text = text if len(text) < 500 else f"{text[:500]}…"
    return {
        "model": "a model call",
        "tool": f"a call to {name} with {text}",
        "review": f"a review of {text}",
        "value": f"ew.{name}()",
        "scope": f"the start of {name}",
    }[kind]
