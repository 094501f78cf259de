"""The embedded store: SQLite with FTS5 for keywords, and an exact numpy scan for vectors."""

import json
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgewise.retrieval.embedding import Vectors
from edgewise.retrieval.stores.protocol import CANDIDATES, File, Meta, Pool, candidate, check_fit, columns, selective
from edgewise.types.errors import StoreError

_BUSY_SECONDS = 60
_TABLES = ("meta", "files", "vectors", "chunks", "vocabulary", "keywords")
_SCHEMA = (
    "CREATE TABLE meta (signature TEXT, dimensions INT, chunks INT, total_terms INT, version INT)",
    "CREATE TABLE files (path TEXT PRIMARY KEY, digest TEXT) WITHOUT ROWID",
    """CREATE TABLE chunks (id INTEGER PRIMARY KEY, path TEXT, start_line INT, end_line INT, text TEXT, symbols TEXT,
       terms TEXT, digest TEXT, length INT)""",
    "CREATE INDEX chunks_by_path ON chunks (path)",
    "CREATE TABLE vectors (id INTEGER PRIMARY KEY, vector BLOB)",
    # Terms arrive split and stemmed, and the ascii tokenizer leaves them as they are.
    "CREATE VIRTUAL TABLE keywords USING fts5(terms, content=chunks, content_rowid=id, tokenize=ascii)",
    "CREATE VIRTUAL TABLE vocabulary USING fts5vocab(keywords, row)",
    """CREATE TRIGGER forget AFTER DELETE ON chunks BEGIN
         INSERT INTO keywords (keywords, rowid, terms) VALUES ('delete', old.id, old.terms);
         DELETE FROM vectors WHERE id = old.id;
         UPDATE meta SET chunks = chunks - 1, total_terms = total_terms - old.length;
       END""",
)
_AMONG = "IN (SELECT value FROM json_each(?))"


@dataclass(frozen=True)
class _Matrix:
    version: int
    ids: NDArray[np.int64]  # ascending
    rows: Vectors


