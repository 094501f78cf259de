"""`@ew.tool`: a function that touches the world."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import PurePath
from typing import Any, ParamSpec, Protocol, Self, TypeVar, get_args, overload

from edgewise.journal.records import EffectKind
from edgewise.runtime.callbacks import check_policy, result_parameter
from edgewise.runtime.driving.entries import UNDOABLE
from edgewise.runtime.function import Function
from edgewise.runtime.gate.branch import CURRENT, Branch
from edgewise.runtime.gate.scope import announce
from edgewise.runtime.gate.tool_call import ToolCaller
from edgewise.runtime.runnable import NO_OPTIONS
from edgewise.types import defaults
from edgewise.types.errors import UsageError

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Approval:
    """An approval that is needed only `when` a predicate on the arguments holds, or that `expires` to `default`."""

    when: Callable[..., bool | Awaitable[bool]] | None = None
    expires: float | timedelta | None = None
    default: bool = False


class Tool(Function[P, T]):
    """Await it from code, or give it to an agent: the validation, policy and journal are the same."""

    kind = "tool"
    origin: "tuple[ToolSource, str] | None" = None  # where it comes from, and its name there

    def __init__(
        self,
        fn: Callable[P, Any],
        *,
        effect: EffectKind = "write",
        approval: bool | Callable[..., Any] | Approval = False,
        allow: Callable[..., Any] | None = None,
        undo: Callable[..., Any] | None = None,
        timeout: float | None = defaults.TOOL_TIMEOUT,
        name: str | None = None,
    ) -> None:
        super().__init__(fn, NO_OPTIONS, name)
        if effect not in get_args(EffectKind):
            raise UsageError(f'{self.name} has effect={effect!r}. Use "read", "idempotent" or "write".')
        if undo and effect == "read":
            raise UsageError(f"{self.name} is a read, so there is nothing for undo= to undo.")
        self.effect, self.allow, self.timeout = effect, allow, timeout
        self.is_async = inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)
        self.approval: Approval | None = None
        if approval:
            when = approval if callable(approval) else None
            self.approval = approval if isinstance(approval, Approval) else Approval(when=when)
        self.undo = as_tool(undo) if undo else None
        if undo:
            UNDOABLE.add(self)
        if allow or approval or undo:
            self._check_callbacks()

    def _check_callbacks(self) -> None:
        """Now, so that a wrong name is not first met when a write needs undoing."""
        parameters = inspect.signature(self.fn).parameters
        if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            return  # its schema comes from elsewhere, so they are checked at each call
        names = [name for name in parameters if name != "self"]
        for policy in filter(None, (self.allow, self.approval.when if self.approval else None)):
            check_policy(policy, self.name, names)
        if self.undo:
            result_parameter(self.undo.fn, self.name, names)

    def __get__(self, instance: object, owner: type | None = None) -> "Self | Any":
        """As a method, it also binds an undo that is a method of the same class."""
        bound = super().__get__(instance, owner)
        if bound is not self and self.undo and _is_sibling(self.undo.fn, self.fn):
            bound.undo = self.undo.bound_to(instance)
        return bound

    @cached_property
    def reference(self) -> str:
        return f"{PurePath(self.entry.file).name}:{self.name}" if self.entry else self.name

    async def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> T:
        branch = CURRENT.get()
        if branch is None or self.options is not NO_OPTIONS:
            return await super().__call__(*args, **kwargs)
        result: T = await ToolCaller(branch, self, self.parameters.bind(args, kwargs)).from_code()
        return result

    async def with_defaults(self, values: dict[str, Any]) -> dict[str, Any]:
        """The arguments as a policy sees them. Validation has already filled in those of a Python function."""
        return values

    async def execute(self, branch: Branch, given: dict[str, Any]) -> T:
        announce(branch, "flow", self.name)
        result: T = await ToolCaller(branch, self, given).from_code()
        return result


def _is_sibling(fn: Callable[..., Any], method: Callable[..., Any]) -> bool:
    owner = getattr(fn, "__qualname__", "").rpartition(".")[0]
    is_method = inspect.isfunction(fn) and "self" in inspect.signature(fn).parameters
    return is_method and owner == method.__qualname__.rpartition(".")[0]


class ToolSource(ABC):
    """Tools whose schemas are only known once something is asked, such as an MCP server. It goes in `tools=[...]`."""

    @abstractmethod
    async def load(self) -> Sequence[Tool[..., Any]]:
        """The tools, ready to be offered to a model. Raises `ToolUnavailable`."""


def as_tool(fn: Callable[..., Any]) -> Tool[..., Any]:
    return fn if isinstance(fn, Tool) else Tool(fn)


class ToolDecorator(Protocol):
    @overload
    def __call__(self, fn: Callable[P, Coroutine[Any, Any, T]], /) -> Tool[P, T]: ...
    @overload
    def __call__(self, fn: Callable[P, T], /) -> Tool[P, T]: ...


@overload
def tool(fn: Callable[P, Coroutine[Any, Any, T]], /) -> Tool[P, T]: ...
@overload
def tool(fn: Callable[P, T], /) -> Tool[P, T]: ...
@overload
def tool(
    *,
    effect: EffectKind = "write",
    approval: bool | Callable[..., Any] | Approval = False,
    allow: Callable[..., Any] | None = None,
    undo: Callable[..., Any] | None = None,
    timeout: float | None = defaults.TOOL_TIMEOUT,
    name: str | None = None,
) -> ToolDecorator: ...
def tool(fn: Callable[..., Any] | None = None, /, **settings: Any) -> Any:
    """Mark a function, sync or async, as one that touches the world. It is always awaited.

    Args:
        effect: A "write" is never run again on the runtime's own decision. An "idempotent" write is safe to repeat
            with the same `ew.context().key`. A "read" is safe to repeat and to run in parallel.
        approval: Whether a person must approve each call, or a predicate on the arguments that says so.
        allow: Decides whether the call may run. It takes `principal` and any of the arguments, by name.
        undo: Compensates a finished call. It is given the tool's arguments by name, and its result.
        timeout: Seconds.
        name: What the model and the journal call it, if not the function's name.
    """
    return Tool(fn, **settings) if fn else lambda fn: Tool(fn, **settings)
