"""What `edgewise eval` and `edgewise compare` share: their options, and how they run trials and print tables."""

import asyncio
import os
import re
import secrets
import shlex
import sys
import time
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from edgewise.cli import output as out
from edgewise.cli.output import brief, say
from edgewise.journal.sqlite.file import private_folder
from edgewise.types.errors import UsageError

if TYPE_CHECKING:
    from edgewise.evals import Suite, Trial
    from edgewise.evals.display.tables import Table

T = TypeVar("T")
SuiteArgument = Annotated[
    str | None, typer.Argument(metavar="[SUITE]", help="A .py, .yaml, .json or .jsonl file, or FILE.py:NAME.")
]
Trials = Annotated[int | None, typer.Option(min=1, help="Runs of each case. Default: the suite's, or 1.")]
CaseIds = Annotated[list[str] | None, typer.Option("--case", metavar="ID", help="Only this case. Can be repeated.")]
Concurrency = Annotated[int | None, typer.Option(min=1, help="Trials at once. Default: 8, or 1 on a local: model.")]
MaxUsd = Annotated[float | None, typer.Option(help="The most that all the trials may cost together.")]
Out = Annotated[Path | None, typer.Option("--out", metavar="FILE", help="A new file for the results.")]
Resume = Annotated[Path | None, typer.Option(metavar="FILE", help="Run the trials that this results file lacks.")]
JudgeModel = Annotated[str | None, typer.Option(help="The model for `judge` criteria. Default: the suite's model.")]


def refuse(mode: str, **options: Any) -> None:
    if name := next((name for name, value in options.items() if value), None):
        raise UsageError(f"{name if name.isupper() else '--' + name.replace('_', '-')} does not go with {mode}.")


def suite_of(where: str | None, flows: Sequence[str], builds: Sequence[str], cases: Sequence[str] | None) -> "Suite":
    from edgewise.evals import Suite, load_suite

    suite = load_suite(where) if where else Suite()
    suite = suite.with_builds(*builds, *flows) if builds or flows else suite
    return suite.only(*cases) if cases else suite


def run_trials(start: Callable[..., Coroutine[Any, Any, T]], suite: "Suite", to: Path | None, resume: Path | None) -> T:
    """Results always go to a file, so that an interruption loses nothing that was paid for."""
    if not (to or resume):
        private_folder(Path(".edgewise"))
        stem = re.sub(r"[^\w.-]+", "-", suite.name)[:60]
        to = Path(".edgewise", "evals", f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}.jsonl")
    done, shown = 0, time.monotonic()

    def progress(trial: "Trial") -> None:
        nonlocal done, shown
        done += 1
        if time.monotonic() - shown >= 1:
            shown = time.monotonic()
            verdict = "passed" if trial.passed else "failed"
            say(f"  {done} done; {brief(trial.build)} {verdict} {brief(trial.case)}", err=True, dim=True)

    try:
        return asyncio.run(start(out=to, resume=resume, on_trial=progress))
    except KeyboardInterrupt:
        say(f"Interrupted. {how_to_resume(resume or to)}", err=True)
        sys.exit(130)


def how_to_resume(path: Path | None) -> str:
    return f"To go on, run it again with --resume {shlex.quote(os.fspath(path or ''))}"


def print_tables(tables: Sequence["Table"]) -> None:
    for table in tables:
        say(f"\n{table.title}", fg="cyan", bold=True)
        out.print_table(table.header, [[brief(cell, 200) for cell in row] for row in table.rows])
        if table.note:
            say(table.note, dim=True)
