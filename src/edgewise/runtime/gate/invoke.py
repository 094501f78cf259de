"""Runs a tool's own code, under its timeout, without blocking the event loop."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from threading import Thread
from typing import TYPE_CHECKING, Any

from edgewise.journal.store import Store
from edgewise.types.errors import StoreError

if TYPE_CHECKING:
    from edgewise.runtime.gate.tool_call import ToolCaller

# Its own pool, so that slow tools cannot starve the loop's default one, which also resolves host names.
_threads = ThreadPoolExecutor(256, thread_name_prefix="edgewise-tool")


class TimedOut(Exception):
    """The tool's own timeout, as opposed to a `TimeoutError` that its code raised."""


async def invoke(call: "ToolCaller") -> Any:
    """A sync tool leaves its `thread` on the call, since that runs on after a timeout or a cancellation."""
    tool = call.tool
    timer = asyncio.timeout(tool.timeout)
    try:
        async with timer:
            if tool.is_async:
                return await tool.fn(**call.values)
            call.thread = _threads.submit(contextvars.copy_context().run, partial(_call, tool.fn, call.values))
            result = await asyncio.wrap_future(call.thread)
            return await result if inspect.isawaitable(result) else result
    except TimeoutError:
        if timer.expired():
            raise TimedOut from None
        raise


def _call(fn: Callable[..., Any], values: dict[str, Any]) -> Any:
    try:
        return fn(**values)
    except StopIteration as error:  # an asyncio future cannot carry it
        raise RuntimeError("the tool raised StopIteration") from error


def running_lock(run_id: str, key: str) -> str:
    """The lock that is held while a timed-out write still runs."""
    return f"running:{run_id}:{key}"


async def hold_while_running(store: Store, lock: str, thread: Future[Any]) -> None:
    if await store.lock(lock):
        thread.add_done_callback(lambda _: Thread(target=_unlock, args=(store, lock)).start())


def _unlock(store: Store, lock: str) -> None:
    # The run's event loop may be gone by now, and the store closed, which has dropped the lock.
    with suppress(StoreError):
        asyncio.run(store.unlock(lock))
