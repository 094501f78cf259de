"""`edgewise mcp`: serve a file's flows and tools to MCP clients."""

import asyncio
import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from edgewise.cli.output import ModelOption, prints_to_stderr, say
from edgewise.cli.served import server_for
from edgewise.types.errors import UsageError


def mcp(
    targets: Annotated[list[str], typer.Argument(help="FILE.py or module for its flows, or FILE.py:NAME for one.")],
    port: Annotated[int | None, typer.Option(help="Serve streamable HTTP on this port. Default: stdio.")] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    tokens: Annotated[Path | None, typer.Option(help='For HTTP, a JSON file: {"NAME": {"token": "..."}}.')] = None,
    principal: Annotated[str | None, typer.Option(help="For stdio, who the runs act for.")] = None,
    model: ModelOption = None,
) -> None:
    """Serve flows, agents and tools as an MCP server. A file's tools are served if named, or if it has no flow."""
    from edgewise.runtime.serving import read_tokens

    if (port is None) != (tokens is None):
        raise UsageError('HTTP needs both --port and --tokens FILE, which is JSON, as {"NAME": {"token": "..."}}.')
    if tokens and principal:
        raise UsageError("--principal is for stdio. Over HTTP, each token has its own.")
    with prints_to_stderr(True):  # stdout may be the connection
        server = server_for(targets, model)

    async def serve() -> None:
        if port is None or tokens is None:
            return await server.serve_stdio(principal=principal)
        stop = asyncio.Event()
        with suppress(NotImplementedError):  # on Windows
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        async with server.listening(tokens=read_tokens(tokens), host=host, port=port) as url:
            say(f"Serving {server.name} at {url}", err=True)
            await stop.wait()
        return None

    with suppress(KeyboardInterrupt):
        asyncio.run(serve())
