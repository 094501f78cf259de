"""Calls the small functions that users hand us: policies, predicates, guards and undos."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from edgewise.types.errors import UsageError

T = TypeVar("T")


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
