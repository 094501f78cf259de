"""What every file format provides, and the format that a file's name stands for."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from edgewise.batch.cells import Row, as_text, plain
from edgewise.types.errors import UsageError

Fill = Callable[[Row], Any]  # gives the new value of a row's cell, or KEEP
KEEP = object()
TITLE_ROWS = 100  # above the header, at most
SUFFIXES = {".csv": "csv", ".tsv": "csv", ".txt": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".xlsx": "xlsx"}
SUFFIXES |= {".tab": "csv", ".xlsm": "xlsx"}


class Sheet(Protocol):
    """A file, read as named columns."""

    name: str
    columns: list[str]

    def rows(self) -> Iterator[Row]:
        """The rows below the header, but for blank ones."""

    def rewrite(self, to: Path, index: int, title: str, fill: Fill) -> None:
        """Copy the file, changing only the column at `index`. If that is past the last, it is added as `title`."""


class NoHeader(UsageError):
    """No row of a file names the key column."""


def format_of(path: Path) -> str:
    if (found := SUFFIXES.get(path.suffix.lower())) is None:
        raise UsageError(
            f"Cannot tell the format of {path} from its name. Use .csv, .tsv, .jsonl or .xlsx, "
            "or for a database, name a table with --table."
        )
    return found


def find_header(rows: Iterable[Row], key: str, name: str) -> Row:
    """The first row that names the key column."""
    seen: list[str] = []
    for _, row in zip(range(TITLE_ROWS), rows, strict=False):
        if plain(key) in map(plain, row.cells):
            return Row(row.place, [as_text(cell).strip() for cell in row.cells])
        texts = [text for cell in row.cells if (text := as_text(cell).strip())]
        seen = max(seen, texts, key=len)
    hint = f"Its header seems to be: {', '.join(seen)[:300]}." if seen else "It is empty."
    raise NoHeader(f"{name} has no column {key!r} for the key. {hint}")


def holds_data(cells: Sequence[Any], header: Sequence[str]) -> bool:
    """False for a blank row, and for the header where a report repeats it."""
    texts = [as_text(cell).strip() for cell in cells]
    return any(texts) and texts != header