class SqliteStore:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._db: sqlite3.Connection | None = None
        self._matrix: _Matrix | None = None

    def prepare(self, signature: str) -> bool:
        with self._transaction() as db:
            if (found := _meta(db)) and found.signature == signature:
                return False
        with self._transaction("IMMEDIATE") as db:
            if (found := _meta(db)) and found.signature == signature:
                return False
            _drop(db)
            for statement in _SCHEMA:
                db.execute(statement)
            db.execute("INSERT INTO meta VALUES (?, 0, 0, 0, random())", [signature])
            return found is not None

    def digests(self) -> dict[str, str]:
        with self._transaction() as db:
            return dict(db.execute("SELECT path, digest FROM files"))

    def vectors(self, paths: Sequence[str]) -> dict[str, Vectors]:
        with self._transaction() as db:
            query = f"SELECT digest, vector FROM chunks JOIN vectors USING (id) WHERE path {_AMONG}"
            return {digest: np.frombuffer(blob, np.float32) for digest, blob in db.execute(query, [json.dumps(paths)])}

    def write(self, signature: str, files: Sequence[File], removed: Sequence[str] = ()) -> None:
        entries = [entry for file in files for entry in file.entries]
        dimensions = len(entries[0].vector) if entries else 0
        stale = [json.dumps([*removed, *(file.path for file in files)])]
        with self._transaction("IMMEDIATE") as db:
            check_fit(_meta(db), signature, dimensions)
            db.execute(f"DELETE FROM chunks WHERE path {_AMONG}", stale)
            db.execute(f"DELETE FROM files WHERE path {_AMONG}", stale)
            db.executemany("INSERT INTO files VALUES (?, ?)", [(file.path, file.digest) for file in files])
            added = 0
            for entry in entries:
                added += (length := len(entry.terms.split()))
                row = db.execute("INSERT INTO chunks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", [*columns(entry), length])
                db.execute("INSERT INTO keywords (rowid, terms) VALUES (?, ?)", [row.lastrowid, entry.terms])
                db.execute("INSERT INTO vectors VALUES (?, ?)", [row.lastrowid, entry.vector.tobytes()])
            db.execute(
                """UPDATE meta SET dimensions = max(dimensions, ?), chunks = chunks + ?, total_terms = total_terms + ?,
                   version = random()""",
                [dimensions, len(entries), added],
            )

    def optimize(self) -> None:
        """FTS5 merges its own segments as it goes."""

    def search(self, signature: str, vector: Vectors, terms: Sequence[str]) -> Pool:
        with self._transaction() as db:
            meta = check_fit(_meta(db), signature, len(vector))
            matrix = self._load(db, meta, len(vector))
            # Not `@`: BLAS would spread this over threads, which is many times slower when the cores are busy.
            cosines = np.einsum("ij,j->i", matrix.rows, vector)
            ids = matrix.ids[np.argpartition(-cosines, CANDIDATES)[:CANDIDATES] if len(cosines) > CANDIDATES else ...]
            frequencies = dict(db.execute(f"SELECT term, doc FROM vocabulary WHERE term {_AMONG}", [json.dumps(terms)]))
            rows = db.execute(
                f"SELECT path, start_line, end_line, text, symbols, terms, id FROM chunks WHERE id {_AMONG}",
                [json.dumps(ids.tolist() + _matching(db, selective(frequencies)))],
            ).fetchall()
        found = cosines[matrix.ids.searchsorted([row[-1] for row in rows])].tolist()
        candidates = [candidate(row, cosine) for row, cosine in zip(rows, found, strict=True)]
        return Pool(candidates, frequencies, meta.chunks, meta.total_terms)

    def drop(self) -> None:
        with self._transaction("IMMEDIATE") as db:
            _drop(db)
        db.execute("VACUUM")

    def close(self) -> None:
        if self._db:
            self._db.close()
        self._db = self._matrix = None

    def _load(self, db: sqlite3.Connection, meta: Meta, dimensions: int) -> _Matrix:
        """Every vector, kept in memory until any process writes to the index."""
        if self._matrix is None or self._matrix.version != meta.version:
            self._matrix = None  # Free the old one first.
            ids, rows = np.empty(meta.chunks, np.int64), np.empty((meta.chunks, dimensions), np.float32)
            for n, (chunk, blob) in enumerate(db.execute("SELECT id, vector FROM vectors ORDER BY id")):
                ids[n], rows[n] = chunk, np.frombuffer(blob, np.float32)
            self._matrix = _Matrix(meta.version, ids, rows)
        return self._matrix

    @contextmanager
    def _transaction(self, mode: str = "DEFERRED") -> Iterator[sqlite3.Connection]:
        try:
            self._db = self._db or _connect(self._path)
            with self._db as db:
                db.execute(f"BEGIN {mode}")
                yield db
        except (sqlite3.Error, OSError) as error:
            raise StoreError(
                f"Cannot use the index {self._path}: {error}. It is safe to delete, and EDGEWISE_INDEX moves it."
            ) from error


def _connect(path: Path) -> sqlite3.Connection:
    # The index holds the repository's text, so it is private to the user.
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        path.touch(mode=0o600)
    db = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = FAST")
            return db
        except sqlite3.Error as error:
            # The switch to WAL ignores the busy timeout when two processes create the file at once.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                db.close()
                raise
            time.sleep(0.01)


def _meta(db: sqlite3.Connection) -> Meta | None:
    if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'meta'").fetchone():
        return Meta(*db.execute("SELECT * FROM meta").fetchone())
    return None


def _drop(db: sqlite3.Connection) -> None:
    for table in _TABLES:
        db.execute(f"DROP TABLE IF EXISTS {table}")


def _matching(db: sqlite3.Connection, terms: list[str]) -> list[int]:
    if not terms:
        return []
    query = " OR ".join('"{}"'.format(term.replace('"', '""')) for term in terms)
    rows = db.execute("SELECT rowid FROM keywords(?) ORDER BY bm25(keywords) LIMIT ?", [query, CANDIDATES])
    return [chunk for (chunk,) in rows]
