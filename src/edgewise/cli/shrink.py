"""`edgewise shrink`."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec import to_builtins

from edgewise.cli import output
from edgewise.cli.output import JsonFlag, say
from edgewise.types.errors import UsageError

if TYPE_CHECKING:
    from edgewise.evals.shrink import Report

Tools = list[str] | None


def shrink(
    traces: Annotated[Path | None, typer.Argument(help="A trace file. Default: the journal.")] = None,
    test: Annotated[Path | None, typer.Option(help="A trace file to count on. Default: half of the cases.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE.py", help="Write the generated code here.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Let --out replace a file that has been edited.")] = False,
    read: Annotated[Tools, typer.Option(metavar="TOOL", help="This tool only reads. Repeat for more.")] = None,
    write: Annotated[Tools, typer.Option(metavar="TOOL", help="Code must not call this tool.")] = None,
    reads_per_turn: Annotated[float, typer.Option(help="How many extra reads a saved model call is worth.")] = 2.0,
    any_order: Annotated[bool, typer.Option("--any-order", help="Propose even if the order looks random.")] = False,
    count: Annotated[Path | None, typer.Option(metavar="FILE.py", help="Execute and count this file instead.")] = None,
    flow: Annotated[str | None, typer.Option(help="Only this flow's runs: its name, or FILE.py:NAME.")] = None,
    agent: Annotated[str | None, typer.Option(help="Only the agent with this name.")] = None,
    eval_trials: Annotated[bool, typer.Option("--eval-trials", help="Read eval trials, and no other runs.")] = False,
    limit: Annotated[int, typer.Option(min=1, help="How many of the journal's latest runs to read.")] = 10_000,
    as_json: JsonFlag = False,
) -> None:
    """Say how much of an agent is a flowchart, and write the code that replaces its routine lookups."""
    from edgewise.evals.shrink import files, shrink

    if out and count:
        raise UsageError("--count executes a file that you have, so there is nothing for --out to write.")
    if out and not force:
        files.check_replaceable(out)
    with output.prints_to_stderr(as_json):
        report = asyncio.run(
            shrink(
                traces,
                test,
                reads=read or (),
                writes=write or (),
                reads_per_turn=reads_per_turn,
                any_order=any_order,
                flow=flow,
                agent=agent,
                eval_trials=eval_trials,
                limit=limit,
                code=files.read(count) if count else None,
            )
        )
    written = out if out and report.code else None
    if written and report.code:
        files.write(written, report.code)
    if as_json:
        return output.print_json(to_builtins(report) | {"out": written and str(written)})
    _print_summary(report)
    _print_details(report)
    if written:
        say(f"\nWrote {written}. Import its `prefetch`, and give it to the agent: ew.Agent(..., prefetch=prefetch)")
    elif not report.code:
        say(f"\nNo lookup pays for itself, so there is no code to propose{f', and {out} was not written' * bool(out)}.")
    elif not count:
        say(f"\n{report.code}\nSave this with --out FILE.py.")
    for note in report.notes:
        say(f"Note: {note}", fg="yellow")
    return None


def _share(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,} ({part / (whole or 1):.1%})"


def _print_summary(report: "Report") -> None:
    say(f"Verdict: {report.verdict}.", bold=True)
    say(f"{report.reason}\n\nLearned from {report.train_runs:,} runs. On {report.test_runs:,} held-out runs:")
    calls, baseline = report.model_calls, report.predictable_baseline / report.model_calls
    extra = f"{report.extra_reads:,} of the {report.reads:,} that code makes"
    extra += f", and about {report.follow_on_reads:,} that would follow from them" * bool(report.follow_on_reads)
    rows = {
        "Predictable decisions": f"{_share(report.predictable, calls)}; the commonest choice is {baseline:.1%}",
        "Runs on a known path": f"{_share(report.runs_on_known_paths, report.test_runs)}; {report.known_paths:,} known",
        "Model calls saved": _share(report.model_calls_saved, calls),
        "Extra reads": extra,
        "Tokens, estimated": f"{report.tokens_saved:,} saved and {report.extra_tokens:,} extra, of {report.tokens:,}",
    }
    if report.stale_reads:
        rows["Stale reads"] = f"{report.stale_reads:,} of the extra reads are ones that the agent made after a write"
    for label, text in rows.items():
        say(f"  {label:<23}{text}")


def _print_details(report: "Report") -> None:
    if report.verdict == "write it as code":
        say("\nThe paths to write:", bold=True)
        for route in report.top_paths:
            say(f"  {route.runs:,} runs: {' -> '.join(' + '.join(step) or '(answer)' for step in route.steps)}")
    if report.tools:
        say()
        rows = [
            (t.name, t.effect, f"{t.calls:,}", f"{t.reads_used:,}", f"{t.reads_extra:,}", t.why) for t in report.tools
        ]
        output.print_table(("tool", "taken as", "calls", "by code", "extra", "because"), rows)
        say("Correct a tool with --read TOOL or --write TOOL.")
    if not report.rules:
        return say("\nNo ordering of tools sets the failing runs apart from the passing ones.")
    say("\nOrderings that passing runs keep and failing runs break:", bold=True)
    for each in report.rules:
        a, b = (
            f"kept by {s.passing_kept} of {s.passing} passing, broken by {s.failing_broke} of {s.failing} failing"
            for s in (each.support, each.held_out)
        )
        say(f"  {each.rule},\n      # {a}; held out: {b}")
    return None
