"""Which cells a job wrote, so that it can tell its own values from a person's.

The ledger must be wherever the runs are, so the store keeps it, as conversations that no model sees. It holds only
hashes and run ids. If it is lost, every filled cell counts as a person's.
"""

import sqlite3
from collections import defaultdict
from typing import Any

from msgspec import Struct, json

from edgewise.batch.cells import as_text, digest, fingerprint
from edgewise.journal.store import Store
from edgewise.runtime.driving.driver import new_id
from edgewise.types.messages import Message

OWNER = "edgewise.batch"
SHARDS = "0123456789abcdef"  # by the hash of the key, so that only a sixteenth is in memory at a time
NOTHING = fingerprint(None)
COPIED = ""  # in place of a run: the value is a person's, taken from the input to the output file


class Written(Struct):
    """The fingerprint of what the job put in a cell, and the run that gave it."""

    cell: str
    run: str


class Ledger:
    """`get` tells how things stood at `load`. What is noted counts from the next job on."""

    def __init__(self, scratch: sqlite3.Connection, store: Store, name: str, place: str) -> None:
        """`place` stands for the file or the table, and `name` for the job's column in it."""
        self._db, self._store, self.name, self.place = scratch, store, name, place
        self.has_written = False
        scratch.execute("CREATE TABLE written (key TEXT PRIMARY KEY, cell, run) WITHOUT ROWID")
        scratch.execute("CREATE TABLE noted (ahead, key, cell, run)")

    async def load(self) -> None:
        for shard in SHARDS:
            for turn in await self._store.conversation(OWNER, self.name + shard):
                self._db.executemany("REPLACE INTO written VALUES (?, ?, ?)", json.decode(turn.text))
                self.has_written = True

    def get(self, key: str) -> Written | None:
        found = self._db.execute("SELECT cell, run FROM written WHERE key = ?", (digest(key),)).fetchone()
        return found and Written(*found)

    def is_foreign(self, key: str, cell: Any) -> bool:
        """Whether a cell holds someone else's value. If so it stays theirs, even if they later type ours again."""
        if not as_text(cell).strip():
            return False
        written = self.get(key)
        if written and written.cell == fingerprint(cell):
            return False
        if written and written.cell != NOTHING:
            self.note(key, None, written.run, ahead=True)
        return True

    def note(self, key: str, cell: Any, run: str, *, ahead: bool = False) -> None:
        """Claim a cell's value, or with None give the cell up.

        A write to an empty cell is saved `ahead` of time, so that a crash right after it does not orphan the value.
        """
        self._db.execute("INSERT INTO noted VALUES (?, ?, ?, ?)", (ahead, digest(key), fingerprint(cell), run))

    async def save(self, *, only_ahead: bool = False) -> None:
        query = "SELECT rowid, key, cell, run FROM noted WHERE ahead >= ? ORDER BY rowid LIMIT 10000"
        while page := self._db.execute(query, (only_ahead,)).fetchall():
            shards = defaultdict(list)
            for row in page:
                shards[row[1][0]].append(row[1:])
            for shard, entries in shards.items():
                turn = [Message("assistant", json.encode(entries).decode())]
                await self._store.add_turn(OWNER, self.name + shard, new_id(), turn, None)
            self._db.execute("DELETE FROM noted WHERE ahead >= ? AND rowid <= ?", (only_ahead, page[-1][0]))
