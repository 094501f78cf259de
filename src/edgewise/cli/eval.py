"""`edgewise eval`, and what `edgewise compare` shares with it."""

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
from edgewise.cli.output import JsonFlag, ModelOption, brief, say
from edgewise.journal.sqlite.file import private_folder
from edgewise.types.errors import UsageError

if TYPE_CHECKING:
    from edgewise.evals import Report, Suite, Trial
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


def eval(
    suite: SuiteArgument = None,
    traces: Annotated[Path | None, typer.Option(metavar="FILE", help="Score recorded runs, and run no flow.")] = None,
    flow: Annotated[str | None, typer.Option(metavar="FILE.py:NAME", help="The flow, if not the suite's.")] = None,
    build: Annotated[str | None, typer.Option(metavar="NAME", help="Which of the suite's builds to run.")] = None,
    case: CaseIds = None,
    trials: Trials = None,
    model: ModelOption = None,
    judge_model: JudgeModel = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Fail only if worse than these results.")
    ] = None,
    min_pass: Annotated[float | None, typer.Option(min=0, max=1, help="Fail if pass^1 is lower.")] = None,
    max_usd: MaxUsd = None,
    concurrency: Concurrency = None,
    to: Out = None,
    resume: Resume = None,
    skip_bad_lines: Annotated[bool, typer.Option("--skip-bad-lines", help="Score the rest of a trace file.")] = False,
    record: Annotated[str | None, typer.Option(metavar="ID", help="Write a stored run as an offline test.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a suite of cases, or score a trace file, and report pass^k, cost and latency."""
    from edgewise import evals

    if record:
        refuse("--record", SUITE=suite, traces=traces, baseline=baseline, resume=resume)
        return _record(record, to, flow, as_json)
    if not (suite or traces):
        raise UsageError("Give a suite, or --traces FILE, or --record ID.")
    with out.prints_to_stderr(as_json):
        chosen = suite_of(suite, [flow] if flow else [], [build] if build else [], case)
        chosen = chosen.but(trials=trials, min_pass=min_pass, judge_model=judge_model, model=model)
        if traces:
            refuse("--traces", flow=flow, build=build, case=case, trials=trials, resume=resume)
            settings: dict[str, Any] = {"baseline": baseline, "out": to, "max_usd": max_usd}
            report = asyncio.run(evals.score_traces(traces, chosen, skip_bad_lines=skip_bad_lines, **settings))
        else:
            settings = {"baseline": baseline, "concurrency": concurrency, "max_usd": max_usd}
            chosen = chosen.on(model) if model else chosen
            report = run_trials(lambda **more: evals.evaluate(chosen, **settings, **more), chosen, to, resume)
    if traces and report.bad_lines:
        from edgewise.evals.lines import describe

        say(describe(traces, report.bad_lines), err=True, fg="yellow")
    out.print_json(report.to_json()) if as_json else _print(report)
    raise typer.Exit(out.DONE if report.ok else out.FAILED)


def refuse(mode: str, **options: Any) -> None:
    for name in (name for name, value in options.items() if value):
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


def _print(report: "Report") -> None:
    from edgewise.evals.display import tables

    summary = report.summary
    unscored = f", and {summary.unscored:,} with no verdict" if summary.unscored else ""
    trials, cases = tables.count(summary.trials, "trial"), tables.count(len(summary.cases), "case")
    say(f"{report.name}: {summary.passed:,} of {trials} passed{unscored}, over {cases}", bold=True)
    if source := tables.provenance(summary):
        say(source, dim=True)
    print_tables(tables.of_report(report))
    if report.path:
        say(f"\nResults are in {report.path}")
    for failure in report.failures:
        say(failure, fg="red")
    if report.unfinished:
        say(how_to_resume(report.path))


def _record(id: str, to: Path | None, flow: str | None, as_json: bool) -> None:
    from edgewise.evals import record

    test, recording = asyncio.run(record(id, to, flow))
    if as_json:
        out.print_json({"test": str(test), "recording": str(recording)})
    else:
        say(f"Wrote {test} and {recording}, which holds the run's prompts and results. Run: pytest {test}")
