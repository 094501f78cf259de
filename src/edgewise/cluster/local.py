"""Postgres and Temporal on loopback, from the programs on the PATH, for development and tests."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from edgewise.types.errors import StoreError, UsageError


def find_program(name: str, package: str) -> Path:
    if not (found := shutil.which(name)):
        raise UsageError(
            f"`{name}` is not on the PATH. Install it, for one with: conda install -c conda-forge {package}"
        )
    return Path(found).resolve()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
        return port


class LocalPostgres:
    """A server whose files are in `folder`, and which takes a password that is kept there."""

    def __init__(self, folder: Path, port: int) -> None:
        self._programs, self.port = find_program("initdb", "postgresql").parent, port
        self._user: dict[str, Any] = {}
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            import pwd

            # Postgres refuses to run as root, and the user that it runs as may not be able to reach root's folders.
            nobody = pwd.getpwnam("nobody")
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            if not folder.exists():
                folder.unlink(missing_ok=True)
                folder.symlink_to(tempfile.mkdtemp(prefix="edgewise-postgres-"))
        self.folder = folder.resolve()
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self._data, self._log, secret = self.folder / "data", self.folder / "log", self.folder / "password"
        if not (self._data / "PG_VERSION").exists():
            secret.write_text(secrets.token_hex(16))
            for path in (self.folder, secret) if self._user else ():
                os.chown(path, self._user["user"], self._user["group"])
            options = ["-U", "postgres", "-A", "scram-sha-256", f"--pwfile={secret}", "-E", "UTF8", "--locale=C"]
            self._run("initdb", "-D", self._data, *options, "--no-sync")
            with (self._data / "postgresql.conf").open("a") as conf:
                conf.write("listen_addresses = '127.0.0.1'\nunix_socket_directories = ''\n")
        self._password = secret.read_text()

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://postgres:{self._password}@127.0.0.1:{self.port}/{database}"

    @property
    def running(self) -> bool:
        return (self._data / "postmaster.pid").exists() and self._run("pg_ctl", "status", "-D", self._data, check=False)

    def start(self) -> None:
        self._run("pg_ctl", "start", "--wait", "-D", self._data, "-l", self._log, "-o", f"-p {self.port}")

    def stop(self, *, crash: bool = False) -> None:
        """Drop every connection and stop. With `crash` there is no checkpoint, so the next start runs recovery."""
        if self.running:
            self._run("pg_ctl", "stop", "--wait", "-D", self._data, "-m", "immediate" if crash else "fast")

    def _run(self, program: str, *arguments: str | Path, check: bool = True) -> bool:
        # A file, because on Windows the server inherits a pipe and holds it open.
        with tempfile.TemporaryFile("w+") as output:
            command = [self._programs / program, *arguments]
            failed = subprocess.run(command, cwd=self.folder, stdout=output, stderr=output, **self._user).returncode
            if failed and check:
                output.seek(0)
                raise StoreError(f"{program} failed: {output.read()}{_tail(self._log)}")
        return not failed


class LocalTemporal:
    """Temporal's development server, with its state in `folder`, no web UI, and no call home for a version check."""

    def __init__(self, folder: Path, port: int) -> None:
        self._program, self._folder, self._port = find_program("temporal", "temporalio-cli"), folder, port
        self.address = f"127.0.0.1:{port}"
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        if self._answers():
            raise UsageError(f"Something already listens on {self.address}. Stop it, or choose another port.")
        log = self._folder / "temporal.log"
        command: list[str | Path] = [self._program, "server", "start-dev", "--headless", "--ip", "127.0.0.1"]
        command += ["--port", str(self._port), "--db-filename", self._folder / "temporal.db"]
        command += ["--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=NORMAL"]
        command += ["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
        with log.open("a") as output:
            environment = os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
            self.process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
        deadline = time.monotonic() + 60
        while not self._answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop(crash=True)
                raise StoreError(f"Temporal did not start: {_tail(log)}")
            time.sleep(0.05)

    def stop(self, *, crash: bool = False) -> None:
        if self.process:
            self.process.kill() if crash else self.process.terminate()
            self.process.wait()

    def _answers(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0


def _tail(log: Path) -> str:
    return log.read_text(errors="replace")[-1000:] if log.exists() else ""
