"""Keeps a store in step with a repository, and searches it."""

import asyncio
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import ParamSpec, Self, TypeVar

from edgewise._loop import PerLoop
from edgewise.retrieval import confidence, ranking, words
from edgewise.retrieval.chunking import Chunk, chunk_file
from edgewise.retrieval.confidence import Calibration
from edgewise.retrieval.embedding import Embedder, LocalEmbedder, Vectors, unit_vectors
from edgewise.retrieval.files.repository import Repository, Skipped
from edgewise.retrieval.files.scanning import Scan, digest, scan
from edgewise.retrieval.progress import Progress, StderrProgress
from edgewise.retrieval.ranking import Hit
from edgewise.retrieval.stores import open_store
from edgewise.retrieval.stores.protocol import CANDIDATES, Entry, File, Pool
from edgewise.retrieval.syntax import language
from edgewise.types.errors import UsageError

P = ParamSpec("P")
T = TypeVar("T")

FORMAT = 1  # Raise this with any change to what is stored: tables, redaction, chunks, terms or embedded text.
MAX_QUESTION_CHARS = 2000
_BATCH = 64  # Chunks to an embedding request, and about as many to a commit.
# Tests, changelogs and long data files are often half of a repository, and seldom the answer. Their keywords are all
# kept, but only this many characters of each chunk are embedded, which is where the time of a first index goes.
_OPENING = 300
_DATA = (".json", ".jsonl", ".csv", ".tsv", ".po", ".xml")


