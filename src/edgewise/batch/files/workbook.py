"""xlsx workbooks. openpyxl reads them, but a column is added in the sheet's own XML: saving through openpyxl would
hold the whole workbook in memory, and drop its charts and the values of its formulas."""

import shutil
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Any
from xml.parsers import expat
from xml.sax.saxutils import escape, quoteattr
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from edgewise.batch.cells import NOT_XML, Row, as_text, plain
from edgewise.batch.files.formats import KEEP, Fill, NoHeader, find_header, holds_data
from edgewise.types.errors import UsageError
from edgewise.types.extras import needs

with needs("batch"):
    import openpyxl
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import coordinate_to_tuple, get_column_letter, range_boundaries
    from openpyxl.utils.escape import unescape

LONGEST_CELL = 32_767  # characters, in Excel


class Workbook:
    """The sheet called `title`, or else the only one that has the key column."""

    def __init__(self, path: Path, key: str, title: str | None = None) -> None:
        self.path, self.name = path, str(path)
        headers: dict[str, Row] = {}
        misses: list[NoHeader] = []
        with self._book() as book:
            sheets = [sheet for sheet in book.worksheets if title is None or plain(sheet.title) == plain(title)]
            if not sheets:
                raise UsageError(f"{path} has no sheet {title!r}. Its sheets are: {', '.join(book.sheetnames)}.")
            for sheet in sheets:
                try:
                    headers[sheet.title] = find_header(_records(sheet), key, f"{path}, sheet {sheet.title!r},")
                except NoHeader as error:
                    misses.append(error)
            if len(headers) > 1:
                raise UsageError(f"In {path}, the sheets {', '.join(headers)} have a column {key!r}. Give --sheet.")
            if not headers:
                raise misses[0]
            [(self.title, header)] = headers.items()
            self._header, self._part = header.place, book[self.title]._worksheet_path
            # A cell with no heading still takes its column, and a heading that is only formatted does not.
            width = max(_width(row.cells) for row in _records(book[self.title]))
        self.columns = (header.cells + [""] * width)[:width]

    @contextmanager
    def _book(self) -> Iterator[Any]:
        try:
            with warnings.catch_warnings(action="ignore"):  # about parts that it would drop if it saved the file
                book = openpyxl.load_workbook(self.path, read_only=True, data_only=True, keep_links=False)
            with closing(book):
                yield book
        except (BadZipFile, KeyError, SyntaxError, ValueError, TypeError) as error:
            raise UsageError(f"Cannot read {self.name} as a workbook: {error}. Save it again as .xlsx.") from None

    def rows(self) -> Iterator[Row]:
        width = len(self.columns)
        with self._book() as book:
            for row in _records(book[self.title]):
                cells = row.cells[:width] + [None] * (width - len(row.cells))
                if row.place > self._header and holds_data(cells, self.columns):
                    yield Row(row.place, cells)

    def rewrite(self, to: Path, index: int, title: str, fill: Fill) -> None:
        rows = self.rows()
        ahead = next(rows, None)

        def value_at(place: int) -> Any:
            nonlocal ahead
            if place == self._header and index == len(self.columns):
                return title
            if ahead is None or ahead.place != place:
                return KEEP
            row, ahead = ahead, next(rows, None)
            return fill(row)

        with ZipFile(self.path) as old, ZipFile(to, "w", ZIP_DEFLATED) as new:
            for part in old.namelist():
                with old.open(part) as source, new.open(part, "w") as target:
                    if part == self._part:
                        _ColumnSetter(target, index + 1, value_at).copy(source)
                    else:
                        shutil.copyfileobj(source, target)


def _records(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs state a wrong size
    for place, cells in enumerate(sheet.iter_rows(values_only=True), 1):
        yield Row(place, [unescape(cell) if isinstance(cell, str) and "_x" in cell else cell for cell in cells])


def _width(cells: Sequence[Any]) -> int:
    return max((n for n, cell in enumerate(cells, 1) if cell is not None), default=0)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e15  # Excel keeps 15 digits


class _ColumnSetter:
    """Copies a sheet's XML, setting one cell of each row. A cell that holds a formula is left as it is."""

    def __init__(self, out: IO[bytes], column: int, value_at: Callable[[int], Any]) -> None:
        self._out, self._column, self._value_at = out, column, value_at
        self._parts: list[str] = ['<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n']
        self._prefix, self._row, self._at = "", 0, 0
        self._value: Any = KEEP  # for this row, until it is written
        self._old: tuple[int, str] | None = None  # where the cell to replace starts in `_parts`, and its style

    def copy(self, source: IO[bytes]) -> None:
        parser = expat.ParserCreate()
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = lambda text: self._parts.append(escape(text, {"\r": "&#13;"}))
        parser.ParseFile(source)
        self._flush()

    def _flush(self) -> None:
        self._out.write("".join(self._parts).encode())
        self._parts.clear()

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        name = tag.removeprefix(self._prefix)
        if tag.endswith("worksheet"):
            self._prefix = tag.removesuffix("worksheet")
        elif name == "dimension":
            left, top, right, bottom = range_boundaries(attributes["ref"])
            ends = get_column_letter(left or 1), get_column_letter(max(right or 1, self._column))
            attributes["ref"] = f"{ends[0]}{top or 1}:{ends[1]}{bottom or 1}"
        elif name == "row":
            self._row, self._at = int(attributes.get("r", self._row + 1)), 0
            self._value = self._value_at(self._row)
            attributes.pop("spans", None)  # a hint that would now be wrong
        elif name == "c":
            self._at = coordinate_to_tuple(attributes["r"])[1] if "r" in attributes else self._at + 1
            if self._at > self._column:
                self._set()
            elif self._at == self._column and self._value is not KEEP:
                self._old = len(self._parts), attributes.get("s", "0")
        elif name == "f" and self._old:
            self._old, self._value = None, KEEP
        self._parts.append(f"<{tag}{''.join(f' {key}={quoteattr(text)}' for key, text in attributes.items())}>")

    def _end(self, tag: str) -> None:
        name = tag.removeprefix(self._prefix)
        if name == "c" and self._old:
            (start, style), self._old = self._old, None
            del self._parts[start:]
            return self._set(style)
        if name == "row":
            self._set()
            self._flush()
        return self._parts.append(f"</{tag}>")

    def _set(self, style: str = "0") -> None:
        value, self._value, p = self._value, KEEP, self._prefix
        if value is KEEP or value is None:
            return
        if isinstance(value, bool):
            kind, body = "b", f"<{p}v>{value:d}</{p}v>"
        elif _is_number(value):
            kind, body = "n", f"<{p}v>{value}</{p}v>"
        else:  # an inline string is never a formula
            text = escape(NOT_XML.sub("\ufffd", as_text(value)))
            kind, body = "inlineStr", f'<{p}is><{p}t xml:space="preserve">{text}</{p}t></{p}is>'
        place = f"{get_column_letter(self._column)}{self._row}"
        self._parts.append(f'<{p}c r="{place}" s={quoteattr(style)} t="{kind}">{body}</{p}c>')


def write_workbook(to: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        if value is None or isinstance(value, bool) or _is_number(value):
            return value
        text = NOT_XML.sub("\ufffd", as_text(value))
        if len(text) > LONGEST_CELL:
            raise UsageError(f"A cell of {len(text):,} characters is too long for a workbook. Write .csv or .jsonl.")
        made = WriteOnlyCell(sheet, text)
        made.data_type = "s"  # openpyxl takes text that starts with = for a formula
        return made

    sheet.append([cell(name) for name in columns])
    for cells in rows:
        sheet.append([cell(value) for value in cells])
    book.save(to)
