"""Helpers for asyncio's event loop."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

T = TypeVar("T")
Waiters = Sequence[asyncio.Future[None]]


def settle(waiters: Waiters, error: Exception | None = None) -> None:
    for waiter in waiters:
        if waiter.done():
            continue
        if error:
            waiter.set_exception(error)
        else:
            waiter.set_result(None)


class PerLoop(Generic[T]):
    """Makes one value for each event loop that asks, and closes it with that loop, so users need no tear-down call."""

    def __init__(self, make: Callable[[], T], close: Callable[[T], Awaitable[object]] | None = None) -> None:
        self._make, self._close = make, close
        self._values: dict[asyncio.AbstractEventLoop, tuple[T, AsyncGenerator[None, None]]] = {}

    def get(self) -> T:
        loop = asyncio.get_running_loop()
        if (found := self._values.get(loop)) is None:
            value = self._make()
            keeper = self._keep(loop, value)
            with suppress(StopIteration):
                keeper.asend(None).send(None)
            found = self._values[loop] = value, keeper
        return found[0]

    async def _keep(self, loop: asyncio.AbstractEventLoop, value: T) -> AsyncGenerator[None, None]:
        # Closing unfinished async generators is the only shutdown hook that asyncio.run offers.
        try:
            yield
        finally:
            del self._values[loop]
            if self._close:
                await self._close(value)
