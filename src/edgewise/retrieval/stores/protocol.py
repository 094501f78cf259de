"""What an index needs from a database.

A store only keeps chunks and proposes candidates. Scores and confidence are worked out in `ranking` from what it
returns, so that they mean the same in every store.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from edgewise.retrieval.chunking import Chunk
from edgewise.retrieval.embedding import Vectors
from edgewise.types.errors import StoreError

CANDIDATES = 100  # From each of the vector search and the keyword search.
_MAX_POSTINGS = 4000


@dataclass(frozen=True)
class Entry:
    """A chunk as stored. `digest` is of the text that was embedded, and `terms` are separated by spaces."""

    chunk: Chunk
    terms: str
    digest: str
    vector: Vectors


@dataclass(frozen=True)
class File:
    path: str
    digest: str
    entries: Sequence[Entry]


@dataclass(frozen=True)
class Candidate:
    chunk: Chunk
    terms: str
    cosine: float


@dataclass(frozen=True)
class Pool:
    """The candidates for one question, with the index's size and the number of chunks that hold each term."""

    candidates: Sequence[Candidate]
    frequencies: Mapping[str, int]
    chunks: int
    total_terms: int


@dataclass(frozen=True)
class Meta:
    signature: str
    dimensions: int
    chunks: int
    total_terms: int
    version: int = 0  # Changes with every write, in a store that keeps a copy in memory.


class Store(Protocol):
    """One repository's chunks. Methods block, each is atomic, and one thread calls at a time.

    `signature` names the format and the embedding model. `write` and `search` refuse any but the index's own.
    """

    def prepare(self, signature: str) -> bool:
        """Create the index, or empty one that has another signature. True if one was emptied."""
        ...

    def digests(self) -> dict[str, str]:
        """The content hash of each indexed file."""
        ...

    def vectors(self, paths: Sequence[str]) -> dict[str, Vectors]:
        """The vectors of these files' chunks, by `Entry.digest`."""
        ...

    def write(self, signature: str, files: Sequence[File], removed: Sequence[str] = ()) -> None:
        """Add or replace `files`, and drop the paths in `removed`."""
        ...

    def optimize(self) -> None:
        """Do what is cheaper done once, after the writes."""
        ...

    def search(self, signature: str, vector: Vectors, terms: Sequence[str]) -> Pool: ...

    def drop(self) -> None: ...

    def close(self) -> None: ...


def selective(frequencies: Mapping[str, int]) -> list[str]:
    """The rarest terms, up to a fixed number of matches, so that keyword search takes bounded time.

    Commoner terms still count in every candidate's score. They only propose none.
    """
    chosen, postings = [], 0
    for term in sorted(frequencies, key=lambda term: (frequencies[term], term)):
        if (postings := postings + frequencies[term]) > _MAX_POSTINGS:
            break
        chosen.append(term)
    return chosen


def rarity(frequency: int, chunks: int) -> float:
    """BM25's inverse document frequency."""
    return math.log(1 + (chunks - frequency + 0.5) / (frequency + 0.5))


def check_fit(stored: Meta | None, signature: str, dimensions: int) -> Meta:
    """Refuse vectors from another space. A size of 0 stands for no vectors."""
    if stored is None:
        raise StoreError("This repository has no index yet. Call update() first.")
    if stored.signature != signature:
        raise StoreError(
            f"The index was built as {stored.signature!r}, and is being used as {signature!r}. "
            "Call update() to rebuild it, or give each embedding model its own store."
        )
    if stored.dimensions and dimensions and stored.dimensions != dimensions:
        raise StoreError(
            f"The embedding model now gives {dimensions} dimensions, and the index has {stored.dimensions}. "
            "Call update(rebuild=True)."
        )
    return stored


def candidate(row: Sequence[Any], cosine: float) -> Candidate:
    """From a row that starts as `columns` does."""
    path, start, end, text, symbols, terms = row[:6]
    return Candidate(Chunk(path, start, end, text, tuple(symbols.split("\n")) if symbols else ()), terms, cosine)


def columns(entry: Entry) -> tuple[str, int, int, str, str, str, str]:
    chunk = entry.chunk
    return chunk.path, chunk.start_line, chunk.end_line, chunk.text, "\n".join(chunk.symbols), entry.terms, entry.digest
