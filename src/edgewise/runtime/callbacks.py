"""Calls the small functions that users hand us: policies, predicates, guards and undos."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from edgewise.types.errors import UsageError

T = TypeVar("T")


class Arguments(dict[str, Any]):
    """All of a call's arguments, for a policy's parameter that names none of them.

    A misspelt name would compare unequal to anything and so wave the call through, which is why that raises.
    """

    def _misused(self) -> UsageError:
        return UsageError(f"A policy has a parameter that is not an argument of its tool ({', '.join(self)}).")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, dict):
            raise self._misused()
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __bool__(self) -> bool:
        raise self._misused()


async def resolved(value: T | Awaitable[T]) -> T:
    return await value if inspect.isawaitable(value) else value


def fill(fn: Callable[..., Any], values: Mapping[str, Any], *others: Any) -> dict[str, Any]:
    """Arguments for `fn`: a parameter named as in `values` gets that value, and the rest get `others` in order."""
    filled: dict[str, Any] = {}
    spare = list(others)
    for name, parameter in inspect.signature(fn).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            return {**values, **filled}
        if name in values:
            filled[name] = values[name]
        elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL:
            if not spare:
                known = ", ".join(values) or "none"
                raise UsageError(f"{fn.__name__} takes `{name}`, which is not an argument of the tool ({known}).")
            filled[name] = spare.pop(0)
    return filled