@dataclass
class Update:
    """What `Index.update` did, counted in files. `embedded` counts chunks. `skipped` gives each path's reason."""

    added: int = 0
    changed: int = 0
    removed: int = 0
    unchanged: int = 0
    embedded: int = 0
    rebuilt: bool = False
    skipped: dict[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Results:
    """`confidence` is the chance that a file with the answer is in the top 8, or None without a calibration.

    `signals` are what it was worked out from, and what `Calibration.fit` takes.
    """

    hits: list[Hit]
    confidence: float | None
    signals: dict[str, float]


@dataclass(frozen=True)
class _Draft:
    """A file that is cut up but not yet embedded. Each chunk comes with the text to embed."""

    path: str
    digest: str
    chunks: list[tuple[Chunk, str]]


class Index:
    """The searchable form of one repository. Tasks, threads and processes may share it.

    `store` is a folder or a Postgres URL. The default is EDGEWISE_INDEX, else the user's cache folder.
    """

    def __init__(
        self,
        repository: Repository | str | os.PathLike[str],
        *,
        store: str | os.PathLike[str] | None = None,
        embedder: Embedder | None = None,
        calibration: Calibration | None = None,
    ) -> None:
        self.repository = repository if isinstance(repository, Repository) else Repository(repository)
        self.embedder = embedder or LocalEmbedder()
        self.calibration = calibration or confidence.CALIBRATIONS.get(self.embedder.name)
        self._signature = f"format {FORMAT}, {self.embedder.name}"
        self._store = open_store(self.repository.root, store)
        self._last_scan: Scan | None = None
        self._store_lock = threading.Lock()
        self._updating = PerLoop(asyncio.Lock)

    async def update(self, *, progress: Callable[[Progress], object] | None = None, rebuild: bool = False) -> Update:
        """Embed what is new or changed, and drop what is gone. If this is interrupted, the next call carries on.

        Progress goes to stderr unless `progress` takes it.
        """
        progress = progress or StderrProgress(self.repository.root.name)
        async with self._updating.get():
            if rebuild:
                await self.drop()
            update = Update(rebuilt=await self._call(self._store.prepare, self._signature) or rebuild)
            known = await self._call(self._store.digests)
            seen = await asyncio.to_thread(self._scan, known)
            current, update.skipped = seen.digests, dict(seen.skipped)
            if removed := [path for path in known if path not in current]:
                await self._call(self._store.write, self._signature, [], removed)
            stale = [path for path, content in current.items() if known.get(path) != content]
            update.removed, update.unchanged = len(removed), len(current) - len(stale)
            update.changed = sum(path in known for path in stale)
            update.added = len(stale) - update.changed

            batches, done = self._drafts(stale), 0
            while batch := await asyncio.to_thread(next, batches, None):
                update.embedded += await self._save(batch)
                progress(Progress(done := done + len(batch), len(stale)))
            await self._call(self._store.optimize)
            return update

    async def search(self, question: str, *, limit: int = ranking.TOP, update: bool = True) -> Results:
        """The best chunks for a question, best first. With `update=False` the files are not looked at first."""
        if not question.strip() or len(question) > MAX_QUESTION_CHARS:
            raise UsageError(f"A question has 1 to {MAX_QUESTION_CHARS} characters, not {len(question.strip())}.")
        if not 1 <= limit <= CANDIDATES:
            raise UsageError(f"limit is from 1 to {CANDIDATES}, not {limit}.")
        if update:
            await self.update()
        query, pool = await self._gather(question)
        ranked = ranking.rank(query, pool, max(limit, ranking.TOP))
        signals = confidence.signals(query, pool, ranked[: ranking.TOP])
        chance = 0.0 if not ranked else self.calibration(signals) if self.calibration else None
        return Results([match.hit() for match in ranked[:limit]], chance, signals)

    async def drop(self) -> None:
        """Delete the stored index. The repository is not touched."""
        await self._call(self._store.drop)

    async def close(self) -> None:
        """Release the connection and the memory. The index can still be used, and will take them again."""
        await self._call(self._store.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _gather(self, question: str) -> tuple[ranking.Query, Pool]:
        query = ranking.Query.parse(question)
        vector = await question_vector(self.embedder, question)
        return query, await self._call(self._store.search, self._signature, vector, query.all_terms)

    def _scan(self, known: Mapping[str, str]) -> Scan:
        if not (self._last_scan and self._last_scan.is_current()):
            self._last_scan = scan(self.repository, known)
        return self._last_scan

    def _drafts(self, paths: list[str]) -> Iterator[list[_Draft]]:
        batch: list[_Draft] = []
        for path in paths:
            try:
                data = self.repository.load(path)
                chunks = chunk_file(path, self.repository.decode(path, data))
                batch.append(_Draft(path, digest(data), [(chunk, passage(chunk)) for chunk in chunks]))
            except Skipped:  # It changed since the scan. No digest matches this one, so the next update looks again.
                batch.append(_Draft(path, "", []))
            if sum(len(draft.chunks) or 1 for draft in batch) >= _BATCH:
                yield batch
                batch = []
        if batch:
            yield batch

    async def _save(self, drafts: list[_Draft]) -> int:
        """Store whole files in one transaction. Gives the number of chunks that needed a new vector."""
        vectors = await self._call(self._store.vectors, [draft.path for draft in drafts])
        texts = {digest(text.encode()): text for draft in drafts for _, text in draft.chunks}
        missing = [key for key in texts if key not in vectors]
        for at in range(0, len(missing), _BATCH):
            some = missing[at : at + _BATCH]
            vectors.update(zip(some, await unit_vectors(self.embedder, [texts[d] for d in some]), strict=True))

        def entry(chunk: Chunk, text: str) -> Entry:
            key = digest(text.encode())
            return Entry(chunk, keywords(chunk), key, vectors[key])

        def write() -> None:
            files = [File(draft.path, draft.digest, [entry(*pair) for pair in draft.chunks]) for draft in drafts]
            self._store.write(self._signature, files)

        await self._call(write)
        return len(missing)

    async def _call(self, method: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        def locked() -> T:
            with self._store_lock:
                return method(*args, **kwargs)

        return await asyncio.to_thread(locked)


async def question_vector(embedder: Embedder, question: str) -> Vectors:
    total: Vectors = (await unit_vectors(embedder, words.phrasings(question), query=True)).sum(axis=0)
    total /= max(float(total @ total) ** 0.5, 1e-12)
    return total


def passage(chunk: Chunk) -> str:
    """What is embedded. A chunk from the middle of a function says little without its file and its name."""
    parts = words.prose(_place(chunk)), words.prose(" ".join(chunk.symbols[:4])), words.spaced(chunk.text)
    text = ". ".join(filter(None, parts)) or "?"
    bulk_data = chunk.start_line > 100 and chunk.path.endswith(_DATA)
    return text[:_OPENING] if bulk_data or ranking.kind_of(chunk.path) in ("test", "history") else text


def keywords(chunk: Chunk) -> str:
    # With its language as a term, "in Python" picks out files in a mixed repository, and weighs nothing in any other.
    return " ".join(words.terms(" ".join((language(chunk.path), _place(chunk), *chunk.symbols, chunk.text))))


def _place(chunk: Chunk) -> str:
    path = PurePosixPath(chunk.path)
    return " ".join((*path.parts[-3:-1], path.stem))
