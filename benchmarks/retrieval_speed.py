"""Query time over 100,000 chunks, and the time to re-index their files when none has changed.

    python benchmarks/retrieval_speed.py SOURCES WORK [--store postgresql://...] --build
    python benchmarks/retrieval_speed.py SOURCES WORK [--store postgresql://...]

SOURCES is a folder of real code, such as the one that retrieval_quality.py reads. Its files are copied into WORK, as
many times as it takes. To save half an hour of embedding, each distinct text is embedded once and kept in WORK, and a
copy gets that vector plus noise. Questions go through the real model every time, inside the timing.
"""

import argparse
import asyncio
import hashlib
import sqlite3
import time
import tomllib
from pathlib import Path

import numpy as np

from edgewise.retrieval import Index, LocalEmbedder, Repository
from edgewise.retrieval.chunking import chunk_file

NOISE = 0.03  # For each dimension. A copy then has a cosine of 0.86 with its original.


class CopyEmbedder(LocalEmbedder):
    def __init__(self, cache: Path) -> None:
        super().__init__()
        self.cache = sqlite3.connect(cache)
        self.cache.execute("CREATE TABLE IF NOT EXISTS vectors (digest BLOB PRIMARY KEY, vector BLOB)")
        self.random = np.random.default_rng(0)

    async def embed(self, texts, *, query=False):
        if query:
            return await super().embed(texts, query=True)
        with self.cache:
            rows = np.array([await self.remembered(text) for text in texts])
        return rows + self.random.normal(0, NOISE, rows.shape)

    async def remembered(self, text):
        digest = hashlib.sha256(text.encode()).digest()
        if row := self.cache.execute("SELECT vector FROM vectors WHERE digest = ?", [digest]).fetchone():
            return np.frombuffer(row[0], np.float32)
        (vector,) = await super().embed([text])
        self.cache.execute("INSERT INTO vectors VALUES (?, ?)", [digest, vector.tobytes()])
        return vector


def fill(sources: list[Path], target: Path) -> None:
    """Copy files, round and round, until there are 5,000 of them and 100,000 chunks."""
    texts = [(n, path, text) for n, repo in enumerate(sources) for path, text in Repository(repo).texts()]
    sizes = [len(chunk_file(path, text)) for _, path, text in texts]
    files = chunks = 0
    while files < 5000 or chunks < 100_000:
        lap, at = divmod(files, len(texts))
        repo, path, text = texts[at]
        file = target / f"{lap}-{repo}" / path  # Digits are not embedded, so a copy reads as its original does.
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
        files, chunks = files + 1, chunks + sizes[at]
    print(f"{target.name}: {files:,} files, {chunks:,} chunks")


async def timed(work) -> np.ndarray:
    start = time.perf_counter(), time.process_time()
    await work
    return np.subtract((time.perf_counter(), time.process_time()), start) * 1000


def report(name: str, times: list[np.ndarray]) -> None:
    """CPU time is this process's alone, so it leaves out a Postgres server's."""
    median, high = np.percentile(times, [50, 95], axis=0)
    print(f"{name}: median {median[0]:.0f} ms (CPU {median[1]:.0f}), p95 {high[0]:.0f} ms (CPU {high[1]:.0f})")


async def time_queries(name: str, index: Index, questions: list[str], *, update: bool) -> None:
    first, *rest = [await timed(index.search(question, update=update)) for question in ["the first", *questions]]
    report(f"{name}, the first", [first])
    report(name, rest)


async def main(sources: Path, work: Path, store: str | None, build: bool) -> None:
    sets = tomllib.loads(Path(__file__).with_name("retrieval_questions.toml").read_text())
    work.mkdir(parents=True, exist_ok=True)
    options = {"store": store or work / "index", "embedder": CopyEmbedder(work / "vectors.db")}
    if build:
        if not (work / "large").exists():
            fill([sources / repo for repo in sets if (sources / repo).is_dir()], work / "large")
        async with Index(work / "large", **options) as index:
            await index.update()
        return

    questions = [row[0] for repo in sets.values() for row in repo["answerable"]][::4]
    async with Index(work / "large", **options) as index:
        await time_queries("query", index, questions, update=False)
        await time_queries("query after a look at the files", index, questions[:8], update=True)
    times = []
    for _ in range(3):
        async with Index(work / "large", **options) as index:  # A new one reads and hashes every file.
            times.append(await timed(index.update()))
    report("re-index with no change", times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--store")
    parser.add_argument("--build", action="store_true", help="make the indexes that a later run times")
    asyncio.run(main(**vars(parser.parse_args())))
