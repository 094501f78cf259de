"""Fixtures that give tests a real, throwaway Postgres.

`postgres_url` is a fresh database for one test. `postgres_server` is the server, shared by the session, for tests that
stop or restart it. Without `initdb` on PATH the tests skip, except under CI=true, where they fail.
"""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest


def missing(reason: str) -> None:
    """Skip the test for want of a program, but never in CI, where a skip would hide lost coverage."""
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def require_program(name: str, package: str) -> Path:
    if not (found := shutil.which(name)):
        missing(f"`{name}` is not on PATH. Install {package} (conda-forge has it) and add its bin folder to PATH.")
    return Path(found).resolve()


class PostgresServer:
    """A server on a free loopback port, with its files in a temporary folder."""

    def __init__(self, programs: Path) -> None:
        self._programs = programs
        # Not under pytest's tmp_path: only its owner may enter that, and the server may run as another user.
        self._folder = Path(tempfile.mkdtemp(prefix="edgewise-postgres-"))
        self._data = self._folder / "data"
        self._log = self._folder / "log"
        self._names = (f"test_{n}" for n in itertools.count())
        self._user = {}
        if hasattr(os, "geteuid") and os.geteuid() == 0:  # Postgres refuses to run as root.
            import pwd

            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self._run("initdb", "-D", self._data, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
        with (self._data / "postgresql.conf").open("a") as conf:
            conf.write(f"listen_addresses = '127.0.0.1'\nport = {self.port}\nunix_socket_directories = ''\n")

    @property
    def running(self) -> bool:
        return (self._data / "postmaster.pid").exists()

    def start(self) -> None:
        if not self.running:
            self._run("pg_ctl", "start", "--wait", "-D", self._data, "-l", self._log)

    def stop(self, *, crash: bool = False) -> None:
        """Drop every connection and stop. With `crash` there is no checkpoint, so the next start runs recovery."""
        if self.running:
            self._run("pg_ctl", "stop", "--wait", "-D", self._data, "-m", "immediate" if crash else "fast")

    def restart(self, *, crash: bool = False) -> None:
        """Stop, then start again with the same port and data."""
        self.stop(crash=crash)
        self.start()

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def create_database(self) -> str:
        """Make an empty database and give its URL."""
        name = next(self._names)
        self._run("psql", "-X", "-c", f"CREATE DATABASE {name}", self.url())
        return self.url(name)

    def close(self) -> None:
        self.stop(crash=True)
        shutil.rmtree(self._folder)

    def _run(self, program: str, *arguments: str | Path) -> None:
        command = [self._programs / program, *arguments]
        # A file, because on Windows the server inherits a pipe and holds it open.
        with tempfile.TemporaryFile("w+") as output:
            done = subprocess.run(command, cwd=self._folder, stdout=output, stderr=output, **self._user)
            if done.returncode:
                output.seek(0)
                log = self._log.read_text()[-2000:] if self._log.exists() else ""
                raise RuntimeError(f"{program} exited with status {done.returncode}:\n{output.read()}{log}")


@pytest.fixture(scope="session")
def postgres_server() -> Iterator[PostgresServer]:
    server = PostgresServer(require_program("initdb", "postgresql and pgvector").parent)
    try:
        server.start()
        yield server
    finally:
        server.close()


@pytest.fixture
def postgres_url(postgres_server: PostgresServer) -> str:
    postgres_server.start()  # An earlier test may have left it stopped.
    return postgres_server.create_database()
