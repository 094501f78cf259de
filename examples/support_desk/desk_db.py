"""The tickets' database. DESK_DB is a Postgres URL or a SQLite path. Only desk_server.py imports this."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

Sql = Callable[..., list[dict[str, Any]]]  # takes a statement with a ? for each value, and then the values


def location() -> str:
    return os.environ.get("DESK_DB", ".edgewise/desk.db")


def connect() -> Any:
    if "://" in location():
        import psycopg

        return psycopg.connect(location())
    Path(location()).parent.mkdir(parents=True, exist_ok=True)
    return sqlite3.connect(location())


@contextmanager
def transaction() -> Iterator[Sql]:
    with closing(connect()) as db, db:

        def sql(statement: str, *values: object) -> list[dict[str, Any]]:
            cursor = db.execute(statement.replace("?", "%s") if "://" in location() else statement, values)
            names = [column[0] for column in cursor.description or ()]
            return [dict(zip(names, row, strict=True)) for row in cursor] if names else []

        yield sql


def create() -> None:
    """Make the tables and seed them, unless they exist."""

    def script(triggers: str) -> str:
        return "".join(Path(__file__).with_name(name).read_text("utf-8") for name in ("schema.sql", triggers))

    with closing(connect()) as db, db:
        if "://" in location():
            if db.execute("SELECT to_regclass('tickets')").fetchone() == (None,):
                db.execute(script("postgres.sql"))
        elif not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'tickets'").fetchone():
            db.executescript(f"BEGIN; {script('sqlite.sql')} COMMIT;")
