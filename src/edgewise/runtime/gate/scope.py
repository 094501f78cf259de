"""A scope is the body of a flow or an agent, with the limits, model, principal and deps that hold inside it."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Struct, structs

from edgewise.journal import records as r
from edgewise.journal.history import Recorded, Spend
from edgewise.models.model import Model, as_model
from edgewise.runtime.callbacks import resolved
from edgewise.runtime.failures import to_failure
from edgewise.runtime.gate.branch import CURRENT, Branch
from edgewise.runtime.gate.state import Halt, Sink
from edgewise.runtime.limits import NO_LIMITS, Limits, Meter
from edgewise.types import defaults
from edgewise.types.errors import LimitExceeded

if TYPE_CHECKING:
    from edgewise.runtime.runnable import Options

T = TypeVar("T")
NOTHING_SPENT = Spend()
BY_DEFAULT = "edgewise's default"


class Scope(Struct):
    """`usd`, `calls` and `tool_calls` hold a meter for each enclosing scope that sets that limit."""

    calls: tuple[Meter, ...]
    tool_calls: tuple[Meter, ...]
    usd: tuple[Meter, ...] = ()
    own: Limits = NO_LIMITS
    turns: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    deadline: float = math.inf  # by the event loop's clock
    declared_model: Model | str | None = None
    chosen_model: Model | str | None = None  # by `using`, which overrides what the code declares
    principal: Any = None
    deps: Any = None
    sink: Sink | None = None

    @property
    def model(self) -> Model:
        return as_model(self.chosen_model or self.declared_model)


def outermost(spent: Spend, principal: Any) -> Scope:
    calls = Meter("calls", defaults.CALLS, BY_DEFAULT, used=spent.calls)
    tool_calls = Meter("tool_calls", defaults.TOOL_CALLS, BY_DEFAULT, used=spent.tool_calls)
    return Scope((calls,), (tool_calls,), principal=principal)


def over(branch: Branch, limit: str, value: float, owner: str, scope: str, detail: str) -> LimitExceeded:
    message = f"The limit {limit}={value:g} ({owner}) is reached: {detail}. Raise it with ew.Limits({limit}=...)."
    return branch.run.with_spend(LimitExceeded(message, limit=limit, scope=scope))


def _narrow(branch: Branch, name: str, options: "Options", spent: Spend) -> Scope:
    scope = structs.replace(branch.scope, own=options.limits)
    for limit, value in options.limits.stated().items():
        outer = getattr(scope, limit, None)
        if isinstance(outer, tuple):
            used = getattr(spent, limit)
            if outer and outer[0].owner is BY_DEFAULT:
                outer[0].used -= used
                outer = ()
            setattr(scope, limit, (*outer, Meter(limit, value, f"set on {name}", branch.key, used)))
        elif limit != "seconds":
            setattr(scope, limit, value if outer is None else min(outer, value))
    if options.budget:
        scope.usd += (options.budget,)
    scope.declared_model = options.declared_model or scope.declared_model
    scope.chosen_model = options.model or scope.chosen_model
    scope.sink = options.sink or scope.sink
    if options.principal is not None:
        scope.principal = options.principal
    return scope


def take_scope(parent: Branch, kind: r.ScopeKind, name: str) -> str:
    """The key of a scope that is about to open. It may have been renamed since it was recorded."""

    def same(step: Recorded) -> bool:
        kinds = {kind, step.opened.kind if step.opened else kind}
        return kinds == {"flow"} or kinds <= {"ask", "agent"}

    return parent.take("scope", name, b"null", same)[0]


def announce(branch: Branch, kind: r.ScopeKind, name: str, model: str = "", config: str = "") -> None:
    """Record that a scope has opened, or how it has drifted from its record."""
    run = branch.run
    opened = r.Opened(branch.key, r.now(), kind, name, {} if kind == "branches" else branch.scope.own.stated())
    opened.model, opened.config = model, config
    step = run.history.steps.get(branch.key)
    if step and (old := step.opened):
        changed = [field for field in ("limits", "model") if getattr(old, field) != getattr(opened, field)]
        if old.config != config and old.config and config:
            before, after = run.history.configs[old.config], run.history.configs[config]
            changed += [f for f in ("instructions", "tools", "output") if getattr(before, f) != getattr(after, f)]
        if not changed:
            return
        branch.note(branch.key, "drift", f"{name} has other {', '.join(changed)} now, which apply to new calls.")
    run.log(opened)


async def enter(
    branch: Branch, name: str, options: "Options", body: Callable[[Branch, Any], Awaitable[T]], given: Any
) -> T:
    """Run `body` as the scope that `branch` was made for."""
    run = branch.run
    spent = run.history.spend.get(branch.key, NOTHING_SPENT)
    branch.scope = scope = _narrow(branch, name, options, spent)
    step = run.history.steps.get(branch.key)
    failed = step.outcome if step and isinstance(step.outcome, r.Failed) else None
    if failed:  # it ran out of time and its caller went on, so it only replays
        branch.halt = branch.replayed(failed)
    alarm = None
    if (seconds := options.limits.seconds) is not None:
        deadline = run.loop.time() + seconds - spent.ms / 1000
        scope.deadline = min(scope.deadline, deadline)
        if deadline <= run.loop.time():  # nothing new may start, but what is recorded gets time to replay
            branch.halt = branch.halt or _out_of_time(branch, seconds, f"set on {name}")
            deadline = run.loop.time() + seconds
        alarm = run.loop.call_at(deadline, time_out, branch, seconds, f"set on {name}")
        run.timed_scopes += 1
    token = CURRENT.set(branch)
    try:
        try:
            if options.deps is not None:
                try:
                    scope.deps = await resolved(options.deps()) if callable(options.deps) else options.deps
                except Exception as error:
                    run.deps_error = error
                    raise
            result = await body(branch, given)
        except Exception:
            if not branch.stop:
                raise
        if branch.stop:  # the signal was swallowed, or replaced by an exception
            raise branch.stop
        if failed:
            raise Halt
        return result
    except (Halt, asyncio.CancelledError) as signal:
        cancelled_outside = branch.task and branch.task.cancelling() > branch.interrupted
        ours = type(signal) is Halt or (branch.interrupted and not cancelled_outside)
        if not (ours and branch.halt) or any(outer.halt for outer in branch.lineage() if outer is not branch):
            raise
    finally:
        CURRENT.reset(token)
        branch.close()
        if branch.interrupted and branch.task:
            branch.task.uncancel()
        if alarm:
            alarm.cancel()
            run.timed_scopes -= 1
    reason = branch.halt
    if isinstance(reason, LimitExceeded):
        run.with_spend(reason)
        if branch.parent and not failed:
            run.log(r.Failed(branch.key, r.now(), "scope", to_failure(reason)))
            await run.commit()
        run.blame(reason, branch.key)
    raise reason


def _out_of_time(branch: Branch, seconds: float, owner: str) -> LimitExceeded:
    return over(branch, "seconds", seconds, owner, branch.key, "the time is up")


def time_out(branch: Branch, seconds: float, owner: str) -> None:
    branch.interrupt(_out_of_time(branch, seconds, owner))
