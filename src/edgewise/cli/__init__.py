"""The `edgewise` command. Each subcommand is a function in its own module."""

import sys
from typing import Annotated

import typer

from edgewise.cli import batch, check, cluster, compare, eval, mcp, run, runs, serve, show, shrink, tracing, ui
from edgewise.cli.output import FAILED, WRONG_USE, report_error
from edgewise.types.errors import EdgewiseError, UsageError

app = typer.Typer(
    help="Run, inspect and check LLM programs in which code owns the control flow.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"edgewise {version('edgewise')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_print_version)] = False,
) -> None: ...


app.command(context_settings={"ignore_unknown_options": True})(run.run)
app.command()(run.resume)
app.command(context_settings={"ignore_unknown_options": True})(run.answer)
app.command()(run.cancel)
app.command()(runs.runs)
app.command()(show.show)
app.command()(check.check)
app.command()(batch.batch)
app.command()(eval.eval)
app.command()(compare.compare)
app.command()(shrink.shrink)
app.command()(serve.serve)
app.command()(ui.ui)
app.command()(mcp.mcp)
app.command()(cluster.worker)
app.command()(cluster.cluster)
app.command()(cluster.copy)


def main() -> None:
    tracing.follow_environment()
    try:
        app(prog_name="edgewise")
    except EdgewiseError as error:
        report_error(error, as_json="--json" in sys.argv)
        sys.exit(WRONG_USE if isinstance(error, UsageError) else FAILED)
