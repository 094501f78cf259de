"""A table in a SQLite file."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from edgewise.batch.cells import as_text
from edgewise.batch.tables.table import Change, Table, no_table, quote

BUSY_SECONDS = 30


class SqliteTable(Table):
    _errors = sqlite3.Error
    _value_errors = (sqlite3.IntegrityError, sqlite3.DataError)

    def __init__(self, path: Path, table: str | None, where: str | None) -> None:
        super().__init__(where)
        self.name = str(path)
        with self._explained("read"):
            uri = f"{path.resolve().as_uri()}?mode=rw"
            self._db = sqlite3.connect(
                uri, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
            )
            listing = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite_%'"
            names = [name for (name,) in self._db.execute(listing)]
            if not (found := [name for name in names if name.lower() == (table or "").lower()]):
                self.close()
                raise no_table(self.name, table, names)
            self._table, self.name = quote(found[0]), f"table {found[0]} of {path}"
            self.identity = f"{os.path.realpath(path)}:{found[0]}"
            self.columns = [
                column[0] for column in self._db.execute(f"SELECT * FROM {self._table} LIMIT 0").description
            ]
            self._db.execute("PRAGMA foreign_keys=ON")

    def _read(self, query: str) -> Iterator[Sequence[Any]]:
        yield from self._db.execute(query)  # one statement only, and a SELECT cannot write

    def _update(self, key: int, into: int, changes: Sequence[Change]) -> list[tuple[Any, str | None]]:
        table, id, column = self._table, quote(self.columns[key]), quote(self.columns[into])
        # OR ABORT, since a column's own ON CONFLICT REPLACE would delete the other row.
        statement = (
            f"UPDATE OR ABORT {table} SET {column} = _new.column3"
            f" FROM (VALUES {', '.join(['(?, ?, ?)'] * len(changes))}) AS _new"
            f" WHERE {table}.{id} = _new.column1 AND CAST({table}.{column} AS TEXT) IS _new.column2 COLLATE BINARY"
            f" RETURNING {table}.{id}, CAST({table}.{column} AS TEXT)"
        )
        values = [part for change in changes for part in (change.key, change.seen, _sqlite_value(change.value))]
        rows: list[tuple[Any, str | None]] = self._db.execute(statement, values).fetchall()
        return rows


def _sqlite_value(value: Any) -> Any:
    fits = not isinstance(value, dict | list) and not (isinstance(value, int) and abs(value) >= 2**63)
    return value if fits else as_text(value)
