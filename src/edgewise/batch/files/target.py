"""Writes results to a file, keeping every correction that a person has made in it."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec import json

from edgewise.batch.cells import Row, as_text, defuse, find_column, fingerprint, plain
from edgewise.batch.files import csv_files, json_lines
from edgewise.batch.files.formats import KEEP, Fill, NoHeader, Sheet, format_of
from edgewise.batch.ledger import COPIED, Ledger, Written
from edgewise.batch.tally import Tally
from edgewise.batch.target import Layout
from edgewise.batch.worklist import Item, Worklist
from edgewise.types.errors import EdgewiseError, UsageError


class FileTarget:
    """Writes `out` once, at the end. The input is read again then, so that an edit made meanwhile is kept."""

    def __init__(
        self,
        read: Callable[[Path], Sheet],
        lay_out: Callable[[Sheet], Layout],
        path: Path,
        out: Path,
        work: Worklist,
        ledger: Ledger,
    ) -> None:
        self._read, self._lay_out, self._path, self._out = read, lay_out, path, out
        self._work, self._ledger = work, ledger
        self._in_place, self._format = out == path, format_of(out)
        self.unit = "row" if format_of(path) == "xlsx" else "line"
        if out.is_dir() or not os.access(out.parent, os.W_OK) or (out.exists() and not os.access(out, os.W_OK)):
            raise UsageError(f"Cannot write {out}. Check that its folder exists, and that you may write there.")
        if self._format == "xlsx" and (out.suffix.lower() == ".xlsm") != (path.suffix.lower() == ".xlsm"):
            # The suffix must agree with the type that the workbook states, or Excel will not open it.
            raise UsageError(f"Cannot write {out}: a workbook's name ends in .xlsm if, and only if, the input's does.")
        self._open()

    def _open(self) -> None:
        self._sheet = self._read(self._path)
        self.name, self.layout = self._sheet.name, self._lay_out(self._sheet)
        self._replaces = not self._in_place and self._out.exists()
        if self._replaces:
            self._work.set_earlier(self._earlier())

    def _earlier(self) -> Iterator[tuple[str, str, Any]]:
        """The filled cells of the last output, where a person may have made corrections."""
        try:
            old = self._read(self._out)
        except NoHeader as error:
            if self._ledger.has_written and self._out.stat().st_size:
                raise UsageError(f"{error} Replacing it could lose corrections, so mend it or remove it.") from None
            return
        layout, columns = self.layout, self._sheet.columns
        names = [*columns, layout.title]
        known = {plain(form) for name in [*names, *json_lines.distinct(names), ""] for form in (name, defuse(name))}
        if extra := [name for name in old.columns if plain(name) not in known]:
            raise UsageError(
                f"{self._out} has the column {extra[0]!r}, which replacing it would lose. "
                "Give that file as the input, or choose another --out."
            )
        key, into, *inputs = (
            find_column(old.columns, name, old.name)
            for name in (columns[layout.key], layout.title, *(columns[n] for n in layout.inputs.indexes.values()))
        )
        if key is None or into is None:
            return
        for row in old.rows():
            if as_text(row.cells[into]).strip():
                cells = [None if index is None else row.cells[index] for index in inputs]
                yield fingerprint(row.cells[key]), fingerprint(*cells), row.cells[into]

    def _standing(self, row: Row) -> tuple[Any, bool]:
        """What the row's output cell holds before this job writes, and whether that is someone else's value."""
        key, cell = self.layout.key_of(row), self.layout.cell_of(row)
        if self._in_place:
            return cell, self._ledger.is_foreign(key, cell)
        ledger, given = self._ledger, bool(as_text(cell).strip())
        same_input, old = self._last_output(row)
        if old is None or (given and fingerprint(old) == fingerprint(cell)):
            return (cell, True) if given else (None, False)
        foreign = ledger.is_foreign(key, old)
        corrected = foreign and ledger.has_written  # or else the file may be a job's whose store is gone
        if given:
            return old if corrected else cell, True
        if corrected or (same_input and (written := ledger.get(key)) and written.run == COPIED):
            return old, True
        return (old, foreign) if same_input else (None, False)  # a result for other input is out of date

    def _last_output(self, row: Row) -> tuple[bool, Any]:
        if not self._replaces:
            return False, None
        key, inputs = self.layout.key_of(row), fingerprint(*self.layout.inputs.cells(row))
        found = self._work.earlier(fingerprint(key), inputs)
        # A spreadsheet in which the output was corrected has saved 007 as 7.
        if found[1] is None and key.startswith("0") and self._ledger.get(key):
            unpadded = self._work.earlier(fingerprint(key.lstrip("0") or "0"), inputs)
            return unpadded if unpadded[0] else found
        return found

    def scan(self) -> Iterator[tuple[Row, str | None, bool]]:
        for row in self._sheet.rows():
            cell, foreign = self._standing(row)
            yield row, as_text(cell), foreign

    async def flush(self, items: list[Item], tally: Tally) -> None:
        if self._format == "xlsx":
            from edgewise.batch.files.workbook import LONGEST_CELL

            for item in items:
                if len(as_text(json.decode(item.result or b"null"))) > LONGEST_CELL:
                    tally.problem(item, "failed", f"A workbook's cell holds at most {LONGEST_CELL:,} characters.")

    async def finish(self, tally: Tally) -> None:
        try:
            with _replacing(self._out) as draft:
                await asyncio.to_thread(self._draft, draft, tally)
                await self._ledger.save(only_ahead=True)
        except OSError as error:
            raise EdgewiseError(f"Cannot write {self._out}: {error}. The results are kept, so run again.") from None
        await self._ledger.save()

    def _draft(self, draft: Path, tally: Tally) -> None:
        def fill(row: Row) -> Any:
            cell, foreign = self._standing(row)
            item = self._work.get(key := self.layout.key_of(row))
            if item and item.result is not None:
                if foreign:
                    tally.move(item, "filled")
                elif item.inputs != self.layout.inputs.pack(row):  # it was edited meanwhile
                    tally.move(item, "later")
                else:
                    result = json.decode(item.result)
                    self._ledger.note(item.key, result, item.run, ahead=not as_text(cell).strip())
                    return result
            if cell is not None and cell is not self.layout.cell_of(row):
                return cell
            if foreign and not self._in_place and self._ledger.get(key) != Written(fingerprint(cell), COPIED):
                self._ledger.note(key, cell, COPIED)
            return KEEP

        self._open()
        self._write(draft, fill)

    def _write(self, to: Path, fill: Fill) -> None:
        sheet, into, title = self._sheet, self.layout.into, self.layout.title
        if self._in_place or (self._format != "csv" and self._format == format_of(self._path)):
            return sheet.rewrite(to, into, title, fill)
        added = [title] * (into == len(sheet.columns))

        def rows() -> Iterator[list[Any]]:
            for row in sheet.rows():
                cells = row.cells + [None] * len(added)
                if (value := fill(row)) is not KEEP:
                    cells[into] = value
                yield cells

        if self._format == "csv":
            return csv_files.write_csv(to, csv_files.separator_for(self._out), sheet.columns + added, rows())
        if self._format == "jsonl":
            return json_lines.write_json_lines(to, sheet.columns + added, rows())
        from edgewise.batch.files.workbook import write_workbook

        return write_workbook(to, sheet.columns + added, rows())


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_mtime_ns, path.stat().st_size) if path.exists() else None


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A draft that takes the place of `path` once it is whole and on disk."""
    before = _stamp(path)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as folder:
        draft = Path(folder, path.name)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if _stamp(path) != before:
            raise OSError("it was saved by someone else while the job was writing it")
        if before:
            shutil.copymode(path, draft)
        draft.replace(path)
