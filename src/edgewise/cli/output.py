"""What every command prints with: exit statuses, JSON, and text that is safe for a terminal."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Annotated, Any

import typer
from msgspec import json

from edgewise.journal import DEFAULT_LOCATION
from edgewise.models.prices import Price
from edgewise.types.errors import EdgewiseError, RunNotFound, UsageError
from edgewise.types.messages import Usage

DONE, FAILED, WRONG_USE, WAITING = range(4)
JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document, and nothing else, on stdout.")]
RunId = Annotated[str, typer.Argument(metavar="ID", help="The run's id.")]
ModelOption = Annotated[str | None, typer.Option(help="Use this provider:name for every model call.")]
PriceOption = Annotated[str | None, typer.Option(metavar="IN,OUT", help="USD per million tokens, such as 3,15.")]

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def safe(text: str) -> str:
    """Text whose control characters are shown, so that a model or a tool cannot drive the terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def brief(value: Any, width: int = 100) -> str:
    text = " ".join((value if isinstance(value, str) else json.encode(value).decode())[: width * 4].split())
    return text if len(text) <= width else f"{text[: width - 1]}…"


def read_price(text: str) -> Price:
    try:
        reading, writing = map(float, text.split(","))
    except ValueError:
        raise UsageError(f"--price takes USD per million tokens as IN,OUT, such as 3,15, not {text!r}.") from None
    return Price(reading, writing)


def dollars(usd: float | None) -> str:
    return "price unknown" if usd is None else f"${usd:.4f}" if usd >= 0.01 or not usd else f"${usd:.6f}"


def spend(usage: Usage) -> str:
    return f"{usage.input_tokens:,} in, {usage.output_tokens:,} out, {dollars(usage.usd)}"


def say(text: str = "", *, err: bool = False, **style: Any) -> None:
    typer.secho(safe(text), err=err, **style)


def print_json(document: Any) -> None:
    sys.stdout.buffer.write(json.encode(document) + b"\n")
    sys.stdout.flush()


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    cells = [header, *([safe(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  ".join(map(str.ljust, row, widths)).rstrip(), bold=row is header)


def say_which_store() -> None:
    """Runs are missed when a command is given in another folder than the program was."""
    if not os.environ.get("EDGEWISE_STORE"):
        where = os.path.abspath(DEFAULT_LOCATION)
        say(f"This folder's store is {where}. For another, go to its folder or set EDGEWISE_STORE.", err=True)


def report_error(error: EdgewiseError, *, as_json: bool) -> None:
    say(f"error: {error}", err=True, fg="red")
    if isinstance(error, RunNotFound):
        say_which_store()
    if as_json:
        print_json({"status": "failed", "error": {"type": type(error).__name__, "message": str(error)}})


@contextmanager
def prints_to_stderr(active: bool) -> Iterator[int]:
    """Keep stdout for the JSON document, whatever the user's code and its child processes print.

    Gives the descriptor of the real stdout, for a command that prints its document and goes on.
    """
    if not active:
        yield 1
        return
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield saved
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
