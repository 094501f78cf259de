"""Tells live processes from dead ones, through a file lock that the system drops when its holder dies.

The lock is SQLite's own, on an empty database, because that works the same on every platform.
"""

import atexit
import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path


class Owners:
    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._token = os.urandom(8).hex()
        self._pid = os.getpid()
        self._lock: sqlite3.Connection | None = None

    def me(self) -> str:
        """This process's token, which counts as alive from the first call on."""
        if self._lock is None and self._folder:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            lock = sqlite3.connect(self._folder / self._token, isolation_level=None, check_same_thread=False)
            lock.execute("PRAGMA journal_mode=OFF")
            lock.execute("BEGIN EXCLUSIVE")
            self._lock = lock
            atexit.register(self.close)
        return self._token

    def is_me(self, token: str | None) -> bool:
        return token == self._token

    def alive(self, token: str | None) -> bool:
        if token == self._token:
            return True
        if token is None or self._folder is None:
            return False
        file = self._folder / token
        try:
            with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True, timeout=0)) as probe:
                probe.execute("PRAGMA schema_version")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname == "SQLITE_BUSY":
                return True
            if file.exists():
                raise
        with suppress(OSError):
            file.unlink()
        return False

    def close(self) -> None:
        if self._lock and self._folder and self._pid == os.getpid():
            self._lock.close()
            self._lock = None
            with suppress(OSError):
                (self._folder / self._token).unlink()
