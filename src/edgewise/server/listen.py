"""Runs an app under uvicorn, on an address that its `Access` allows."""

import signal
import socket
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress

import uvicorn
from starlette.types import ASGIApp

from edgewise.server.access import Access
from edgewise.types.errors import UsageError

LAST_REQUESTS = 2  # seconds that open requests get once the app has drained; endless streams are then cut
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
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise UsageError(f"Cannot listen on {host}, port {port}: {error}. Pick another with --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # accepted connections inherit it
    url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            ready(url)

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            if drain:
                await drain()
            await super().shutdown(sockets)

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
