"""Runs a flow against a run's records with the gate shut: nothing is sent, no tool runs, and nothing is stored."""

from typing import Any

from msgspec import Struct

from edgewise.journal import open_store
from edgewise.journal import records as r
from edgewise.journal.history import History
from edgewise.models.model import Model
from edgewise.models.provider import Request
from edgewise.runtime.gate.branch import Branch
from edgewise.runtime.gate.scope import NOTHING_SPENT, Scope, outermost
from edgewise.runtime.gate.state import Halt, Paused, RunState
from edgewise.runtime.runnable import Runnable
from edgewise.types.messages import Usage
from edgewise.types.trace import Status


class Rehearsal(Struct):
    """`output` is the result as JSON, if the records carried the flow to its end.

    `changed` says that the code no longer does what they record: it has other instructions, tools or models, or
    a run that is done would now take a new step or give another result.
    `call` is the first model call that would have gone out.
    """

    output: bytes | None = None
    error: Exception | None = None
    changed: bool = False
    call: tuple[Scope, Model, Request] | None = None


class _NoLease:
    def append(self, record: r.Record) -> None:
        pass

    async def commit(self, sync: bool = False) -> None:
        pass

    async def release(self, status: Status, usage: Usage, wake: int | None = None) -> bool:
        return False


async def rehearse(target: Runnable[..., Any], given: Any, id: str, records: list[r.Record]) -> Rehearsal:
    """What `target` would do now with the input `given`, as far as `records` can tell. They may be empty."""
    seen, history = Rehearsal(), History(records)
    run = RunState(id, open_store(), _NoLease(), list(records), history)
    run.root = Branch(run, None, "", outermost(NOTHING_SPENT, None))
    run.root.halt = Paused()

    def about_to_call(scope: Scope, model: Model, request: Request) -> None:
        seen.call = seen.call or (scope, model, request)

    run.about_to_call = about_to_call
    try:
        seen.output = target.result.dump(await target.nested(run.root, given))
    except (Halt, Paused):
        pass
    except Exception as error:
        seen.error = error
    for record in run.records[len(records) :]:
        if isinstance(record, r.Opened) and (step := history.steps.get(record.key)) and (old := step.opened):
            seen.changed |= (old.model, old.config) != (record.model, record.config)
    ended = history.ended
    if ended and ended.status == "done":
        seen.changed |= seen.output is None or _differ(target, seen.output, bytes(ended.output))
    return seen


def _differ(target: Runnable[..., Any], one: bytes, other: bytes) -> bool:
    try:
        return one != other and target.result.parse(one) != target.result.parse(other)  # a set has no fixed order
    except ValueError:
        return True
