"""Syncs one file to disk in a thread. Everyone who asks during one sync shares the next."""

import os
import queue
import threading
from contextlib import suppress

from edgewise._loop import Waiters, settle
from edgewise.types.errors import StoreError

_sync = getattr(os, "fdatasync", os.fsync)


class Syncer:
    def __init__(self, path: str) -> None:
        self._path = path
        self._file = os.open(path, os.O_RDWR)
        self._requests: queue.SimpleQueue[Waiters | None] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="edgewise-sync", daemon=True).start()

    def request(self, waiters: Waiters) -> None:
        """Settle `waiters`, which share an event loop, once everything written so far is on disk."""
        self._requests.put(waiters)

    def close(self) -> None:
        self._requests.put(None)

    def _serve(self) -> None:
        # A failed sync may have dropped pages for good, so no later one is trusted.
        failure: StoreError | None = None
        while True:
            batch = [self._requests.get()]
            while not self._requests.empty():
                batch.append(self._requests.get())
            try:
                _sync(self._file)
            except OSError as error:
                failure = StoreError(f"Cannot sync {self._path} to disk: {error}. Check the disk, then restart.")
            for waiters in filter(None, batch):
                with suppress(RuntimeError):  # that loop has closed
                    waiters[0].get_loop().call_soon_threadsafe(settle, waiters, failure)
            if None in batch:
                return os.close(self._file)
