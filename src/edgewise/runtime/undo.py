"""Compensates a run's finished writes, latest first. Each undo is itself a journaled write."""

from msgspec import structs

from edgewise.journal import records as r
from edgewise.journal.history import History, Recorded
from edgewise.runtime.branch import Branch
from edgewise.runtime.callbacks import fill
from edgewise.runtime.entries import UNDOABLE
from edgewise.runtime.failures import describe
from edgewise.runtime.state import RunState
from edgewise.runtime.tool_call import ToolCaller


def undoable(history: History) -> list[Recorded]:
    """The writes with an `undo=` that happened, or may have."""
    steps = [step for step in history.steps.values() if step.began and step.began.undo]
    return [step for step in reversed(steps) if not step.key.startswith("undo:") and not _did_nothing(step)]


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


async def _undo(run: RunState, step: Recorded) -> None:
    if not isinstance(step.outcome, r.Returned):
        raise LookupError("its outcome is unknown, so it was left as it is")
    known = [tool for tool in UNDOABLE if step.began and tool.reference == step.began.undo]
    tool, scope = run.undoers.get(step.key) or (known[0] if len(known) == 1 else None, run.root.scope)
    if not (tool and tool.undo):
        raise LookupError("its undo function was not found in the code")
    given = fill(tool.undo.fn, tool.parameters.parse(step.args), tool.result.load(bytes(step.outcome.value)))
    branch = Branch(run, None, "", structs.replace(scope, sink=run.root.scope.sink))
    caller = ToolCaller(branch, tool.undo, tool.undo.parameters.bind((), given))
    caller.key = f"undo:{step.key}"
    caller.step = run.history.steps.get(caller.key)
    await caller.run()
    await run.commit()
