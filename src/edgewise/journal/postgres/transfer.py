"""Copies a SQLite store into Postgres."""

import psycopg
from msgspec import Struct

from edgewise.journal.postgres.store import ADD_TURN, PostgresStore, as_bytes, digest
from edgewise.journal.sqlite.store import SqliteStore
from edgewise.types.errors import RunBusy, RunConflict

RUNS = """SELECT n, id, name, principal, status, created, updated, usage, wake, posts, owner,
    (SELECT data FROM records WHERE run = n ORDER BY rowid LIMIT 1) FROM runs ORDER BY n"""
THERE = "SELECT data FROM edgewise_runs JOIN edgewise_records ON run = n AND seq = 0 WHERE id = %s"
ADD_RUN = """INSERT INTO edgewise_runs
    (id, name, principal, status, created, updated, usage, wake, appended, posts, cancel)
    VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s) RETURNING n"""


class Copied(Struct):
    runs: int = 0
    already_there: int = 0
    conversation_turns: int = 0


def copy(source: SqliteStore, target: PostgresStore) -> Copied:
    """All or nothing. A run that an earlier copy brought is left as it is, since it may have gone on since."""
    copied = Copied()
    try:
        with target.database.connect() as new, new.transaction(), source.transaction() as old:
            for n, id, name, principal, status, *rest, posts, owner, first in old.execute(RUNS):
                if source.is_live(n, owner):
                    raise RunBusy(f"Run {id!r} is being driven. Stop the programs that use the store, then copy it.")
                if there := new.execute(THERE, (id,)).fetchone():
                    if there[0] != first:
                        raise RunConflict(f"Both stores have a run {id!r}, and they differ. Delete one of the two.")
                    copied.already_there += 1
                    continue
                records = old.execute("SELECT data, once FROM records WHERE run = ? ORDER BY rowid", (n,)).fetchall()
                cancel = any(once == "cancel" for _, once in records)
                row = id, name, as_bytes(principal), status, *rest, len(records) - posts, posts, cancel
                [(number,)] = new.execute(ADD_RUN, row).fetchall()
                with new.cursor().copy("COPY edgewise_records (run, seq, data, once) FROM STDIN") as rows:
                    for seq, record in enumerate(records):
                        rows.write_row((number, seq, *record))
                copied.runs += 1
            for principal, id, *turn in old.execute("SELECT * FROM turns ORDER BY rowid"):
                added = new.execute(ADD_TURN, (digest(principal, id), as_bytes(principal), *turn))
                copied.conversation_turns += added.rowcount
    except psycopg.Error as error:
        raise target.database.explain(error) from None
    return copied
