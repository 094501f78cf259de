"""`edgewise batch`: run a flow over the rows of a file or a table."""

import asyncio
import gc
import os
import shlex
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

import edgewise as ew
from edgewise.cli import output
from edgewise.cli.output import JsonFlag, ModelOption, brief, dollars, say
from edgewise.runtime.driving.loading import load
from edgewise.types.wording import plural

if TYPE_CHECKING:
    from edgewise.batch import Estimate, Job, Problem, Report

LISTED = 20  # problems, without --json
LOG_SECONDS = 60  # between lines of progress, where there is no terminal for a bar
INTERRUPTED = 130


def batch(
    flow: Annotated[str, typer.Argument(help="FILE.py:NAME or module:NAME. Columns fill its parameters by name.")],
    input: Annotated[str, typer.Argument(help="A .csv, .tsv, .jsonl or .xlsx file, a SQLite file or a Postgres URL.")],
    key: Annotated[str, typer.Option(metavar="COLUMN", help="The column that identifies a row.")],
    into: Annotated[str, typer.Option(metavar="COLUMN", help="The column for the results.")],
    out: Annotated[str | None, typer.Option(metavar="FILE", help="Write this file. Default: update INPUT.")] = None,
    table: Annotated[str | None, typer.Option(help="The table, where INPUT is a database.")] = None,
    where: Annotated[str | None, typer.Option(metavar="SQL", help="A condition that chooses its rows.")] = None,
    column: Annotated[
        list[str] | None, typer.Option(metavar="PARAMETER=COLUMN", help="Fill a parameter from another column.")
    ] = None,
    model: ModelOption = None,
    price: output.PriceOption = None,
    principal: Annotated[str | None, typer.Option(help="Who the runs act for.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the input and print the bill.")] = False,
    max_usd: Annotated[float | None, typer.Option(help="The most to spend, over all rows.")] = None,
    concurrency: Annotated[int | None, typer.Option(help="The most rows in flight. Default: adapts.")] = None,
    limit: Annotated[int | None, typer.Option(help="Run at most this many rows.")] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="KEY", help="Run only this row. Can be repeated.")] = None,
    redo: Annotated[bool, typer.Option("--redo", help="Redo results of another prompt or model.")] = False,
    redo_all: Annotated[bool, typer.Option("--redo-all", help="Redo all of this job's results.")] = False,
    sheet: Annotated[str | None, typer.Option(help="The workbook's sheet, if several have the key.")] = None,
    encoding: Annotated[str | None, typer.Option(help="INPUT's encoding. Default: detected.")] = None,
    separator: Annotated[str | None, typer.Option(help="INPUT's separator. Default: detected.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a flow on each row, and write the results to a column.

    Run it again, and it pays only for the rows that are unfinished or changed. It never replaces a value that it
    did not write.
    """
    from edgewise.batch import Job

    pairs = [pair.partition("=") for pair in column or ()]
    if not all(name and source for name, _, source in pairs):
        raise ew.UsageError("Write --column as PARAMETER=COLUMN.")
    with output.prints_to_stderr(as_json):
        job = Job(
            load(flow).using(model=_priced(model, price) if price else model, principal=principal),  # type: ignore[arg-type]  # Job refuses an agent
            input,
            key=key,
            into=into,
            out=out,
            table=table,
            where=where,
            columns={name: source for name, _, source in pairs},
            only=only or (),
            limit=limit,
            redo="all" if redo_all else "stale" if redo else None,
            concurrency=concurrency,
            max_usd=max_usd,
            sheet=sheet,
            encoding=encoding,
            separator="\t" if separator == r"\t" else separator,
        )
        stop = asyncio.Event()
        gc.set_threshold(20_000)  # at the default of 700, it spends its time looking at the rows in flight
        result = asyncio.run(job.estimate()) if dry_run else asyncio.run(_run(job, stop))
    _finish(result, as_json, stop.is_set())


def _priced(model: str | None, price: str) -> ew.Model:
    if not (name := model or os.environ.get("EDGEWISE_MODEL")):
        raise ew.UsageError("--price needs the model that it is for. Give --model.")
    return ew.Model(name, price=output.read_price(price))


def _finish(result: "Estimate | Report", as_json: bool, interrupted: bool) -> None:
    from edgewise.batch import Estimate

    if as_json:
        output.print_json(result)
    else:
        stopped = "" if isinstance(result, Estimate) else result.stopped or ""
        _print_problems([problem for problem in result.problems if problem.reason not in stopped])
        _print_estimate(result) if isinstance(result, Estimate) else _print_report(result)
        if result.stale:
            say(f"{result.stale:,} kept results came from another prompt or model. Redo them with --redo.", fg="yellow")
    if isinstance(result, Estimate):
        return
    if result.stopped:
        say(
            f"Stopped: {result.stopped}\nWhat is done is kept, and the next run goes on from there.", err=True, fg="red"
        )
        raise typer.Exit(
            INTERRUPTED if interrupted else output.WRONG_USE if result.fault == "UsageError" else output.FAILED
        )
    raise typer.Exit(output.FAILED if result.failed else output.WAITING if result.waiting else output.DONE)


async def _run(job: "Job", stop: asyncio.Event) -> "Report":
    loop = asyncio.get_running_loop()

    def on_signal(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(stop.set)
        loop.call_soon_threadsafe(lambda: say("Stopping. Press Ctrl-C again to quit at once.", err=True))

    before = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with _progress() as show:
            waits = "Another job is writing there. Waiting for it to end."
            return await job.run(on_progress=show, on_wait=lambda: say(waits, err=True), stop=stop)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _progress() -> Iterator[Callable[["Report"], None]]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.BarColumn(20),
        progress.MofNCompleteColumn(),
        "{task.description}",
        progress.TimeRemainingColumn(),
    )
    bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False)
    task, first, logged = bar.add_task(""), None, 0.0

    def show(report: "Report") -> None:
        nonlocal first, logged
        first = first or report
        ran, seconds = first.unfinished - report.unfinished, report.seconds - first.seconds
        rate = f"{seconds / ran:.1f} s a row" if 0 < ran < seconds else f"{ran / max(seconds, 0.1):,.1f} rows/s"
        text = f"{rate}, {dollars(report.usage.usd)}, {report.failed:,} failed"
        bar.update(task, total=first.to_run, completed=ran, description=f"{text}, left:")
        if sys.stderr.isatty():
            bar.start()
            bar.refresh()
        elif seconds > logged + LOG_SECONDS and ran:
            logged = seconds
            say(f"{ran:,}/{first.to_run:,} {text}, {report.to_run * seconds / ran / 60:.0f} min left", err=True)

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()


def _print_problems(problems: "list[Problem]") -> None:
    for problem in problems[:LISTED]:
        run = f" (run {problem.run})" if problem.run and problem.status == "failed" else ""
        say(f"{problem.status}  {brief(problem.key, 40)}  {brief(problem.reason, 300)}{run}", fg="yellow")
        for question in problem.questions:
            say(f"  edgewise answer {shlex.quote(question)} JSON")
    if len(problems) > LISTED:
        say(f"... and {len(problems) - LISTED:,} more, which --json lists.")


def _print_report(report: "Report") -> None:
    counts = {name: getattr(report, name) for name in ("done", "failed", "waiting", "skipped", "unfinished")}
    listed = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count or name == "done")
    say(f"{plural(report.rows, 'row')}: {listed}", bold=True)
    if report.skipped:
        say(f"Skipped: {report.kept:,} kept from an earlier job, {report.filled:,} filled by someone else")
    say(f"{plural(report.usage.calls, 'model call')}, {output.spend(report.usage)}, {report.seconds:,.1f} s")
    if report.failed and not report.stopped:
        say("The same command retries just the failed rows. For one alone, add --only KEY.")


def _print_estimate(estimate: "Estimate") -> None:
    failed = f", {estimate.failed:,} that cannot run" if estimate.failed else ""
    say(f"{plural(estimate.rows, 'row')}: {estimate.to_run:,} to run, {estimate.skipped:,} skipped{failed}", bold=True)
    for name, usd, basis in (
        ("Expected", estimate.expected_usd, estimate.expected_basis),
        ("Worst", estimate.worst_usd, estimate.worst_basis),
    ):
        say(f"{name} bill: {'unknown' if usd is None else dollars(usd)} ({basis})")
