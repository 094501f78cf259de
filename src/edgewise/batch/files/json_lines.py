"""JSON Lines files."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import DecodeError, Raw, json

from edgewise.batch.cells import Row, find_column
from edgewise.batch.files.formats import KEEP, Fill, NoHeader
from edgewise.batch.files.text import TextFile
from edgewise.types.errors import UsageError


class JsonLines(TextFile):
    """Its columns are all the names that its objects use."""

    def __init__(
        self, path: Path, key: str, encoding: str | None = None, name: str = "", columns: Sequence[str] = ()
    ) -> None:
        super().__init__(path, encoding)
        self.name = name or self.name
        self.columns = list(columns or {name: None for _, fields in self._objects() for name in fields})
        if find_column(self.columns, key, self.name) is None:
            hint = f"Its fields are: {', '.join(self.columns)[:300]}." if self.columns else "It is empty."
            raise NoHeader(f"{self.name} has no field {key!r} for the key. {hint}")

    def _objects(self) -> Iterator[tuple[int, dict[str, Raw]]]:
        decode = json.Decoder(dict[str, Raw]).decode
        for place, line in enumerate(self.lines(), 1):
            if line.strip():
                try:
                    yield place, decode(line)
                except (DecodeError, RecursionError) as error:
                    raise self._bad_line(place, error) from None

    def _bad_line(self, place: int, error: Exception) -> UsageError:
        return UsageError(f"{self.name}, line {place}: {error}. Each line must be one JSON object.")

    def _row(self, place: int, fields: dict[str, Raw]) -> Row:
        try:
            return Row(place, [json.decode(fields[name]) if name in fields else None for name in self.columns])
        except (DecodeError, RecursionError) as error:
            raise self._bad_line(place, error) from None

    def rows(self) -> Iterator[Row]:
        return (self._row(place, fields) for place, fields in self._objects() if fields)

    def rewrite(self, to: Path, index: int, title: str, fill: Fill) -> None:
        name = self.columns[index] if index < len(self.columns) else title
        with to.open("wb") as file:
            for place, fields in self._objects():
                if fields and (value := fill(self._row(place, fields))) is not KEEP:
                    fields[name] = value
                elif fields:
                    fields.setdefault(name, Raw(b"null"))
                file.write(json.encode(fields) + b"\n")


def distinct(columns: Sequence[str]) -> list[str]:
    """Names for the fields of an object. A column with no name, or a repeated one, gets its number."""
    return [name if name and name not in columns[:n] else f"{name}_{n + 1}" for n, name in enumerate(columns)]


def write_json_lines(to: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    names, encode = distinct(columns), json.Encoder(enc_hook=str).encode
    with to.open("wb") as file:
        for cells in rows:
            file.write(encode(dict(zip(names, cells, strict=True))) + b"\n")
