"""`edgewise ui`: the trace viewer and the review inbox, on any store."""

import os
from pathlib import Path
from typing import Annotated

import typer

from edgewise.cli import output as out
from edgewise.cli.serve import AllowHost, Host, Port, TokensFile
from edgewise.types.errors import UsageError


def ui(
    store: Annotated[
        str | None, typer.Option(metavar="PATH|URL", help="A SQLite file or a Postgres URL. Default: EDGEWISE_STORE.")
    ] = None,
    host: Host = "127.0.0.1",
    port: Port = 8400,
    tokens: TokensFile = None,
    allow_host: AllowHost = None,
    as_json: out.JsonFlag = False,
) -> None:
    """See runs in a browser, and answer their questions."""
    from edgewise.journal import open_store
    from edgewise.server.access import Access, Tokens
    from edgewise.server.listen import listen
    from edgewise.server.ui import viewer

    if store is not None:
        if "://" not in store and not Path(store).expanduser().is_file():
            raise UsageError(f"There is no store at {store}. A project keeps its runs in .edgewise/runs.db.")
        os.environ["EDGEWISE_STORE"] = store
    access = Access(Tokens.from_file(tokens) if tokens else None, hosts=allow_host or ())
    access.check_bind(host)
    open_store()

    def ready(url: str) -> None:
        if as_json:
            return out.print_json({"url": f"{url}/ui/"})
        return out.say(f"The runs are at {url}/ui/ (Ctrl-C stops the viewer)", err=True, bold=True)

    listen(viewer(access), access, host=host, port=port, ready=ready)
