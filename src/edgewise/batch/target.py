"""Where results go: a column of a table, or a file. No target replaces a value that the job did not write."""

from collections.abc import Iterator
from typing import Any, Protocol

from edgewise.batch.cells import Row, as_text, find_column, require_column
from edgewise.batch.files.formats import Sheet
from edgewise.batch.inputs import Inputs
from edgewise.batch.tables.table import Table
from edgewise.batch.tally import Tally
from edgewise.batch.worklist import Item
from edgewise.types.errors import UsageError

CHUNK = 2000  # rows in one statement


class Layout:
    """Where a source keeps the key, the inputs and the output. `into` is past the last column if there is none yet."""

    def __init__(self, source: Sheet | Table, key: str, into: str, inputs: Inputs) -> None:
        self.key = require_column(source.columns, key, source.name, "for the key")
        self.inputs = inputs
        found = find_column(source.columns, into, source.name)
        self.into, self.title = len(source.columns) if found is None else found, into
        if self.into in (self.key, *self.inputs.indexes.values()):
            raise UsageError(f"The column {into!r} is the key or an input, so results cannot go there. Change --into.")

    def key_of(self, row: Row) -> str:
        return as_text(row.cells[self.key]).strip()

    def cell_of(self, row: Row) -> Any:
        return row.cells[self.into] if self.into < len(row.cells) else None


class Target(Protocol):
    layout: Layout
    name: str
    unit: str  # what a row's `place` counts

    def scan(self) -> Iterator[tuple[Row, str | None, bool]]:
        """Each row, with what its output cell holds now, and whether that is someone else's value."""

    async def flush(self, items: list[Item], tally: Tally) -> None:
        """Take new results."""

    async def finish(self, tally: Tally) -> None: ...
