"""`edgewise compare`."""

import asyncio
from pathlib import Path
from typing import Annotated, Any

import typer

from edgewise.cli import output as out
from edgewise.cli import trials as shared
from edgewise.cli.output import JsonFlag, say
from edgewise.types.errors import UsageError
from edgewise.types.wording import plural


def compare(
    suite: shared.SuiteArgument = None,
    builds: Annotated[
        list[str] | None,
        typer.Argument(metavar="[BUILD]...", help="A build's name, or FILE.py:NAME. The first is the one to beat."),
    ] = None,
    model: Annotated[list[str] | None, typer.Option(help="Run each build on this model. Can be repeated.")] = None,
    results: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Compare saved results. Can be repeated.")
    ] = None,
    traces: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A trace file as a build. Can be repeated.")
    ] = None,
    drop_rules: Annotated[bool, typer.Option("--drop-rules", help="Run again without each rule in turn.")] = False,
    price: out.PriceOption = None,
    miss_usd: Annotated[float, typer.Option(help="What a wrong or missing answer costs you.")] = 0,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a report with plots.")] = None,
    case: shared.CaseIds = None,
    trials: shared.Trials = None,
    judge_model: shared.JudgeModel = None,
    max_usd: shared.MaxUsd = None,
    concurrency: shared.Concurrency = None,
    to: shared.Out = None,
    resume: shared.Resume = None,
    as_json: JsonFlag = False,
) -> None:
    """Run several builds or models on the same cases, and find where the agent starts to pay."""
    from edgewise import evals
    from edgewise.evals.display import tables

    if not (suite or results or traces):
        raise UsageError("Give a suite, or --results FILE, or --traces FILE twice.")
    if html and (html.suffix.lower() not in (".html", ".htm") or not html.parent.is_dir() or html.is_dir()):
        raise UsageError(f"--html takes a file that ends in .html, in a folder that exists, not {html}.")
    settings: dict[str, Any] = {
        "price": out.read_price(price) if price else None,
        "miss_usd": miss_usd,
        "max_usd": max_usd,
    }
    with out.prints_to_stderr(as_json):
        chosen = shared.suite_of(suite, [], builds or [], case).but(trials=trials, judge_model=judge_model)
        if results or traces:
            unused = {"model": model, "drop_rules": drop_rules, "case": case, "trials": trials, "resume": resume}
            shared.refuse("--results or --traces", BUILD=builds, SUITE=not traces and suite, out=to, **unused)
            found = asyncio.run(
                evals.compare_recorded(results=results or (), traces=traces or (), suite=chosen, **settings)
            )
        else:
            settings |= {"models": model or (), "drop_rules": drop_rules, "concurrency": concurrency}
            found = shared.run_trials(lambda **more: evals.compare(chosen, **settings, **more), chosen, to, resume)
    if as_json:
        out.print_json(found.to_json())
    else:
        say(f"{found.name}: {plural(len(found.cases), 'case')}", bold=True)
        shared.print_tables(tables.of_comparison(found, listed=5))
        if found.path:
            say(f"\nResults are in {found.path}")
    if html:
        evals.write_html(found, html)
        say(f"Wrote {html}", err=as_json)
    if found.unfinished:
        say(
            f"{found.unfinished} trials did not finish. {found.stopped} {shared.how_to_resume(found.path)}",
            err=True,
            fg="red",
        )
        raise typer.Exit(out.FAILED)
