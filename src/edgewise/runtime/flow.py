"""`@ew.flow`: an ordinary async function that survives crashes and stays within its limits."""

import inspect
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar, overload

from edgewise.models.model import Model
from edgewise.runtime.function import Function
from edgewise.runtime.gate.branch import Branch
from edgewise.runtime.gate.scope import announce
from edgewise.runtime.limits import Limits, as_limits
from edgewise.runtime.runnable import Options
from edgewise.types.errors import UsageError

P = ParamSpec("P")
T = TypeVar("T")


class Flow(Function[P, T]):
    """On resume the body runs again from the top, and each step that it recorded returns at once."""

    kind = "flow"

    async def execute(self, branch: Branch, given: dict[str, Any]) -> T:
        announce(branch, "flow", self.name)
        call: Callable[..., Any] = self.fn
        result: T = self.result.check(await call(**given))
        return result


@overload
def flow(fn: Callable[P, Coroutine[Any, Any, T]], /) -> Flow[P, T]: ...
@overload
def flow(
    *, limits: Limits | None = None, model: Model | str | None = None, deps: Callable[[], Any] | None = None
) -> Callable[[Callable[P, Coroutine[Any, Any, T]]], Flow[P, T]]: ...
def flow(
    fn: Callable[..., Any] | None = None,
    /,
    *,
    limits: Limits | None = None,
    model: Model | str | None = None,
    deps: Callable[[], Any] | None = None,
) -> Any:
    """Make an async function durable. Its arguments and its result are validated from its annotations.

    Args:
        limits: What it, and all that it calls, may use.
        model: The model for calls inside it that name none.
        deps: Makes `ew.context().deps`, each time the flow starts or resumes.
    """

    def decorate(fn: Callable[..., Any]) -> Flow[..., Any]:
        if not inspect.iscoroutinefunction(fn):
            name = getattr(fn, "__name__", repr(fn))
            raise UsageError(f"@ew.flow goes on an `async def` that returns its result, and {name} is not one.")
        return Flow(fn, Options(limits=as_limits(limits), declared_model=model, deps=deps))

    return decorate(fn) if fn else decorate
