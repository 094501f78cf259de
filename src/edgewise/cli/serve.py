"""`edgewise serve`: a file's flows over HTTP."""

import logging
import os
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec import json

from edgewise.cli import output as out
from edgewise.cli.served import app_for, load_object
from edgewise.types.errors import UsageError
from edgewise.types.wording import plural

Host = Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs auth.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")]
TokensFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help='Turns auth on. JSON: {"NAME": {"token": "...", "roles": [...]}}')
]
AllowHost = Annotated[list[str] | None, typer.Option(metavar="NAME", help="A name that clients reach the server by.")]


def _count(help: str) -> Any:
    return typer.Option(min=1, metavar="N", help=help)


def serve(
    files: Annotated[list[str], typer.Argument(help="FILE.py or module for its flows, or FILE.py:NAME for one.")],
    host: Host = "127.0.0.1",
    port: Port = 8000,
    tokens: TokensFile = None,
    auth: Annotated[
        str | None, typer.Option(metavar="FILE.py:NAME", help="A FastAPI dependency that gives the principal.")
    ] = None,
    allow_host: AllowHost = None,
    allow_origin: Annotated[list[str] | None, typer.Option(metavar="URL", help="A site that may call it.")] = None,
    model: out.ModelOption = None,
    max_runs: Annotated[int | None, _count("Runs in flight before 503. Default: 2000.")] = None,
    max_runs_each: Annotated[int | None, _count("One principal's runs in flight before 429. Default: 1000.")] = None,
    max_body: Annotated[int | None, _count("Bytes in a request before 413. Default: 1048576.")] = None,
    drain: Annotated[
        float | None, typer.Option(min=0, metavar="SECONDS", help="Time for runs to finish at shutdown. Default: 20.")
    ] = None,
    prune: Annotated[
        float | None,
        typer.Option(min=0, max=36500, metavar="DAYS", help="Hourly, delete ended runs and conversations this old."),
    ] = None,
    as_json: out.JsonFlag = False,
) -> None:
    """Serve flows over HTTP, and resume the runs that an earlier server left unfinished."""
    from edgewise.journal import open_store
    from edgewise.server import Tokens
    from edgewise.server.listen import listen

    if tokens and auth:
        raise UsageError("Give --tokens or --auth, not both.")
    settings: dict[str, Any] = {
        "hosts": allow_host,
        "origins": allow_origin,
        "model": model,
        "max_runs": max_runs,
        "max_runs_each": max_runs_each,
        "max_body": max_body,
        "drain": drain,
        "keep": None if prune is None else timedelta(days=prune),
    }
    with out.prints_to_stderr(as_json):
        settings["auth"] = Tokens.from_file(tokens) if tokens else load_object(auth) if auth else None
        app = app_for(files, {name: value for name, value in settings.items() if value is not None})
    open_store()  # so that a store that will not open is an error message, and not a traceback
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    flows = list(app.service.catalog.flows)

    def ready(url: str) -> None:
        if as_json:
            os.write(stdout, json.encode({"url": url, "flows": flows}) + b"\n")
            return
        out.say(f"Serving at {url}, with the runs at /ui/ and the API described at /docs", err=True, bold=True)
        out.say("\n".join(f"  POST /flows/{name}" for name in flows), err=True)

    async def stop() -> None:
        if count := len(app.service.jobs):
            out.say(f"Waiting for {plural(count, 'run')} to finish. Ctrl-C stops at once.", err=True)
        await app.drain()

    with out.prints_to_stderr(as_json) as stdout:
        listen(app, app.access, host=host, port=port, ready=ready, drain=stop)
