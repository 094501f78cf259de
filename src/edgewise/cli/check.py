"""`edgewise check`: who owns the edges, and what the worst run can cost."""

import gc
import os
from pathlib import Path
from typing import Annotated

import typer

from edgewise.cli import output as out


def check(
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="PATH...", help="Python files, folders or prompt files. [default: .]")
    ] = None,
    model: Annotated[str | None, typer.Option(help="Price every model call as this provider:name.")] = None,
    price: out.PriceOption = None,
    runs: Annotated[int, typer.Option(min=1, max=10**12, help="Give each bill for this many runs.")] = 1,
    input_tokens: Annotated[
        int | None, typer.Option(min=1, max=10**9, help="A typical prompt's size, for an estimate beside the bound.")
    ] = None,
    output_tokens: Annotated[int | None, typer.Option(min=1, max=10**9, help="A typical reply's size.")] = None,
    graph: Annotated[bool, typer.Option("--graph", help="Draw each flow as Mermaid.")] = False,
    lock: Annotated[Path | None, typer.Option(metavar="FILE", help="[default: the nearest edges.lock]")] = None,
    write_lock: Annotated[bool, typer.Option("--write-lock", help="Record each label and bound in the lock.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings as well as on errors.")] = False,
    as_json: out.JsonFlag = False,
) -> None:
    """Label each function as code, chain, router or agent, and bound its bill. The source is read, and never run."""
    gc.disable()  # nearly all that this command makes is in use until it ends
    from msgspec import structs

    import edgewise.check as checker
    from edgewise.check.text import lines

    report = checker.check(
        *paths or [Path()],
        model=model,
        price=out.read_price(price) if price is not None else None,
        runs=runs,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        lock=lock,
        write_lock=write_lock,
        graphs=graph,
        processes=min(os.cpu_count() or 1, 8),
    )
    gc.freeze()  # or Python would walk every syntax tree on its way out
    drawn = {name: checker.mermaid(each) for name, each in report.graphs.items()}
    if as_json:
        out.print_json(structs.asdict(report) | {"mermaid": drawn})
    elif graph:
        out.say("\n\n".join(f"### `{name}`\n\n```mermaid\n{chart}\n```" for name, chart in drawn.items()))
        out.say("\n".join(lines(structs.replace(report, functions=[]), summary=False)), err=True)
    else:
        out.say("\n".join(lines(report)))
    if write_lock:
        out.say(f"Wrote {report.lock}.", err=True)
    failing = [each for each in report.findings if strict or each.severity == "error"]
    if any(each.code == "unreadable" or not write_lock for each in failing):
        raise typer.Exit(out.FAILED)
