"""Runs an app under uvicorn, on an address that its `Access` allows."""

import asyncio
import os
import signal
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress

import uvicorn
from starlette.types import ASGIApp

from edgewise.runtime.serving import open_listener
from edgewise.server.access import Access

LAST_REQUESTS = 2  # seconds that open requests get once the app has drained; endless streams are then cut
OPEN_FILES = 10240
KEEP_ALIVE = 75  # seconds; longer than clients and proxies keep an idle connection, so that they close it first


def listen(
    app: ASGIApp,
    access: Access,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    ready: Callable[[str], None] = print,
    drain: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """Serve `app` until SIGINT or SIGTERM, and then return. `app` must have the `Guard` of `access` itself.

    Args:
        port: 0 takes any free one.
        ready: Is given the base URL, such as "http://127.0.0.1:8000", once requests are taken.
        drain: Is awaited after the signal, while the port is still open.

    Raises:
        UsageError: The address is not loopback and there is no auth, or it cannot be bound.
    """
    access.check_bind(host)
    _allow_more_sockets()
    listener, url = open_listener(host, port)

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            ready(url)

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            if drain:
                draining = asyncio.ensure_future(drain())
                while not (draining.done() or self.force_exit):  # a second Ctrl-C
                    await asyncio.wait([draining], timeout=0.1)
            await super().shutdown(sockets)
            if self.force_exit:  # as in a crash, since a tool's thread could hold up an ordinary exit
                os._exit(130)

    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        server_header=False,
        ws="none",
        timeout_keep_alive=KEEP_ALIVE,
        timeout_graceful_shutdown=LAST_REQUESTS,
    )
    # uvicorn raises the signal again once it has shut down, which would turn a clean stop into a death.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with closing(listener), suppress(KeyboardInterrupt):
            Server(config).run([listener])
    finally:
        signal.signal(signal.SIGTERM, previous)


def _allow_more_sockets() -> None:
    """A run in flight holds two, and the usual soft limit on open files is 1024, or 256 on macOS."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < OPEN_FILES:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, OPEN_FILES) if hard > 0 else OPEN_FILES, hard))
