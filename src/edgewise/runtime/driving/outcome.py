"""Runs a flow's body, and decides how its run ends: done, waiting, failed but resumable, or undone."""

from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Raw

from edgewise.journal import records as r
from edgewise.journal.history import History
from edgewise.runtime.driving.undo import undo_all, undoable
from edgewise.runtime.driving.watch import cancellation
from edgewise.runtime.failures import from_failure, to_failure
from edgewise.runtime.gate.state import Halt, Paused, RunState, Suspend
from edgewise.runtime.observers import Outcome
from edgewise.types import errors

if TYPE_CHECKING:
    from edgewise.runtime.runnable import Runnable

T = TypeVar("T")


async def outcome_of(run: RunState, target: "Runnable[..., T]", given: Any) -> Outcome[T]:
    history = run.history
    if history.cancel or history.undoing:  # the flow is only replayed, to find its tools and their deps
        run.root.halt = cancellation(run.id)
    unapplied = [step for step in history.steps.values() if _holds_a_decision(history, step.key)]
    error: Exception | None = None
    try:
        output = await target.nested(run.root, given)
        if not isinstance(run.root.halt, errors.Cancelled):
            if dropped := [step for step in unapplied if not step.visited]:
                run.root.mismatch(dropped[0], "the end of the flow, which would drop a person's answer")
            if isinstance(run.root.halt, errors.ReplayMismatch | errors.StoreError):
                raise run.root.halt
            return r.Ended("", r.now(), "done", Raw(target.result.dump(output))), output, None
    except Suspend as signal:
        if not run.root.halt or isinstance(run.root.halt, errors.LimitExceeded | Paused):
            return r.Ended("", r.now(), "waiting", questions=tuple(dict.fromkeys(signal.questions))), None, None
    except Paused:
        return r.Ended("", r.now(), "paused"), None, None
    except Exception as raised:
        error = raised
    unready = error is not None and error is run.deps_error  # the undos would lack their deps too
    if isinstance(run.root.halt, errors.Cancelled | errors.ReplayMismatch | errors.StoreError) and not unready:
        error = run.root.halt
    assert error is not None
    failure = to_failure(error, given, run.root.scope.deps)
    if isinstance(error, errors.Cancelled) or (
        not unready and _calls_for_undo(error) and undoable(History(run.records))
    ):
        return await _undo(run, error, failure)
    blame = run.blames.get(id(error))
    return r.Ended("", r.now(), "failed", error=failure, retry=tuple(blame.keys) if blame else ()), None, error


def _holds_a_decision(history: History, key: str) -> bool:
    step = history.steps[key]
    answers = [inquiry.answer for inquiry in step.inquiries.values() if inquiry.answer]
    return bool(answers) and not step.soft and not step.outcome and answers[-1].id in history.awaited


def _calls_for_undo(error: Exception) -> bool:
    """Faults that a resume may get past undo nothing. A refusal by the user's own code or by a person does."""
    if isinstance(error, errors.ToolFailed):
        return error.reason in ("error", "denied")
    if isinstance(error, errors.ToolUnavailable):
        return False
    return isinstance(error, errors.ToolError) or not isinstance(error, errors.EdgewiseError)


async def _undo(run: RunState, error: Exception, cause: r.Failure) -> tuple[r.Ended, None, Exception | None]:
    if earlier := run.history.undoing:
        cause, error = earlier.cause, from_failure(earlier.cause)
    else:
        run.log(r.Undoing("", r.now(), cause))
    run.history = History(run.records)
    try:
        await run.commit(sync=True)
        failures = await undo_all(run)
    except Suspend as signal:
        return r.Ended("", r.now(), "waiting", questions=tuple(signal.questions)), None, None
    except Halt:
        raise errors.StoreError(f"The store failed while run {run.id} was undoing. Resume it to go on.") from None
    cancelled = isinstance(error, errors.Cancelled)
    if failures:
        message = f"{cause.message} These writes were not undone: {'; '.join(failures)}"
        failed = errors.UndoFailed(message, failures=failures)
        failed.__cause__ = error
        return r.Ended("", r.now(), "failed", error=to_failure(failed), final=True), None, failed
    return r.Ended("", r.now(), "cancelled" if cancelled else "failed", error=cause, final=True), None, error
