"""Fixtures that give tests a real, throwaway Postgres.

`postgres_url` is a fresh database for one test. `postgres_server` is the server, shared by the session, for tests that
stop or restart it. Without `initdb` on PATH the tests skip, except under CI=true, where they fail.
"""

import os
import shutil
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from edgewise.cluster.local import LocalPostgres, free_port


def missing(reason):
    """Skip the test for want of a program, but never in CI, where a skip would hide lost coverage."""
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def require_program(name, package):
    if not (found := shutil.which(name)):
        missing(f"`{name}` is not on PATH. Install {package} (conda-forge has it) and add its bin folder to PATH.")
    return Path(found).resolve()


class PostgresServer(LocalPostgres):
    spent = None  # the last test's database

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def create_database(self):
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def execute(self, statement):
        import psycopg

        with psycopg.connect(self.url(), autocommit=True) as db:
            db.execute(statement)


@pytest.fixture(scope="session")
def postgres_server(tmp_path_factory):
    require_program("initdb", "postgresql and pgvector")
    server = PostgresServer(tmp_path_factory.mktemp("postgres") / "server", free_port())
    with (server.folder / "data" / "postgresql.conf").open("a") as conf:
        conf.write("fsync = off\n")  # the tests crash the server, never the machine
    try:
        server.start()
        yield server
    finally:
        server.stop(crash=True)
        shutil.rmtree(server.folder)


@pytest.fixture
def postgres_url(postgres_server):
    if not postgres_server.running:  # an earlier test may have left it stopped
        postgres_server.start()
    if postgres_server.spent:  # each is hundreds of files, which take minutes to delete once they have reached the disk
        postgres_server.execute(f"DROP DATABASE {postgres_server.spent} WITH (FORCE)")
    url = postgres_server.create_database()
    postgres_server.spent = urlsplit(url).path[1:]
    return url
