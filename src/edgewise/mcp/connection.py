"""One connection to an MCP server, held in a task of its own.

The SDK's context managers wrap every exception in a group, and must end in the task that began them. Held apart, they
never enclose a run's code, so its failures and its suspension pass unchanged.
"""

import asyncio
import contextvars
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
import mcp
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from edgewise.models.wire.schemas import standard

CONNECT_TIMEOUT = 10.0  # seconds to open a socket
EVENT_BYTES = 32 * 2**20  # of one message in an event stream

Transport = AbstractAsyncContextManager[Any]


class TurnedAway(httpx2.RequestError):
    """An HTTP status by which a server says that it did not look at the request."""


class Connection:
    """`transport` is given a function to call when the other side is gone."""

    def __init__(self, transport: Callable[[Callable[[], None]], Transport], timeout: float) -> None:
        self._closing, self._settled = asyncio.Event(), asyncio.Event()
        self._outcome: mcp.Client | Exception = ConnectionError("the connection was closed")
        # An empty context, so that the task keeps no run alive.
        self._task = asyncio.create_task(self._hold(transport, timeout), context=contextvars.Context())

    @property
    def is_open(self) -> bool:
        return not self._closing.is_set()

    def holds(self, client: mcp.Client) -> bool:
        return self._outcome is client

    async def client(self) -> mcp.Client:
        await self._settled.wait()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome

    async def close(self) -> None:
        self._closing.set()
        if not self._settled.is_set():
            self._task.cancel()
        await asyncio.wait([self._task])

    async def _hold(self, transport: Callable[[Callable[[], None]], Transport], timeout: float) -> None:
        try:
            with anyio.fail_after(timeout) as greeting:
                # A result that strays from the server's own schema is still the result of a write that happened.
                settings: dict[str, Any] = {"cache": None, "validate_tool_results": False, "middleware": [_tidy]}
                async with mcp.Client(transport(self._closing.set), **settings) as client:
                    greeting.deadline = float("inf")
                    self._outcome = client
                    self._settled.set()
                    with suppress(asyncio.CancelledError):  # the loop is ending: stop the server in good order
                        await self._closing.wait()
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            if not self._settled.is_set():
                self._outcome = error
        finally:
            self._closing.set()
            self._settled.set()


async def _tidy(message: Any, call_next: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
    """Standardise a listing's schemas before the SDK reads them: it refuses all the tools over one loose schema."""
    result = await call_next(message)
    for tool in result.get("tools", ()) if message.method == "tools/list" else ():
        for field, missing in (("inputSchema", {}), ("outputSchema", None)):
            schema = tool.pop(field, None)
            if (schema := schema if isinstance(schema, dict) else missing) is not None:
                tool[field] = standard(schema)
    return result


@asynccontextmanager
async def over_stdio(server: mcp.StdioServerParameters, gone: Callable[[], None]) -> AsyncIterator[Any]:
    """The SDK's transport, watched for the server's exit: a write sent to a dead one would have no known outcome."""
    relay, received = anyio.create_memory_object_stream[Any]()

    async def watch(messages: Any) -> None:
        with relay, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in messages:
                await relay.send(message)
        gone()

    # The real stderr, since a notebook's or a test runner's has no file descriptor to hand on.
    async with stdio_client(server, sys.__stderr__ or sys.stderr) as (read, write), anyio.create_task_group() as group:
        group.start_soon(watch, read)
        with received:
            yield received, write
        group.cancel_scope.cancel()


@asynccontextmanager
async def over_http(url: str, headers: dict[str, str]) -> AsyncIterator[Any]:
    async def notice_refusal(response: httpx2.Response) -> None:
        # The SDK reports these as it does a 500, which leaves the outcome of a write unknown.
        if response.request.method == "POST" and response.status_code in (401, 403, 413, 429):
            hint = ", so check token=" if response.status_code in (401, 403) else ""
            raise TurnedAway(f"it answered HTTP {response.status_code}{hint}")

    http = httpx2.AsyncClient(
        headers=headers,
        timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT),  # each tool has a timeout of its own
        event_hooks={"response": [notice_refusal]},
    )
    async with (
        http,
        streamable_http_client(
            url, http_client=http, max_sse_event_size=EVENT_BYTES, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


def was_not_sent(error: Exception) -> bool:
    """Whether a request surely never reached a tool."""
    return isinstance(error.__cause__, TurnedAway | httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.PoolTimeout)
