"""Reads JSON Lines into typed values, and names each bad line by its number."""

import io
import json
import os
from collections.abc import Callable, Iterator
from typing import TextIO, TypeVar

from msgspec import Struct

from edgewise.types.errors import UsageError

T = TypeVar("T")
FilePath = str | os.PathLike[str]
MAX_LINE = 64 * 2**20  # characters
_SHOWN = 10


class BadLine(Struct, frozen=True):
    line: int
    problem: str


def open_text(path: FilePath) -> TextIO:
    """Open a UTF-8, UTF-16 or UTF-32 file. A byte that does not decode spoils its own line and no other."""
    try:
        raw = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    return io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)[:4]), errors="surrogateescape")


def read_lines(path: FilePath, parse: Callable[[str, int], T], bad: list[BadLine] | None = None) -> Iterator[T]:
    """Yield `parse(text, number)` for each line that is not blank. `parse` raises `ValueError` on a bad one.

    Bad lines are added to `bad`. Without that list, they raise one `UsageError` once the whole file is read.
    """
    found: list[BadLine] = [] if bad is None else bad
    with open_text(path) as file:
        number = 0
        try:
            while text := file.readline(MAX_LINE + 1):
                number += 1
                if len(text) > MAX_LINE:
                    raise UsageError(f"{path}, line {number}: longer than the limit of {MAX_LINE:,} characters.")
                if text.isspace():
                    continue
                try:
                    value = parse(text, number)
                except UnicodeError:
                    found.append(BadLine(number, "not valid UTF-8; save the file as UTF-8"))
                except RecursionError:
                    found.append(BadLine(number, "nested too deeply"))
                except ValueError as error:
                    found.append(BadLine(number, str(error)))
                else:
                    yield value
        except UnicodeError as error:
            raise UsageError(f"{path}, after line {number}: {error}. Save the file as UTF-8.") from None
    if found and bad is None:
        raise UsageError(describe(path, found))


def describe(path: FilePath, bad: list[BadLine]) -> str:
    lines = [f"{path}, line {item.line}: {item.problem}" for item in bad[:_SHOWN]]
    if len(bad) > _SHOWN:
        lines.append(f"... and {len(bad) - _SHOWN:,} more bad lines.")
    return "\n".join(lines)
