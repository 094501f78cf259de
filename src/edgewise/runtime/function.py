"""What flows and tools share: a Python function whose annotations describe its arguments and its result."""

import copy
import functools
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ParamSpec, Self, TypeVar

from edgewise.runtime.driving.entries import entry_of, register
from edgewise.runtime.runnable import Options, Runnable
from edgewise.runtime.typed.shapes import Shape, restore
from edgewise.runtime.typed.signature import Parameters, Signature, local_names
from edgewise.types.errors import UsageError

P = ParamSpec("P")
T = TypeVar("T")


class Function(Runnable[P, T]):
    def __init__(self, fn: Callable[P, Any], options: Options, name: str | None = None) -> None:
        if isinstance(fn, Runnable) or not callable(fn):
            raise UsageError(f"@ew.{self.kind} goes on a plain function, not on {fn!r}.")
        inner = fn.func if isinstance(fn, functools.partial) else fn
        functools.update_wrapper(self, inner, updated=())
        self.fn, self.options = fn, options
        self.name = name or getattr(inner, "__name__", type(fn).__name__)
        self._locals = local_names(fn)
        self._built: list[Signature] = []  # shared with the copies that `using` makes
        self.entry = entry_of(fn)
        register(self)

    @property
    def signature(self) -> Signature:
        """Built at first use, when the names in the annotations exist."""
        if not self._built:
            self._built.append(Signature(self.fn, self.name, self._locals))
        return self._built[0]

    @cached_property
    def parameters(self) -> Parameters:
        return self.signature

    @cached_property
    def result(self) -> Shape:  # type: ignore[override]
        return self.signature.result

    @cached_property
    def description(self) -> str:
        return self.signature.description

    def __set_name__(self, owner: type, name: str) -> None:
        self._attribute = name

    def __get__(self, instance: object, owner: type | None = None) -> "Self | Any":
        """As a method, it is bound to its instance, which is never stored."""
        if instance is None or getattr(self, "_attribute", "") != self.fn.__name__ or "." not in self.fn.__qualname__:
            return self
        bound = vars(instance)[self._attribute] = self.bound_to(instance)
        return bound

    def bound_to(self, instance: object) -> Self:
        bound = copy.copy(self)
        bound.fn, bound.entry, bound._built = self.fn.__get__(instance), None, []
        return bound

    async def prepare(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return self.parameters.bind(args, kwargs)

    def dump_input(self, given: dict[str, Any]) -> bytes:
        return self.parameters.dump(given)

    def load_input(self, data: bytes) -> dict[str, Any]:
        return restore(self.parameters.parse, self.parameters.dump, data, f"the arguments of {self.name}")
