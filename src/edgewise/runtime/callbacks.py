"""Calls the small functions that users hand us: policies, predicates, guards and undos."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from typing import Any, TypeVar

from edgewise.types.errors import UsageError
from edgewise.types.spelling import near_miss

T = TypeVar("T")


async def resolved(value: T | Awaitable[T]) -> T:
    return await value if inspect.isawaitable(value) else value


def is_complaint(verdict: object, check: Callable[..., Any]) -> bool:
    """Whether what a `check` returned is a no."""
    if not isinstance(verdict, bool | str | None):  # a list may hold what was found, or what is wrong
        raise UsageError(
            f"The check {getattr(check, '__name__', check)} returned {verdict!r:.80}, which could mean either. "
            "Return True or None to pass, and False or a complaint to fail."
        )
    return verdict is False or (isinstance(verdict, str) and verdict != "")


def arity(fn: Callable[..., Any]) -> int:
    """How many values to pass `fn`: one, or more if it has parameters that need them."""
    return max(1, len(list(unfilled(fn, ()))))


def unfilled(fn: Callable[..., Any], known: Collection[str]) -> Iterator[str]:
    """The parameters of `fn` that need a value, and are not among `known`."""
    for name, p in inspect.signature(fn).parameters.items():
        if name not in known and p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            yield name


def by_name(fn: Callable[..., Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `values` that `fn` takes: all of them if it has `**kwargs`."""
    parameters = inspect.signature(fn).parameters
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return {name: value for name, value in values.items() if takes_all or name in parameters}


def check_policy(policy: Callable[..., Any], tool: str, arguments: Collection[str]) -> None:
    """A misspelt parameter that was given any value at all could wave a call through."""
    for name in unfilled(policy, {*arguments, "principal", "args"}):
        known = ", ".join([*arguments, "principal"])
        raise UsageError(f"A policy of {tool} takes `{name}`. It may take {known}, or args for all the arguments.")


async def ask_policy(policy: Callable[..., Any], tool: str, values: dict[str, Any], principal: Any) -> Any:
    check_policy(policy, tool, values)
    extras = {"args": values} if "args" in unfilled(policy, values) else {}
    # `principal` is always the real one, even if the tool has an argument of that name.
    return await resolved(policy(**by_name(policy, values | extras | {"principal": principal})))


def result_parameter(undo: Callable[..., Any], tool: str, arguments: Collection[str]) -> str | None:
    """The one parameter of an undo that is no argument of its tool, and so takes the tool's result."""
    spare = list(unfilled(undo, {*arguments, "self"}))
    # `reservation` beside `reservation_id` is a fair name for the result, and `resrevation_id` is not.
    unused = [name for name in set(arguments) - {*inspect.signature(undo).parameters} if spare and spare[0] not in name]
    if len(spare) > 1 or (unused and near_miss(spare[0], unused)):
        raise UsageError(
            f"The undo of {tool} takes {' and '.join(spare)}, but the tool's arguments are "
            f"{', '.join(arguments) or 'none'}. It may take those by name, and one more, such as `result`."
        )
    return spare[0] if spare else None
