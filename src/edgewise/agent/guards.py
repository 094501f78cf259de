"""Guards are plain functions of text: they return it, return it masked, or raise `ew.Blocked`."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from msgspec import structs

from edgewise.runtime.callbacks import resolved
from edgewise.types.errors import UsageError
from edgewise.types.messages import Message

Guard = Callable[[str], str | Awaitable[str]]


async def guarded(guard: Guard, text: str) -> str:
    masked: object = await resolved(guard(text))
    if not isinstance(masked, str):
        raise UsageError(f"A guard returns the text to let through, or raises ew.Blocked, but one returned {masked!r}.")
    return masked


async def guard_messages(guard: Guard, messages: Sequence[Message]) -> tuple[Message, ...]:
    return tuple([structs.replace(m, text=await guarded(guard, m.text)) if m.text else m for m in messages])


async def guard_data(guard: Guard, data: Any) -> Any:
    """JSON data with each string in it guarded."""
    if isinstance(data, list):
        return [await guard_data(guard, item) for item in data]
    if isinstance(data, dict):
        return {name: await guard_data(guard, value) for name, value in data.items()}
    return await guarded(guard, data) if isinstance(data, str) else data
