"""Tables in SQLite and Postgres. Names are quoted, values are bound, and each write carries its own guard."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec import Struct

from edgewise.batch.cells import Row, as_text
from edgewise.types.errors import EdgewiseError, UsageError
from edgewise.types.extras import needs

BUSY_SECONDS = 30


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


def _no_table(where: str, table: str | None, names: Sequence[str]) -> UsageError:
    problem = f"has no table {table!r}" if table else "is a database, so name a table with --table"
    return UsageError(f"{where} {problem}. Its tables are: {', '.join(names)[:500] or 'none'}.")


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
                raise _no_table(self.name, table, names)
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


class PostgresTable(Table):
    def __init__(self, url: str, table: str | None, where: str | None) -> None:
        super().__init__(where)
        with needs("postgres"):
            import psycopg
        self._errors = psycopg.Error
        self._value_errors = (psycopg.DataError, psycopg.IntegrityError, psycopg.errors.RaiseException)
        self._value_errors += (psycopg.errors.DeadlockDetected,)  # which one row alone cannot cause
        self.name = "the Postgres database"
        try:
            psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.Error:  # its message quotes the URL, with any password
            raise UsageError("The Postgres URL is malformed. Write postgresql://USER:PASSWORD@HOST/DATABASE.") from None
        with self._explained("reach"):
            # A raw cursor, to which a % in a name or in --where is only a character.
            self._db = psycopg.connect(url, autocommit=True, cursor_factory=psycopg.RawCursor, prepare_threshold=None)
            self._find(table)

    def _find(self, table: str | None) -> None:
        listed = self._db.execute(
            "SELECT c.oid, nspname, relname, pg_table_is_visible(c.oid) FROM pg_class c"
            " JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p', 'v', 'm', 'f')"
            " AND nspname NOT IN ('pg_catalog', 'information_schema')"
        ).fetchall()
        names = {f"{row[1]}.{row[2]}": row for row in listed} | {row[2]: row for row in listed if row[3]}
        if not (found := names.get(table) or names.get((table or "").lower())):
            self.close()
            raise _no_table(
                self.name.capitalize(), table, [name if seen else f"{s}.{name}" for _, s, name, seen in listed]
            )
        oid, schema, name, _ = found
        info = self._db.info
        self._table, self.name = f"{quote(schema)}.{quote(name)}", f"table {name}"
        self.identity = f"{info.host}:{info.port}/{info.dbname}:{self._table}"
        # The types are without their lengths: a cast to varchar(20) would cut a value that an assignment refuses.
        query = "SELECT attname, format_type(atttypid, -1) FROM pg_attribute WHERE attrelid = $1::oid AND attnum > 0"
        described = self._db.execute(f"{query} AND NOT attisdropped ORDER BY attnum", [oid]).fetchall()
        self.columns, self._types = [row[0] for row in described], [row[1] for row in described]

    def _select(self, index: int, is_key: bool, as_guard: bool) -> str:
        return super()._select(index, is_key, as_guard or is_key)

    def _read(self, query: str) -> Iterator[Sequence[Any]]:
        with self._db.transaction(), self._db.cursor("rows") as cursor:
            self._db.execute("SET TRANSACTION READ ONLY")
            cursor.itersize = 1000
            yield from cursor.execute(query)

    def _update(self, key: int, into: int, changes: Sequence[Change]) -> list[tuple[Any, str | None]]:
        id, column, kind = quote(self.columns[key]), quote(self.columns[into]), self._types[into]
        value = f"_new.value::{kind}"
        if kind.endswith("[]"):
            value = f"ARRAY(SELECT jsonb_array_elements_text(_new.value::jsonb))::{kind}"
        statement = (
            f"UPDATE {self._table} AS _old SET {column} = {value}"
            " FROM unnest($1::text[], $2::text[], $3::text[]) AS _new (key, seen, value)"
            f" WHERE _old.{id} = _new.key::{self._types[key]} AND _old.{column}::text IS NOT DISTINCT FROM _new.seen"
            f" RETURNING _new.key, _old.{column}::text"
        )
        values = [_postgres_text(change.value, kind) for change in changes]
        rows: list[tuple[Any, str | None]] = self._db.execute(
            statement, [[change.key for change in changes], [change.seen for change in changes], values]
        ).fetchall()
        return rows


def _postgres_text(value: Any, kind: str) -> str | None:
    if value is None:
        return None
    return as_text([value])[1:-1] if kind in ("json", "jsonb") else as_text(value)


def open_table(location: str, table: str | None, where: str | None) -> Table | None:
    """The table, if `location` is a database."""
    if location.startswith(("postgres://", "postgresql://")):
        return PostgresTable(location, table, where)
    path = Path(location.removeprefix("sqlite:///")).expanduser()
    if "://" in location.removeprefix("sqlite:///"):
        raise UsageError("A database is a SQLite file's path, or a URL that starts with postgresql://.")
    if not path.is_file():
        raise UsageError(f"There is no file {path}." if not path.exists() else f"{path} is not a regular file.")
    try:
        with path.open("rb") as file:
            is_database = file.read(16) == b"SQLite format 3\0"
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    return SqliteTable(path, table, where) if is_database else None
