"""`edgewise worker`, `cluster` and `copy`: the commands for running on more than one machine."""

import asyncio
import logging
import os
import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from edgewise.cli import output as out
from edgewise.journal import open_store
from edgewise.journal.sqlite.file import private_folder
from edgewise.journal.sqlite.store import SqliteStore
from edgewise.runtime.driving.loading import load_module, runnables
from edgewise.types.errors import UsageError
from edgewise.types.extras import needs


def worker(
    files: Annotated[list[str], typer.Argument(metavar="FILE.py...", help="The files or modules with the flows.")],
    concurrency: Annotated[int, typer.Option(min=1, help="The most runs at a time.")] = 100,
    grace: Annotated[float, typer.Option(min=0, help="Seconds that calls in flight get, on SIGTERM.")] = 25,
) -> None:
    """Drive the runs that callers hand over, through EDGEWISE_TEMPORAL and a Postgres EDGEWISE_STORE."""
    if not (address := os.environ.get("EDGEWISE_TEMPORAL")):
        raise UsageError("A worker needs EDGEWISE_TEMPORAL=HOST:PORT. `edgewise cluster` starts one for development.")
    with needs("cluster"):
        from edgewise.cluster.temporal import Temporal
        from edgewise.cluster.worker import Worker
    found = [each for file in files for each in runnables(load_module(file)).values() if each.kind != "tool"]
    if not found:
        raise UsageError(f"There is no flow in {', '.join(files)}. Mark a function with @ew.flow.")
    log = logging.getLogger("edgewise.cluster")
    log.setLevel(logging.INFO)
    if not log.hasHandlers():
        log.addHandler(_Terminal())

    async def work() -> None:
        link, stop, loop = await Temporal.connect(open_store(), address), asyncio.Event(), asyncio.get_running_loop()
        _on_termination(lambda: loop.call_soon_threadsafe(stop.set))
        log.info("Working on queue %s: %s", link.queue, ", ".join(each.name for each in found))
        await Worker(link, concurrency).run(stop, grace)

    asyncio.run(work())


def cluster(
    folder: Annotated[Path, typer.Option("--dir", help="Where its data is kept.")] = Path(".edgewise/cluster"),
    postgres_port: Annotated[int, typer.Option(help="On 127.0.0.1.")] = 5433,
    temporal_port: Annotated[int, typer.Option(help="On 127.0.0.1.")] = 7233,
) -> None:
    """Run Postgres and Temporal on this machine, for development, until Ctrl-C."""
    from edgewise.cluster.local import LocalPostgres, LocalTemporal

    private_folder(folder.parent)
    private_folder(folder)
    stop = threading.Event()
    _on_termination(stop.set)
    temporal = LocalTemporal(folder, temporal_port)
    postgres = LocalPostgres(folder / "postgres", postgres_port)
    with ExitStack() as started:
        for server in (temporal, postgres):
            server.start()
            started.callback(server.stop)
        out.say(f"export EDGEWISE_STORE={postgres.url()}\nexport EDGEWISE_TEMPORAL={temporal.address}")
        out.say("Set those in another terminal, and start `edgewise worker FILE.py`. Ctrl-C stops this.", err=True)
        while not stop.wait(0.5):  # on Windows, a wait without a timeout ignores Ctrl-C
            pass


def copy(
    source: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A SQLite store.")],
    target: Annotated[str, typer.Argument(envvar="EDGEWISE_STORE", help="A Postgres URL.")],
    as_json: out.JsonFlag = False,
) -> None:
    """Copy every run and conversation of a SQLite store into Postgres. Waiting runs can be answered there."""
    with needs("postgres"):
        from edgewise.journal.postgres import transfer
        from edgewise.journal.postgres.store import PostgresStore
    if "://" not in target or not isinstance(postgres := open_store(target), PostgresStore):
        raise UsageError("Give the Postgres URL to copy into, or set EDGEWISE_STORE to it.")
    copied = transfer.copy(SqliteStore(str(source)), postgres)
    if as_json:
        return out.print_json(copied)
    return out.say(
        f"Copied {copied.runs} runs and {copied.conversation_turns} conversation turns; {copied.already_there} runs "
        f"were there already. Stop using {source}: a run that is resumed in both stores makes its writes twice."
    )


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        out.say(record.getMessage(), err=True, fg="yellow" if record.levelno > logging.INFO else None)


def _on_termination(stop: Callable[[], object]) -> None:
    """The first SIGTERM or Ctrl-C asks to stop, and a second one ends the process at once."""

    def handle(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)
