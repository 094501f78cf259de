"""The job's rows, in a temporary database, so that memory does not grow with the input."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from msgspec import Struct, json

# "again" has a run that did not finish, and "later" is left for another job.
# "kept" has an earlier job's result, and "filled" has someone else's value.
State = Literal["new", "again", "later", "kept", "filled", "done", "failed", "waiting"]
PAGE = 500


class Item(Struct):
    """One row. `handle` is its key as a database takes it, `inputs` its cells for the flow, and `cell` its output cell.

    `result` is JSON that is yet to be written.
    """

    n: int
    key: str
    handle: Any
    inputs: bytes
    cell: str | None
    state: State = "new"
    run: str = ""
    result: bytes | None = None


class Worklist:
    def __init__(self) -> None:
        self.db = sqlite3.connect("", check_same_thread=False)  # on disk, and gone when the process is
        self.db.executescript(
            """PRAGMA journal_mode=OFF;
            CREATE TABLE items (n INTEGER PRIMARY KEY, key TEXT UNIQUE, handle, inputs, cell, state, run, result);
            CREATE TABLE earlier (key TEXT, inputs TEXT, cell, PRIMARY KEY (key, inputs)) WITHOUT ROWID;"""
        )

    def add(self, item: Item) -> Item | None:
        """Add a row, or return the one that already has its key."""
        values = item.n, item.key, item.handle, item.inputs, item.cell, item.state
        added = self.db.execute("INSERT OR IGNORE INTO items VALUES (?, ?, ?, ?, ?, ?, '', NULL)", values).rowcount
        return None if added else self.get(item.key)

    def get(self, key: str) -> Item | None:
        found = self.db.execute("SELECT * FROM items WHERE key = ?", (key,)).fetchone()
        return Item(*found) if found else None

    def save(self, item: Item) -> None:
        query = "UPDATE items SET state = ?, run = ?, result = ? WHERE n = ?"
        self.db.execute(query, (item.state, item.run, item.result, item.n))

    def items(self, state: State) -> Iterator[Item]:
        """In input order. Rows may be saved meanwhile."""
        after, query = 0, f"SELECT * FROM items WHERE n > ? AND state = ? ORDER BY n LIMIT {PAGE}"
        while page := self.db.execute(query, (after, state)).fetchall():
            after = page[-1][0]
            yield from (Item(*row) for row in page)

    def set_earlier(self, rows: Iterable[tuple[str, str, Any]]) -> None:
        """Take the filled cells of the last output file, as (key, fingerprint of the inputs, value)."""
        self.db.execute("DELETE FROM earlier")
        self.db.executemany(
            "REPLACE INTO earlier VALUES (?, ?, ?)", ((key, inputs, json.encode(cell)) for key, inputs, cell in rows)
        )

    def earlier(self, key: str, inputs: str) -> tuple[bool, Any]:
        """Whether the last output had these inputs under `key`, and its cell, or None if that was not filled."""
        query = "SELECT inputs = ?, cell FROM earlier WHERE key = ? ORDER BY 1 DESC LIMIT 1"
        found = self.db.execute(query, (inputs, key)).fetchone()
        return (bool(found[0]), json.decode(found[1])) if found else (False, None)

    def close(self) -> None:
        self.db.close()
