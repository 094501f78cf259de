"""Opens a SQLite journal: its schema, its settings, and what to tell the user when it cannot be used."""

import os
import sqlite3
import time
from pathlib import Path

from edgewise.journal.records import FORMAT
from edgewise.types.errors import StoreError

APPLICATION_ID = 0x45444745  # "EDGE"
BUSY_SECONDS = 30

SCHEMA = (
    # AUTOINCREMENT, so that a lease on a deleted run can never write into a new one.
    """CREATE TABLE runs (
        n INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, name TEXT NOT NULL, principal TEXT,
        status TEXT NOT NULL, created INTEGER NOT NULL, updated INTEGER NOT NULL, usage BLOB, wake INTEGER,
        owner TEXT, epoch INTEGER NOT NULL DEFAULT 1, posts INTEGER NOT NULL DEFAULT 0)""",
    "CREATE INDEX unfinished ON runs (status) WHERE status != 'done'",
    "CREATE INDEX runs_of_flow ON runs (name)",
    "CREATE TABLE records (run INTEGER NOT NULL, data BLOB NOT NULL, once TEXT)",
    "CREATE INDEX records_of_run ON records (run)",
    "CREATE UNIQUE INDEX posted ON records (run, once) WHERE once IS NOT NULL",
    "CREATE TABLE locks (name TEXT PRIMARY KEY, owner TEXT NOT NULL) WITHOUT ROWID",
    """CREATE TABLE turns (
        principal TEXT NOT NULL, id TEXT NOT NULL, once TEXT NOT NULL, at INTEGER NOT NULL, expires INTEGER,
        messages BLOB NOT NULL, UNIQUE (principal, id, once))""",
    f"PRAGMA application_id={APPLICATION_ID}",
    f"PRAGMA user_version={FORMAT}",
)

ELSEWHERE = "or set EDGEWISE_STORE to another path"
ADVICE = {
    "SQLITE_FULL": "The disk is full. Free some space and resume the run: what was recorded is safe",
    "SQLITE_IOERR": "Check that the disk works and has space, then resume the run: what was recorded is safe",
    "SQLITE_CORRUPT": f"The file is corrupt. Restore it from a backup, {ELSEWHERE}",
    "SQLITE_NOTADB": f"The file is corrupt or is not a store. Restore it from a backup, {ELSEWHERE}",
    "SQLITE_BUSY": f"Another program has held it locked for {BUSY_SECONDS} s. Close that program and resume the run",
    "SQLITE_TOOBIG": "A value is too large to store. Keep it elsewhere and pass a reference to it",
}


def explain(error: sqlite3.Error | OSError, path: Path | None) -> StoreError:
    code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
    advice = ADVICE.get(code, f"Make the file and its folder writable, {ELSEWHERE}")
    return StoreError(f"Cannot use the store at {path or 'memory'}: {error}. {advice}.")


def connect(path: Path | None) -> sqlite3.Connection:
    if path and not path.exists():
        _create_private(path)
    db = sqlite3.connect(path or ":memory:", timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        if not _has_schema(db, path):
            _use_wal(db)
            db.execute("BEGIN IMMEDIATE")
            with db:
                if not _has_schema(db, path):
                    for statement in SCHEMA:
                        db.execute(statement)
        _use_wal(db)
        # NORMAL commits survive the process. Where one must survive the machine, the Syncer syncs the log.
        db.execute("PRAGMA synchronous=NORMAL")
        db.execute("PRAGMA secure_delete=ON")
        db.execute("SELECT 1 FROM runs LIMIT 1").fetchall()  # creates the log file
    except BaseException:
        db.close()
        raise
    return db


def private_folder(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.name == ".edgewise":
        (folder / ".gitignore").write_text("*\n")


def _create_private(path: Path) -> None:
    private_folder(path.parent)
    os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))


def _has_schema(db: sqlite3.Connection, path: Path | None) -> bool:
    query = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    application, version, tables = db.execute(query).fetchone()
    if tables and application != APPLICATION_ID:
        raise StoreError(f"{path} is some other program's database. Set EDGEWISE_STORE to another path.")
    if version > FORMAT:
        raise StoreError(f"{path} has format {version}, and this edgewise reads up to {FORMAT}. Upgrade edgewise.")
    return bool(tables)


def _use_wal(db: sqlite3.Connection) -> None:
    # Changing the journal mode ignores the busy timeout, so processes that start together must take turns.
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode=WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
