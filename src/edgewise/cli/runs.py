"""`edgewise runs`: list stored runs and open questions, and delete what is no longer wanted."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Annotated, Any, get_args

import typer

import edgewise as ew
from edgewise.cli import output as out
from edgewise.cli.outcome import print_question
from edgewise.journal.store import RunInfo
from edgewise.types.trace import Status
from edgewise.types.wording import plural


def runs(
    status: Annotated[str | None, typer.Option(help=f"One of: {', '.join(get_args(Status))}.")] = None,
    flow: Annotated[str | None, typer.Option(help="Only this flow's runs.")] = None,
    principal: Annotated[str | None, typer.Option(help="Only this principal's runs.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most runs to list.")] = 20,
    waiting: Annotated[bool, typer.Option("--waiting", help="List the open questions instead.")] = False,
    delete: Annotated[str | None, typer.Option(metavar="ID", help="Delete this run.")] = None,
    forget: Annotated[
        str | None, typer.Option(metavar="PRINCIPAL", help="Delete their runs and conversations.")
    ] = None,
    prune: Annotated[
        float | None,
        typer.Option(metavar="DAYS", min=0, max=36500, help="Delete ended runs and conversations older than this."),
    ] = None,
    as_json: out.JsonFlag = False,
) -> None:
    """List runs, newest first, or delete some."""
    if (delete, forget, prune) != (None, None, None):
        if status or flow or principal or waiting:
            raise ew.UsageError("--delete, --forget and --prune take no filters.")
        age = None if prune is None else timedelta(days=prune)
        count = asyncio.run(ew.delete(delete, principal=forget, older_than=age))
        return out.print_json({"deleted": count}) if as_json else out.say(f"Deleted {plural(count, 'run')}.")
    if waiting:
        if status or flow:
            raise ew.UsageError("--waiting lists questions, and takes only --principal. Try --status waiting.")
        return _questions(asyncio.run(ew.waiting(principal=principal)), as_json)
    if status not in (None, *get_args(Status)):
        raise ew.UsageError(f"--status is one of: {', '.join(get_args(Status))}.")
    wanted: Any = status
    listed = asyncio.run(_with_spend(ew.runs(status=wanted, flow=flow, principal=principal, limit=limit)))
    if as_json:
        return out.print_json({"runs": listed})
    if not listed:
        out.say("No runs.")
        return out.say_which_store()
    rows = [
        (each.id, each.name, each.status, f"{datetime.fromtimestamp(each.created / 1000):%F %T}", out.spend(each.usage))
        for each in listed
    ]
    return out.print_table(("id", "flow", "status", "started", "tokens and cost"), rows)


async def _with_spend(listing: Awaitable[list[RunInfo]]) -> list[RunInfo]:
    """A listing has the spend as of a run's last stop, which one that is running or has crashed has not come to."""
    listed = await listing
    for info in listed:
        if info.status in ("running", "paused"):
            with suppress(ew.RunNotFound):
                info.usage = (await ew.get_run(info.id)).usage
    return listed


def _questions(questions: list[ew.Question], as_json: bool) -> None:
    if as_json:
        out.print_json({"questions": questions})
    elif not questions:
        out.say("Nothing waits.")
    for question in () if as_json else questions:
        print_question(question)
