"""CSV and TSV files."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, compress, count, islice, takewhile
from pathlib import Path
from typing import Any, TextIO

import clevercsv

from edgewise.batch.cells import Row, as_text, defuse, plain
from edgewise.batch.files.formats import KEEP, TITLE_ROWS, Fill, find_header, holds_data
from edgewise.batch.files.text import SAMPLE, TextFile
from edgewise.types.errors import UsageError

SEPARATORS = ",;\t|"
LONGEST_CELL = 10_000_000  # characters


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
