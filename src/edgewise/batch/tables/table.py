"""What every database's table provides. Names are quoted, values are bound, and each write carries its own guard."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec import Struct

from edgewise.batch.cells import Row, as_text
from edgewise.types.errors import EdgewiseError, UsageError


class Change(Struct):
    """Set a row's cell to `value`, but only if it still reads `seen`."""

    key: Any
    seen: str | None
    value: Any


class Declined(EdgewiseError):
    """The database would not take a value."""


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Table:
    """`identity` is the same however the table was named, and holds no password."""

    name: str
    identity: str
    columns: list[str]
    _table: str  # quoted
    _db: Any
    _errors: type[Exception]
    _value_errors: tuple[type[Exception], ...]

    def __init__(self, where: str | None) -> None:
        self._where = f"WHERE (\n{where}\n)" if where else ""  # the newline ends a comment

    def rows(self, indexes: Sequence[int], key: int, text: int | None = None) -> Iterator[Row]:
        """The chosen rows, with only the columns at `indexes`. That at `text` is as the guard of a write reads it."""
        names = [self._select(index, index == key, index == text) for index in range(len(self.columns))]
        wanted = ", ".join(name if index in indexes else "NULL" for index, name in enumerate(names))
        order = f"{self._table}.{quote(self.columns[key])}"
        with self._explained("read"):
            for place, cells in enumerate(
                self._read(f"SELECT {wanted} FROM {self._table} {self._where} ORDER BY {order}")
            ):
                yield Row(place + 1, list(cells))

    def check_writable(self, key: int, into: int) -> None:
        """Find out now, and not when the first results are paid for, whether they can be written."""
        column = quote(self.columns[key])
        chosen = f"SELECT {column} FROM {self._table} {self._where}"
        twins = (
            f"SELECT {column} FROM {self._table} WHERE {column} IN ({chosen}) GROUP BY 1 HAVING count(*) > 1 LIMIT 1"
        )
        with self._explained("read"):
            found = list(self._read(twins))
        if found:
            raise UsageError(
                f"{self.name} has the key {as_text(found[0][0])!r} more than once. Give a --key that is unique."
            )
        with self._explained("write"):
            self._db.execute(f"UPDATE {self._table} SET {quote(self.columns[into])} = NULL WHERE 1 = 0")

    def write(self, key: int, into: int, changes: Sequence[Change]) -> dict[Any, str | None]:
        """Make the changes whose guards hold, in one statement. Returns their cells as stored, by key."""
        try:
            return dict(self._update(key, into, changes))
        except self._value_errors as error:
            raise Declined(f"{self.name} would not take the result: {_first_line(error)}") from None
        except self._errors as error:
            raise EdgewiseError(
                f"Cannot write {self.name}: {_first_line(error)}. The results are kept, so run the job again."
            ) from None

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except self._errors as error:
            raise UsageError(f"Cannot {verb} {self.name}: {_first_line(error)}.") from None

    def _select(self, index: int, is_key: bool, as_guard: bool) -> str:
        column = quote(self.columns[index])
        return f"CAST({column} AS TEXT)" if as_guard else column

    def _read(self, query: str) -> Iterator[Sequence[Any]]:
        """Run a query that holds the user's --where, in a way that can change nothing."""
        raise NotImplementedError

    def _update(self, key: int, into: int, changes: Sequence[Change]) -> list[tuple[Any, str | None]]:
        raise NotImplementedError


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")


def no_table(where: str, table: str | None, names: Sequence[str]) -> UsageError:
    problem = f"has no table {table!r}" if table else "is a database, so name a table with --table"
    return UsageError(f"{where} {problem}. Its tables are: {', '.join(names)[:500] or 'none'}.")
