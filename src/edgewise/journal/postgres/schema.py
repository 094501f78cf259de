"""The tables of a Postgres journal. They go in the first schema of the connection's search path."""

from typing import Any

from psycopg import Connection

from edgewise.types.errors import StoreError

MIGRATION_LOCK = 0x45444745  # "EDGE"
OLDEST_SERVER = 14  # for idle_session_timeout

# Entry N takes a store from format N to N + 1. Text that may hold a NUL is kept as bytes, or as its hash.
MIGRATIONS = (
    """
    CREATE TABLE edgewise_store (format int NOT NULL, id uuid NOT NULL DEFAULT gen_random_uuid());
    INSERT INTO edgewise_store VALUES (0);

    CREATE TABLE edgewise_runs (
        n bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, id text NOT NULL UNIQUE, name text NOT NULL,
        principal bytea, status text NOT NULL, created bigint NOT NULL, updated bigint NOT NULL, usage bytea,
        wake bigint, budget text, owner bigint, claim bigint, epoch int NOT NULL DEFAULT 1,
        appended int NOT NULL DEFAULT 1, posts int NOT NULL DEFAULT 0, cancel boolean NOT NULL DEFAULT false
    ) WITH (fillfactor = 70);
    CREATE INDEX ON edgewise_runs (status, n) WHERE status != 'done';
    CREATE INDEX ON edgewise_runs (name, n);
    CREATE INDEX ON edgewise_runs USING hash (principal) WHERE principal IS NOT NULL;

    CREATE TABLE edgewise_records (
        run bigint NOT NULL, seq int NOT NULL, data bytea NOT NULL, once text, poster bigint, PRIMARY KEY (run, seq));
    CREATE UNIQUE INDEX ON edgewise_records (run, once) WHERE once IS NOT NULL;

    CREATE TABLE edgewise_locks (name bytea PRIMARY KEY, owner bigint NOT NULL, claim bigint NOT NULL);

    CREATE TABLE edgewise_turns (
        n bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, conversation bytea NOT NULL, principal bytea NOT NULL,
        once text NOT NULL, at bigint NOT NULL, expires bigint, messages bytea NOT NULL, UNIQUE (conversation, once));

    CREATE TABLE edgewise_budgets (
        id text PRIMARY KEY, spent numeric NOT NULL, holds jsonb NOT NULL, owner bigint NOT NULL);
    CREATE UNLOGGED TABLE edgewise_paces (name text PRIMARY KEY, full_at double precision NOT NULL);

    -- A process that owns anything holds the advisory lock on its token, for as long as its session lives.
    -- A connection that was made after an outage sets `grace_until`, because a restart drops every lock.
    -- It reads as '' once a pooler has reset the session.
    CREATE FUNCTION edgewise_alive(owner bigint) RETURNS boolean LANGUAGE sql AS $$
        SELECT owner IS NOT NULL AND (NOT pg_try_advisory_xact_lock_shared(owner)
            OR (nullif(current_setting('edgewise.grace_until', true), '')::timestamptz > now()) IS TRUE) $$;
    """,
)


def migrate(db: Connection[Any]) -> None:
    if db.info.server_version < OLDEST_SERVER * 10_000:
        raise StoreError(f"The journal needs Postgres {OLDEST_SERVER} or later. Upgrade the server.")
    if _format(db) == len(MIGRATIONS):
        return
    with db.transaction():
        db.execute("SELECT pg_advisory_xact_lock(%s)", (MIGRATION_LOCK,))
        for statements in MIGRATIONS[_format(db) :]:
            db.execute(statements.encode())
        db.execute("UPDATE edgewise_store SET format = %s", (len(MIGRATIONS),))


def _format(db: Connection[Any]) -> int:
    exists = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'edgewise_store'"
    if not db.execute(exists).fetchall():
        return 0
    found: int = db.execute("SELECT format FROM edgewise_store").fetchall()[0][0]
    if found > len(MIGRATIONS):
        raise StoreError(f"The store has format {found}, and this edgewise reads up to {len(MIGRATIONS)}. Upgrade it.")
    return found
