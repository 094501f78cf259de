"""Runs a tool's own code, under its timeout, without blocking the event loop."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from threading import Thread
from typing import Any

from edgewise.journal.store import Store

# Its own pool, so that slow tools cannot starve the loop's default one, which also resolves host names.
_threads = ThreadPoolExecutor(256, thread_name_prefix="edgewise-tool")


class TimedOut(Exception):
    """`thread` is the call that is still running, since a thread cannot be stopped."""

    def __init__(self, thread: Future[Any] | None = None) -> None:
        self.thread = thread


async def invoke(fn: Callable[..., Any], values: dict[str, Any], is_async: bool, timeout: float | None) -> Any:
    thread = None
    timer = asyncio.timeout(timeout)
    try:
        async with timer:
            if is_async:
                return await fn(**values)
            thread = _threads.submit(contextvars.copy_context().run, partial(_call, fn, values))
            result = await asyncio.wrap_future(thread)
            return await result if inspect.isawaitable(result) else result
    except TimeoutError:
        if timer.expired():
            raise TimedOut(thread) from None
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
        # The run's event loop may be gone by then, so the lock is given up from a loop of its own.
        thread.add_done_callback(lambda _: Thread(target=asyncio.run, args=(store.unlock(lock),)).start())
