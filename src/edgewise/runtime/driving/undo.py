"""Compensates a run's finished writes, latest first. Each undo is itself a journaled write."""

from contextlib import suppress

from msgspec import structs

from edgewise.journal import records as r
from edgewise.journal.history import History, Recorded, enclosing
from edgewise.runtime.callbacks import by_name, result_parameter
from edgewise.runtime.driving.entries import UNDOABLE
from edgewise.runtime.failures import describe
from edgewise.runtime.gate.branch import CURRENT, Branch
from edgewise.runtime.gate.state import Halt, RunState
from edgewise.runtime.gate.tool_call import ToolCaller


def undoable(history: History) -> list[Recorded]:
    """The writes with an `undo=` that happened, or may have, latest first."""
    steps = [step for step in history.steps.values() if step.began and step.began.undo]
    steps.sort(key=history.last_activity, reverse=True)
    return [step for step in steps if not step.key.startswith("undo:") and not _did_nothing(step)]


def _did_nothing(step: Recorded) -> bool:
    if isinstance(step.outcome, r.Failed):
        return step.outcome.error.details.get("reason") in ("error", "unavailable")
    return step.outcome is None and not step.running


async def undo_all(run: RunState) -> list[str]:
    """Undo what can be undone, and describe each write that could not be."""
    failures = []
    for step in undoable(run.history):
        try:
            await _undo(run, step)
        except Exception as error:
            failures.append(f"{step.name}({step.args.decode()}): {describe(error, run.root.scope.deps)}")
    return failures


async def _retrace(run: RunState, key: str) -> None:
    """Replay the skipped scopes around the write at `key`, so that its undo gets their deps and principal."""
    for outer in reversed(list(enclosing(key))):
        if key not in run.undoers and (caller := run.skipped.get(outer)):
            branch = Branch(run, None, outer, structs.replace(caller.branch.scope, sink=None))
            branch.halt = Halt()
            token = CURRENT.set(branch)
            try:
                with suppress(Exception, Halt):
                    await caller.tool.fn(**caller.values)
            finally:
                CURRENT.reset(token)


async def _undo(run: RunState, step: Recorded) -> None:
    if not isinstance(step.outcome, r.Returned):
        raise LookupError("its outcome is unknown, so it was left as it is")
    await _retrace(run, step.key)
    known = [tool for tool in UNDOABLE if step.began and tool.reference == step.began.undo]
    tool, scope = run.undoers.get(step.key) or (known[0] if len(known) == 1 else None, run.root.scope)
    if not (tool and tool.undo):
        raise LookupError("its undo function was not found in the code")
    values = tool.parameters.parse(step.args)
    given = by_name(tool.undo.fn, values)
    if spare := result_parameter(tool.undo.fn, tool.name, values):
        given[spare] = tool.result.load(bytes(step.outcome.value))
    branch = Branch(run, None, "", structs.replace(scope, sink=run.root.scope.sink))
    caller = ToolCaller(branch, tool.undo, tool.undo.parameters.bind((), given))
    caller.key = f"undo:{step.key}"
    caller.step = run.history.steps.get(caller.key)
    await caller.run()
    await run.commit()
