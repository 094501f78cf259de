"""Finds the content hash of every file, and knows when there is no need to look again."""

import hashlib
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass

from edgewise.retrieval.files.repository import Repository, Skipped

SETTLED_NS = 3 * 10**9  # Some file systems tell time in steps of two seconds, and two edits could share one.

_BY_NAME = ("ignored", "secret", "generated", "link")  # While its folder stands still, such an entry stays out.

Stamp = tuple[int, int, int, int]


@dataclass(frozen=True)
class Scan:
    digests: dict[str, str]
    skipped: dict[str, str]
    stamps: dict[str, Stamp | None] | None  # Of all that the scan depended on, if they can vouch for it.

    def is_current(self) -> bool:
        return self.stamps is not None and all(_stamp(path) == stamp for path, stamp in self.stamps.items())


def scan(repository: Repository, known: Mapping[str, str]) -> Scan:
    """Hash every file. `known` are the hashes of files that were already found to be text."""
    settled = time.time_ns() - SETTLED_NS
    digests: dict[str, str] = {}
    skipped: dict[str, str] = {}
    folders: list[str] = []
    paths = repository.paths(skipped, folders)
    watched = [*paths, *(path for path, reason in skipped.items() if reason not in _BY_NAME)]
    for path in paths:
        try:
            found = digest(data := repository.load(path))
            if known.get(path) != found:
                repository.decode(path, data)
            digests[path] = found
        except Skipped as skip:
            skipped[path] = skip.reason

    root = repository.root
    watched += [name for folder in folders for name in (folder, f"{folder}.gitignore")]
    above = [str(folder / name) for folder in (root, *root.parents) for name in (".gitignore", ".git/info/exclude")]
    stamps = {path: _stamp(path) for path in (*(f"{root}/{path}" for path in watched), *above)}
    # Copies and checkouts set a file's modified time at will, but not its change time, which Windows lacks.
    trusted = os.name != "nt" and all(stamp[0] < settled for stamp in stamps.values() if stamp)
    return Scan(digests, skipped, stamps if trusted else None)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _stamp(path: str) -> Stamp | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino
