"""Turns a recorded run into a regression test that calls no model and no tool."""

import asyncio
import os
import re
from pathlib import Path
from typing import Any

from msgspec import json

from edgewise.evals.lines import FilePath, read_lines
from edgewise.evals.scoring.checks import shown
from edgewise.evals.stored import before_closing
from edgewise.journal import open_store
from edgewise.journal import records as r
from edgewise.journal.history import History
from edgewise.runtime import control
from edgewise.runtime.driving import driver
from edgewise.runtime.driving.loading import load
from edgewise.runtime.failures import to_failure
from edgewise.runtime.gate.branch import Branch
from edgewise.runtime.gate.scope import NOTHING_SPENT, outermost
from edgewise.runtime.gate.state import RunState, Suspend
from edgewise.runtime.limits import Limits
from edgewise.runtime.run import Run
from edgewise.runtime.runnable import Runnable
from edgewise.testing import ScriptedModel
from edgewise.types.errors import ReplayMismatch, UsageError
from edgewise.types.messages import Usage
from edgewise.types.trace import Status

_TEST = '''"""Replays a recorded run against today's code. It calls no model and no tool."""

import asyncio
from pathlib import Path

from edgewise.evals import replay

HERE = Path(__file__).parent


def test_{name}():
    flow = {flow}
    asyncio.run(replay(flow, HERE / {recording}))
'''
_NOTHING_NEW = Limits(calls=0, tool_calls=0)
_EFFECTS = (r.Sent, r.Began, r.Returned, r.Failed, r.Asked, r.Refused)


async def record(run_id: str, test: Path | None = None, flow: str | None = None) -> tuple[Path, Path]:
    """Write a pytest file, and the run's records beside it. `flow` names the code if the run does not."""
    run = await control.get_run(run_id)
    run = before_closing(run) or run
    started = run.records[0]
    assert isinstance(started, r.Started)
    if run.status not in ("done", "waiting", "failed"):
        raise UsageError(f"Run {run_id} is {run.status}, so it has no outcome to test for.")
    if started.masked or any(isinstance(each, r.Returned) and each.masked for each in run.records):
        raise UsageError(f"Run {run_id} used a secret, which was not stored, so it cannot replay offline.")
    if not (flow or started.entry):
        raise UsageError(f"Run {run_id} was started by a bare agent or a closure. Name it with --flow FILE.py:NAME.")
    if entry := started.entry:
        flow = flow or f"{Path(entry.root, entry.file)}:{entry.name}"
    where, _, function = (flow or "").rpartition(":")
    name = re.sub(r"\W+", "_", f"{function}_{run_id}", flags=re.ASCII)[:80]
    test = test or Path("tests", f"test_{name}.py")
    if test.suffix != ".py":
        raise UsageError(f"The test is Python, so {test} must end in .py.")
    recording = test.with_suffix(".jsonl")
    if taken := [path for path in (test, recording) if os.path.lexists(path)]:
        raise UsageError(f"{taken[0]} exists. Delete it, or name another file with --out.")
    relative = f"{Path(os.path.relpath(where, test.parent)).as_posix()}:{function}"
    source = f"HERE / {_literal(relative)}" if where.endswith(".py") else _literal(flow or "")
    started.entry = None  # it holds this machine's paths
    try:
        test.parent.mkdir(parents=True, exist_ok=True)
        recording.write_bytes(b"".join(r.encode(each) + b"\n" for each in run.records))
        test.write_text(_TEST.format(name=name, flow=source, recording=_literal(recording.name)), "utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write {test}: {error.strerror}.") from None
    return test, recording


def _literal(text: str) -> str:
    return json.encode(text).decode()


class _Nowhere:
    """A lease on no store."""

    def append(self, record: r.Record) -> None: ...

    async def commit(self, sync: bool = False) -> None: ...

    async def release(self, status: Status, usage: Usage, wake: int | None = None) -> bool:
        return False


async def replay(flow: Runnable[..., Any] | str | Path, recording: FilePath) -> Run[Any]:
    """Run `flow`, which may be FILE.py:NAME, on the recorded replies and results.

    Raises `AssertionError` if it takes another path, or ends in another way.
    """
    __tracebackhide__ = True
    flow = flow if isinstance(flow, Runnable) else load(str(flow))
    records = list(read_lines(recording, lambda text, _: json.decode(text, type=r.Record)))
    ended = next((each for each in reversed(records) if isinstance(each, r.Ended)), None)
    if not (ended and isinstance(started := records[0], r.Started)):
        raise UsageError(f"{recording} is not a recorded run. `edgewise eval --record ID` writes one.")
    # Without the last Ended, the failure that ended the run replays too, and is not tried again.
    kept = [each for each in records if each is not ended and not each.key.startswith("undo:")]
    state = RunState("replay", open_store("memory"), _Nowhere(), list(kept), History(kept))
    offline = flow.using(limits=_NOTHING_NEW, model=ScriptedModel([]))
    status, output, error = await asyncio.create_task(_outcome(state, offline, started))
    if isinstance(error, ReplayMismatch):
        raise AssertionError(f"The recording has {error.recorded}, but now there is {error.current}.")
    for new in state.records[len(kept) :]:
        if isinstance(new, _EFFECTS):
            raise AssertionError(f"Step {new.key} is not in the recording: {_step(new)}.")
    now = _ending(
        status, flow.result.dump(output) if status == "done" else b"null", to_failure(error) if error else None
    )
    then = _ending(
        ended.status, bytes(ended.output), state.history.undoing.cause if state.history.undoing else ended.error
    )
    if now != then:
        raise AssertionError(
            f"The recording ends with {shown(then, 2000)}, but now it is {shown(now, 2000)}."
        ) from error
    for step in state.history.steps.values():
        replaced = step.soft or f"{step.key}'" in state.history.steps or isinstance(step.outcome, r.Refused)
        if step.kind != "scope" and not (step.visited or replaced):
            raise AssertionError(
                f"Step {step.key} ({step.kind} {step.name}) is in the recording, and no longer happens."
            )
    return Run(state.id, status, state.records, state.usage, output, error)


async def _outcome(
    state: RunState, flow: Runnable[..., Any], started: r.Started
) -> tuple[Status, Any, Exception | None]:
    state.root = Branch(state, None, "", outermost(NOTHING_SPENT, driver.principal_of(started)))
    try:
        return "done", await flow.nested(state.root, flow.load_input(bytes(started.args))), None
    except Suspend:
        return "waiting", None, None
    except Exception as error:
        return "failed", None, error


def _ending(status: Status, output: bytes, failure: r.Failure | None) -> dict[str, Any]:
    return {"status": status, "error": failure.type} if failure else {"status": status, "output": json.decode(output)}


def _step(new: r.Record) -> str:
    match new:
        case r.Failed(kind="tool"):
            return f"a call to {new.name} with {bytes(new.args).decode()}"
        case r.Refused():
            return f"a recorded reply is now refused. {new.text}"
        case r.Asked():
            return f"a question for a person ({new.kind})"
        case r.Returned():
            return f"ew.{new.name}()"
        case _:
            return "a model call with another prompt"
