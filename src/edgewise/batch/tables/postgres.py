"""A table in a Postgres database."""

from collections.abc import Iterator, Sequence
from typing import Any

from edgewise.batch.cells import as_text
from edgewise.batch.tables.table import Change, Table, no_table, quote
from edgewise.types.errors import UsageError
from edgewise.types.extras import needs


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
            raise no_table(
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
