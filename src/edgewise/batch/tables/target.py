"""Writes results to a column of a table, as they come."""

import asyncio
from collections.abc import Iterator

from msgspec import json

from edgewise.batch.cells import Row, as_text, require_column
from edgewise.batch.ledger import Ledger
from edgewise.batch.tables.table import Change, Declined, Table
from edgewise.batch.tally import Tally
from edgewise.batch.target import CHUNK, Layout
from edgewise.batch.worklist import Item
from edgewise.types.errors import EdgewiseError


class TableTarget:
    unit = "row"

    def __init__(self, table: Table, layout: Layout, ledger: Ledger) -> None:
        self._table, self.name, self.layout, self._ledger = table, table.name, layout, ledger
        advice = "Add it to the table, or write to a file with --out."
        require_column(table.columns, layout.title, table.name, "for the results", advice)

    def scan(self) -> Iterator[tuple[Row, str | None, bool]]:
        layout = self.layout
        self._table.check_writable(layout.key, layout.into)
        for row in self._table.rows(
            [layout.key, layout.into, *layout.inputs.indexes.values()], layout.key, layout.into
        ):
            cell = layout.cell_of(row)
            yield row, cell, self._ledger.is_foreign(layout.key_of(row), cell)

    async def flush(self, items: list[Item], tally: Tally) -> None:
        for start in range(0, len(items), CHUNK):
            chunk = items[start : start + CHUNK]
            for item in chunk:
                if not as_text(item.cell).strip():
                    self._ledger.note(item.key, json.decode(item.result or b"null"), item.run, ahead=True)
            await self._ledger.save()
            try:
                await self._write(chunk, tally)
            finally:
                await self._ledger.save()

    async def _write(self, items: list[Item], tally: Tally) -> None:
        changes = [Change(item.handle, item.cell, json.decode(item.result or b"null")) for item in items]
        try:
            stored = await asyncio.to_thread(self._table.write, self.layout.key, self.layout.into, changes)
        except Declined as error:
            if len(items) == 1:
                self._not_written(items[0])
                tally.problem(items[0], "failed", str(error))
            else:  # find the rows that it is about
                await self._write(items[: len(items) // 2], tally)
                await self._write(items[len(items) // 2 :], tally)
            return
        except EdgewiseError:
            for item in items:
                self._not_written(item)
            raise
        for item, change in zip(items, changes, strict=True):
            if item.handle not in stored:
                self._ledger.note(item.key, None, item.run)
                tally.move(item, "filled")
            elif as_text(item.cell).strip() or stored[item.handle] != change.value:
                self._ledger.note(item.key, stored[item.handle], item.run)

    def _not_written(self, item: Item) -> None:
        if not as_text(item.cell).strip():
            self._ledger.note(item.key, None, item.run)

    async def finish(self, tally: Tally) -> None:
        await self._ledger.save()
