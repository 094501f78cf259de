"""Share the files of a large project between processes, which inherit what has been parsed."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from msgspec import msgpack

T = TypeVar("T")
LINES_A_PROCESS = 4000  # with fewer, starting it takes longer than the work

_work: list[Callable[[list[Path]], Any]] = []


def in_shares(work: Callable[[list[Path]], T], kind: type[T], sizes: dict[Path, int], processes: int) -> list[T]:
    """Each share is a run of neighbouring files, since those import much the same."""
    total = sum(sizes.values())
    count = min(processes, total // LINES_A_PROCESS, len(sizes))
    if count < 2 or sys.platform != "linux":  # elsewhere a fork is missing, or not safe
        return [work(list(sizes))]
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    shares: list[list[Path]] = [[] for _ in range(count)]
    before = 0
    for path, size in sizes.items():
        shares[min(count - 1, (before + size // 2) * count // total)].append(path)
        before += size
    with ProcessPoolExecutor(count - 1, get_context("fork"), _work.append, (work,)) as pool:
        others = [pool.submit(_do, share) for share in shares[1:]]
        return [work(shares[0]), *(msgpack.decode(other.result(), type=kind) for other in others)]


def _do(share: list[Path]) -> bytes:
    return msgpack.encode(_work[-1](share))  # several times faster than the pool's own pickle
