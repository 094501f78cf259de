"""Tables in SQLite and Postgres."""

from pathlib import Path

from edgewise.batch.tables.postgres import PostgresTable
from edgewise.batch.tables.sqlite import SqliteTable
from edgewise.batch.tables.table import Table
from edgewise.types.errors import UsageError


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
