"""Reads and writes a prefetch file. A checksum on its last line tells a generated file from one with a user's work."""

import hashlib
import tokenize
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edgewise.evals.shrink import codegen
from edgewise.prefetch import Prefetch, Read, Seen
from edgewise.types.errors import UsageError

_SEAL = "\n# While this checksum fits the text above, `edgewise shrink --out` may replace the file: "


def _sealed(code: str) -> str:
    return f"{code}\n{_SEAL}{hashlib.sha256(code.encode()).hexdigest()[:12]}\n"


def read(path: Path) -> str:
    try:
        with tokenize.open(path) as file:
            return file.read()
    except (OSError, SyntaxError, UnicodeError) as error:
        raise UsageError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def load_edited(code: str) -> Prefetch:
    """A user's function, whose faults are reported by line."""
    with _blamed():
        function = codegen.load(code)

    def prefetch(seen: Seen) -> list[Read]:
        with _blamed():
            return list(function(seen))

    return prefetch


@contextmanager
def _blamed() -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == codegen.FILE]
        where = f" at line {lines[-1]}" if lines else ""
        raise UsageError(f"The prefetch file failed{where}: {type(error).__name__}: {error}") from error


def check_replaceable(path: Path) -> None:
    if path.exists() and (text := read(path)) and text != _sealed(text.rpartition(f"\n{_SEAL}")[0]):
        raise UsageError(f"{path} holds work that shrink did not write. Name another file, or replace it with --force.")


def write(path: Path, code: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(_sealed(code), "utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
