"""How far an update has come, and the default way to show it."""

import sys
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """`done` of the `total` new and changed files are stored."""

    done: int
    total: int


class StderrProgress:
    """Redraws one line on a terminal, and writes one every ten seconds to a log. Quick updates stay silent."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._terminal = sys.stderr.isatty()
        self._due = time.monotonic() + 1
        self._shown = False

    def __call__(self, progress: Progress) -> None:
        finished = progress.done == progress.total
        if not (self._shown if finished else time.monotonic() >= self._due):
            return
        self._shown, self._due = True, time.monotonic() + (0.1 if self._terminal else 10)
        end = "\r" if self._terminal and not finished else "\n"
        print(f"Indexing {self._label}: {progress.done:,} of {progress.total:,} files", end=end, file=sys.stderr)
