"""The shared store: Postgres with an HNSW index from pgvector, and a GIN index for keywords.

Each repository has a schema of its own. One HNSW graph for all, filtered by repository, would lose the small ones.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import psycopg
from pgvector import HalfVector
from psycopg import sql

from edgewise.retrieval.embedding import Vectors
from edgewise.retrieval.stores.protocol import (
    CANDIDATES,
    Entry,
    File,
    Meta,
    Pool,
    candidate,
    check_fit,
    columns,
    rarity,
    selective,
)
from edgewise.types.errors import StoreError, UsageError

Connection = psycopg.Connection[tuple[Any, ...]]

MAX_DIMENSIONS = 4000  # The most that pgvector's HNSW takes, at half precision.

# Vectors and keywords have narrow tables of their own, so that a search reads no text that it will not return.
_SCHEMA = """
CREATE SCHEMA {schema};
CREATE TABLE {schema}.meta (signature text, dimensions int, chunks bigint, total_terms bigint);
CREATE TABLE {schema}.files (path text PRIMARY KEY, digest text);
CREATE TABLE {schema}.chunks (
    id bigint PRIMARY KEY, path text, start_line int, end_line int, text text, symbols text, terms text, digest text);
CREATE INDEX ON {schema}.chunks (path);
CREATE TABLE {schema}.vectors (id bigint PRIMARY KEY REFERENCES {schema}.chunks ON DELETE CASCADE, vector halfvec);
CREATE TABLE {schema}.keywords (id bigint PRIMARY KEY REFERENCES {schema}.chunks ON DELETE CASCADE, terms tsvector);
CREATE INDEX keywords_gin ON {schema}.keywords USING gin (terms);
CREATE TABLE {schema}.vocabulary (term text PRIMARY KEY, chunks int);
"""
_SEARCH = """
SELECT path, start_line, end_line, text, symbols, terms, -(vector <#> %(vector)s::halfvec)
FROM {schema}.chunks JOIN {schema}.vectors USING (id)
WHERE id = ANY (ARRAY(
    (SELECT id FROM {schema}.vectors ORDER BY vector <#> %(vector)s::halfvec LIMIT {limit})
    UNION
    (SELECT id FROM {schema}.keywords WHERE terms @@ %(any)s::tsquery ORDER BY {score} DESC, id LIMIT {limit})))
"""


class PostgresStore:
    def __init__(self, url: str, schema: str) -> None:
        self._url, self._schema = url, schema
        self._db: Connection | None = None
        self._changed = False

    def prepare(self, signature: str) -> bool:
        with self._transaction() as db:
            if (found := self._meta(db)) and found.signature == signature:
                return False
        with self._transaction(write=True) as db:
            if (found := self._meta(db)) and found.signature == signature:
                return False
            _install_pgvector(db)
            db.execute(self._sql("DROP SCHEMA IF EXISTS {schema} CASCADE;" + _SCHEMA))
            db.execute(self._sql("INSERT INTO {schema}.meta VALUES (%s, 0, 0, 0)"), [signature])
            return found is not None

    def digests(self) -> dict[str, str]:
        with self._transaction() as db:
            return dict(db.execute(self._sql("SELECT path, digest FROM {schema}.files")).fetchall())

    def vectors(self, paths: Sequence[str]) -> dict[str, Vectors]:
        query = (
            "SELECT digest, vector::real[] FROM {schema}.chunks JOIN {schema}.vectors USING (id) WHERE path = ANY (%s)"
        )
        with self._transaction() as db:
            return {digest: np.array(row, np.float32) for digest, row in db.execute(self._sql(query), [list(paths)])}

    def write(self, signature: str, files: Sequence[File], removed: Sequence[str] = ()) -> None:
        entries = [entry for file in files for entry in file.entries]
        stale = [[*removed, *(file.path for file in files)]]
        with self._transaction(write=True) as db:
            self._fit(db, signature, len(entries[0].vector) if entries else 0)
            gone = db.execute(self._sql("DELETE FROM {schema}.chunks WHERE path = ANY (%s) RETURNING terms"), stale)
            self._count(db, [entry.terms for entry in entries], [terms for (terms,) in gone])
            db.execute(self._sql("DELETE FROM {schema}.files WHERE path = ANY (%s)"), stale)
            self._copy(db, "files", [(file.path, file.digest) for file in files])
            self._insert(db, entries)
        self._changed = True

    def optimize(self) -> None:
        """Build the HNSW graph once the first load is in, which is several times faster than growing it."""
        with self._transaction() as db:
            built = _one(db, "SELECT to_regclass(%s)", f"{self._schema}.vectors_hnsw")[0]
            (dimensions,) = _one(db, self._sql("SELECT dimensions FROM {schema}.meta"))
        if not dimensions or (built and not self._changed):
            return
        with self._transaction(write=True) as db:
            db.execute("SET LOCAL maintenance_work_mem = '512MB'")
            db.execute("SET LOCAL max_parallel_maintenance_workers = 0")  # Containers have little shared memory.
            hnsw = "CREATE INDEX IF NOT EXISTS vectors_hnsw ON {schema}.vectors USING hnsw (vector halfvec_ip_ops)"
            db.execute(self._sql(hnsw))
            db.execute("SELECT gin_clean_pending_list(%s::regclass)", [f"{self._schema}.keywords_gin"])
            if not built:
                db.execute(
                    self._sql("ANALYZE {schema}.chunks, {schema}.vectors, {schema}.keywords, {schema}.vocabulary")
                )
        self._changed = False

    def search(self, signature: str, vector: Vectors, terms: Sequence[str]) -> Pool:
        with self._transaction() as db:
            meta = check_fit(self._meta(db), signature, len(vector))
            counts = self._sql("SELECT term, chunks FROM {schema}.vocabulary WHERE term = ANY (%s)")
            frequencies: dict[str, int] = dict(db.execute(counts, [list(terms)]).fetchall())
            weights = {_lexeme(term): rarity(frequencies[term], meta.chunks) for term in selective(frequencies)}
            db.execute(
                # The graph keeps deleted rows until a vacuum. An iterative scan goes on until it has enough live ones.
                f"SET LOCAL hnsw.ef_search = {2 * CANDIDATES}; SET LOCAL hnsw.iterative_scan = relaxed_order;"
                "SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0"
            )
            query = self._sql(_SEARCH, limit=sql.Literal(CANDIDATES), score=_keyword_score(weights))
            values = {"vector": HalfVector(vector).to_text(), "any": " | ".join(weights) or None}
            rows = db.execute(query, values).fetchall()
        return Pool([candidate(row, row[-1]) for row in rows], frequencies, meta.chunks, meta.total_terms)

    def drop(self) -> None:
        with self._transaction(write=True) as db:
            db.execute(self._sql("DROP SCHEMA IF EXISTS {schema} CASCADE"))

    def close(self) -> None:
        if self._db:
            self._db.close()
        self._db = None

    def _meta(self, db: Connection) -> Meta | None:
        if not _one(db, "SELECT count(*) FROM pg_tables WHERE schemaname = %s AND tablename = 'meta'", self._schema)[0]:
            return None
        return Meta(*_one(db, self._sql("SELECT * FROM {schema}.meta")))

    def _fit(self, db: Connection, signature: str, dimensions: int) -> None:
        """Check the vectors' size against the index. The first vectors set it."""
        known = check_fit(self._meta(db), signature, dimensions).dimensions
        if dimensions > MAX_DIMENSIONS:
            raise UsageError(f"pgvector indexes up to {MAX_DIMENSIONS} dimensions, and this model gives {dimensions}.")
        if dimensions and not known:
            resize = (
                "ALTER TABLE {schema}.vectors ALTER vector TYPE halfvec({n}); UPDATE {schema}.meta SET dimensions = {n}"
            )
            db.execute(self._sql(resize, n=sql.Literal(dimensions)))

    def _count(self, db: Connection, added: list[str], removed: list[str]) -> None:
        """Keep the statistics that BM25 needs and Postgres lacks."""
        change = Counter(term for terms in added for term in set(terms.split()))
        change.subtract(term for terms in removed for term in set(terms.split()))
        upsert = """INSERT INTO {schema}.vocabulary AS known SELECT * FROM unnest(%s::text[], %s::int[])
                    ON CONFLICT (term) DO UPDATE SET chunks = known.chunks + excluded.chunks"""
        db.execute(self._sql(upsert), [list(change), list(change.values())])
        fewer = [term for term, count in change.items() if count < 0]
        db.execute(self._sql("DELETE FROM {schema}.vocabulary WHERE term = ANY (%s) AND chunks = 0"), [fewer])
        length = sum(len(terms.split()) for terms in added) - sum(len(terms.split()) for terms in removed)
        totals = "UPDATE {schema}.meta SET chunks = chunks + %s, total_terms = total_terms + %s"
        db.execute(self._sql(totals), [len(added) - len(removed), length])

    def _insert(self, db: Connection, entries: list[Entry]) -> None:
        (first,) = _one(db, self._sql("SELECT coalesce(max(id), 0) + 1 FROM {schema}.chunks"))
        numbered = list(enumerate(entries, first))
        self._copy(db, "chunks", [(n, *columns(entry)) for n, entry in numbered])
        self._copy(db, "vectors", [(n, HalfVector(entry.vector).to_text()) for n, entry in numbered])
        self._copy(db, "keywords", [(n, _tsvector(entry.terms)) for n, entry in numbered])

    def _copy(self, db: Connection, table: str, rows: Sequence[Sequence[object]]) -> None:
        with db.cursor().copy(self._sql("COPY {schema}.{table} FROM STDIN", table=sql.Identifier(table))) as copy:
            for row in rows:
                copy.write_row(row)

    def _sql(self, template: str, **parts: sql.Composable) -> sql.Composed:
        return sql.SQL(template).format(schema=sql.Identifier(self._schema), **parts)

    @contextmanager
    def _transaction(self, write: bool = False) -> Iterator[Connection]:
        """Writers to one index take turns. A reader sees one moment of it."""
        try:
            with (db := self._connection()).transaction():
                if write:
                    db.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [self._schema])
                else:
                    db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
                yield db
        except psycopg.Error as error:
            raise StoreError(f"Cannot use the index {self._schema} in Postgres: {error}") from error

    def _connection(self) -> Connection:
        if self._db:
            try:
                self._db.execute("")  # The server may have restarted, or closed an idle connection.
                return self._db
            except psycopg.OperationalError:
                self.close()
        try:
            settings: dict[str, Any] = {"connect_timeout": 10, **psycopg.conninfo.conninfo_to_dict(self._url)}
        except psycopg.ProgrammingError:  # Its message would quote the password.
            raise UsageError("The index's Postgres URL is malformed. Percent-encode its special characters.") from None
        # No prepared statements: plans depend on the terms, and connection poolers lose them.
        self._db = psycopg.connect(**settings, autocommit=True, prepare_threshold=None)
        return self._db


def _install_pgvector(db: Connection) -> None:
    db.execute("SELECT pg_advisory_xact_lock(hashtextextended('edgewise pgvector', 0))")
    advice = (
        "The Postgres index needs pgvector 0.8 or later. Install it, and run CREATE EXTENSION vector as a superuser"
    )
    try:
        db.execute("CREATE EXTENSION IF NOT EXISTS vector")
    except psycopg.Error as error:
        raise StoreError(f"{advice}. Postgres said: {error}") from error
    (version,) = _one(db, "SELECT extversion FROM pg_extension WHERE extname = 'vector'")
    if [int(part) for part in version.split(".")[:2]] < [0, 8]:
        raise StoreError(f"{advice}. This database has {version}.")


def _one(db: Connection, query: str | sql.Composed, *values: object) -> tuple[Any, ...]:
    return db.execute(query, values or None).fetchall()[0]


def _lexeme(term: str) -> str:
    return "'{}'".format(term.replace("\\", "\\\\").replace("'", "''"))


def _tsvector(terms: str) -> str:
    # Written out, because Postgres's parser would split the terms again. Positions serve only to count them.
    positions = ("1", "1,2", "1,2,3", "1,2,3,4")
    return " ".join(f"{_lexeme(term)}:{positions[min(count, 4) - 1]}" for term, count in Counter(terms.split()).items())


def _keyword_score(weights: Mapping[str, float]) -> sql.Composable:
    """Close to BM25: `ts_rank` levels off as a term repeats, but knows nothing of how rare it is."""
    part = sql.SQL("{} * ts_rank(terms, {}::tsquery)")
    total = sql.SQL(" + ").join([sql.SQL("0"), *(part.format(weight, term) for term, weight in weights.items())])
    return sql.SQL("({}) / (100 + length(terms))").format(total)
