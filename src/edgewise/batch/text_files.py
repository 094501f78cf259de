"""CSV, TSV and JSON Lines files."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, compress, count, islice, takewhile
from pathlib import Path
from typing import Any, TextIO

import chardet
import clevercsv
from msgspec import DecodeError, Raw, json

from edgewise.batch.cells import Row, as_text, defuse, find_column, plain
from edgewise.batch.formats import KEEP, TITLE_ROWS, Fill, NoHeader, find_header, holds_data
from edgewise.types.errors import UsageError

SAMPLE = 65_536  # bytes
ERA = chardet.EncodingEra.MODERN_WEB  # among DOS's and the old Mac's too, it garbles a short Windows file
COMMONEST = "Windows-1252"
SEPARATORS = ",;\t|"
LONGEST_CELL = 10_000_000  # characters


class TextFile:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path, self.name = path, str(path)
        self.encoding = encoding or _encoding_of(path)

    def lines(self) -> Iterator[str]:
        try:
            with self.path.open(encoding=self.encoding, newline="") as file:
                yield file.readline().removeprefix("\ufeff")
                yield from file
        except (UnicodeError, LookupError) as error:
            raise UsageError(
                f"Cannot read {self.name} as {self.encoding}: {error}. Save it as UTF-8, or give --encoding."
            ) from None


def _encoding_of(path: Path) -> str:
    """A few accents fit many code pages, so a weak guess stands only if it reads them as the commonest page does."""
    sample = _sample(path)
    guess = chardet.detect(sample, encoding_era=ERA, prefer_superset=True)
    if (encoding := guess["encoding"]) is None:
        raise UsageError(f"{path} is not a text file. Save it as CSV, JSON Lines or xlsx, under that suffix.")
    is_weak = guess["confidence"] <= chardet.MINIMUM_THRESHOLD
    if is_weak and sample.decode(encoding, "replace") != sample.decode(COMMONEST, "replace"):
        raise UsageError(
            f"{path} is not UTF-8, and its text leaves the encoding in doubt. Save it as UTF-8, or give --encoding: "
            f"it may be {encoding}, or {COMMONEST} for Western Europe and the Americas."
        )
    return encoding


def _sample(path: Path) -> bytes:
    """The lines that are not ASCII. Among many that are, a row of Russian passes for accents."""
    with path.open("rb") as file:
        if b"\0" in (head := file.read(SAMPLE)):  # UTF-16, whose lines do not end at a byte
            return head
        file.seek(0)
        return b"".join(islice((line for line in file if not line.isascii()), 500))


class Csv(TextFile):
    def __init__(self, path: Path, key: str, encoding: str | None = None, separator: str | None = None) -> None:
        super().__init__(path, encoding)
        csv.field_size_limit(max(LONGEST_CELL, csv.field_size_limit()))
        top = list(islice(self.lines(), TITLE_ROWS))
        self._separator = separator or _separator(top, key) or separator_for(path)
        self._newline = "\r\n" if top[0].endswith("\r\n") else "\n"
        self._padded = False
        header = find_header(self._records(), key, self.name)
        written = next(row.cells for row in self._records() if row.place == header.place)
        self._padded = len(written) > 1 and all(cell.startswith(" ") for cell in written[1:])  # as in "id, text"
        self._header, self.columns = header.place, header.cells

    def _records(self) -> Iterator[Row]:
        reader = csv.reader(self.lines(), delimiter=self._separator, skipinitialspace=self._padded, strict=True)
        place = 1
        try:
            for cells in reader:
                yield Row(place, cells)
                place = reader.line_num + 1
        except csv.Error as error:
            raise UsageError(
                f"{self.name}, line {place}: {error}. Look for a stray quote; one inside a cell is written twice."
            ) from None

    def _as_data(self, row: Row) -> Row | None:
        width = len(self.columns)
        if row.place <= self._header or not holds_data(row.cells, self.columns):
            return None
        if "".join(row.cells[width:]).strip():
            raise UsageError(
                f"{self.name}, line {row.place}: there are {len(row.cells)} cells, but {width} columns. "
                f"Put quotes around a cell that holds {self._separator!r}."
            )
        return Row(row.place, row.cells[:width] + [""] * (width - len(row.cells)))

    def rows(self) -> Iterator[Row]:
        return filter(None, map(self._as_data, self._records()))

    def rewrite(self, to: Path, index: int, title: str, fill: Fill) -> None:
        # Written twice over, since only the last cell can show whether the file's own encoding holds them all.
        with to.open("w+", encoding="utf-8", newline="") as file:
            write = _row_writer(file, self._separator, self._newline)
            for row in self._records():
                cells = row.cells
                if row.place == self._header and index == len(cells):
                    cells = [*cells, defuse(title)]
                elif data := self._as_data(row):
                    cells = data.cells + [""] * (index == len(self.columns))
                    if (value := fill(data)) is not KEEP:
                        cells[index] = defuse(as_text(value))
                write(cells)
        _recode(to, self.encoding)


def _separator(top: list[str], key: str) -> str | None:
    """CleverCSV is shown the header and a few whole rows: a title, or a cell that is cut short, would mislead it."""
    names_key = (plain(key) in map(plain, re.split(f'["{SEPARATORS}]', line)) for line in top)
    header, *below = top[next(compress(count(), names_key), 0) :]
    samples = takewhile(lambda text: len(text) < 4000, accumulate(below[:20], initial=header))
    sample = max((text for text in samples if text.count('"') % 2 == 0), key=len, default=header[:SAMPLE])
    dialect = clevercsv.Detector().detect(sample.replace("\0", ""), delimiters=SEPARATORS)
    return dialect.delimiter if dialect else None


def _recode(path: Path, encoding: str) -> None:
    if encoding.lower() in ("utf-8", "ascii"):
        return
    recoded = path.with_name(f"{path.name}.recoded")
    try:
        for each in (encoding, "utf-8-sig"):
            with path.open(encoding="utf-8", newline="") as old, recoded.open("w", encoding=each, newline="") as new:
                try:
                    new.writelines(old)
                    break
                except UnicodeEncodeError:
                    continue
        recoded.replace(path)
    finally:
        recoded.unlink(missing_ok=True)


def separator_for(path: Path) -> str:
    return "\t" if path.suffix.lower() in (".tsv", ".tab") else ","


def _row_writer(file: TextIO, separator: str, newline: str) -> Any:
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=separator)  # its own line end, CRLF, has it quote both CR and LF

    def write(cells: Iterable[str]) -> None:
        writer.writerow(cells)
        file.write(buffer.getvalue()[:-2] + newline)
        buffer.seek(0)
        buffer.truncate()

    return write


def write_csv(to: Path, separator: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with to.open("w", encoding="utf-8", newline="") as file:
        write = _row_writer(file, separator, "\n")
        write(map(defuse, columns))
        for cells in rows:
            write([defuse(as_text(cell)) for cell in cells])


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
