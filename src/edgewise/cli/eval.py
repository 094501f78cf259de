"""`edgewise eval`."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from edgewise.cli import output as out
from edgewise.cli.output import JsonFlag, ModelOption, say
from edgewise.cli.trials import (
    CaseIds,
    Concurrency,
    JudgeModel,
    MaxUsd,
    Out,
    Resume,
    SuiteArgument,
    Trials,
    how_to_resume,
    print_tables,
    refuse,
    run_trials,
    suite_of,
)
from edgewise.types.errors import UsageError
from edgewise.types.wording import plural

if TYPE_CHECKING:
    from edgewise.evals import Report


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


def _print(report: "Report") -> None:
    from edgewise.evals.display import tables

    summary = report.summary
    unscored = f", and {summary.unscored:,} with no verdict" if summary.unscored else ""
    trials, cases = plural(summary.trials, "trial"), plural(len(summary.cases), "case")
    say(f"{report.name}: {summary.passed:,} of {trials} passed{unscored}, over {cases}", bold=True)
    if source := tables.provenance(summary):
        say(source, dim=True)
    print_tables(tables.of_report(report))
    if report.never_called:
        say(f"\nNo run calls {tables.some(report.never_called)}, so check the spelling in the suite.", fg="yellow")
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
