"""How often search finds the right file in real repositories, and whether its confidence is honest.

    python benchmarks/retrieval_quality.py FOLDER [--split fit]

FOLDER holds a checkout of each repository in retrieval_questions.toml, under its short name and at its commit.
"""

import argparse
import asyncio
import random
import tomllib
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import numpy as np

from edgewise.retrieval import Index, Results, confidence, ranking
from edgewise.retrieval.chunking import Chunk, chunk_file
from edgewise.retrieval.files.scanning import digest
from edgewise.retrieval.index import keywords, passage, question_vector
from edgewise.retrieval.stores.protocol import Candidate, Pool


@dataclass(frozen=True)
class Case:
    """A question. One with no `files` cannot be answered from its repository."""

    repo: str
    question: str
    files: tuple[str, ...] = ()
    anchors: tuple[str, ...] = ()

    def answered_in(self, chunk: Chunk) -> bool:
        text = " ".join([chunk.text, *chunk.symbols])
        return chunk.path in self.files and any(anchor in text for anchor in self.anchors)


def cases(folder: Path, split: str) -> dict[str, list[Case]]:
    found = {}
    for name, repo in tomllib.loads(Path(__file__).with_name("retrieval_questions.toml").read_text()).items():
        if repo["split"] != split:
            continue
        if not (folder / name).is_dir():
            raise SystemExit(f"Check out {repo['github']} from GitHub, at {repo['commit']}, as {folder / name}.")
        found[name] = [Case(name, text, tuple(files), tuple(anchors)) for text, files, anchors in repo["answerable"]]
        found[name] += [Case(name, text) for text in repo["unanswerable"]]
    return found


@dataclass(frozen=True)
class Search:
    """A question with its candidates, which any weights can then rank."""

    case: Case
    query: ranking.Query
    pool: Pool

    def outcome(self, weights=ranking.WEIGHTS) -> tuple[dict[str, float], bool]:
        top = ranking.rank(self.query, self.pool, ranking.TOP, weights)
        found = any(match.candidate.chunk.path in self.case.files for match in top)
        return confidence.signals(self.query, self.pool, top), found


async def searches(index: Index, questions: list[Case]) -> list[Search]:
    await index.update()
    return [Search(case, *await index._gather(case.question)) for case in questions]


async def miniatures(index: Index, questions: list[Case], each: int) -> list[Search]:
    """Stand-ins for small repositories: 3 to 200 chunks drawn at random, with one that answers if any does."""
    texts = dict(index.repository.texts())
    chunks = [chunk for path, text in texts.items() for chunk in chunk_file(path, text)]
    stored = index._store.vectors(list(texts))
    vectors = np.array([stored[digest(passage(chunk).encode())] for chunk in chunks])
    terms = list(map(keywords, chunks))
    draw, made = random.Random(0), []
    for case in questions:
        query = ranking.Query.parse(case.question)
        cosines = (vectors @ await question_vector(index.embedder, case.question)).tolist()
        right = [n for n, chunk in enumerate(chunks) if case.answered_in(chunk)]
        for _ in range(each):
            picked = {
                *draw.sample(range(len(chunks)), round(3 * (200 / 3) ** draw.random())),
                *draw.sample(right, bool(right)),
            }
            held = [terms[n].split() for n in picked]
            counts = Counter(term for some in held for term in set(query.all_terms).intersection(some))
            candidates = [Candidate(chunks[n], terms[n], cosines[n]) for n in picked]
            made.append(Search(case, query, Pool(candidates, counts, len(picked), sum(map(len, held)))))
    return made


def reciprocal_rank(case: Case, results: Results) -> float:
    return next((1 / rank for rank, hit in enumerate(results.hits, 1) if hit.path in case.files), 0)


def report_recall(name: str, runs: list[tuple[Case, Results]]) -> None:
    runs = [(case, results) for case, results in runs if case.files]
    ranks = [reciprocal_rank(*run) for run in runs]
    lines = sum(any(map(case.answered_in, results.hits)) for case, results in runs)
    files = sum(map(bool, ranks))
    print(f"{name:10} right file {files}/{len(runs)}, right lines {lines}/{len(runs)}, MRR {fmean(ranks):.2f}")


def report_calibration(rows: list[tuple[float, bool, bool]]) -> None:
    """Each row is a confidence, whether the answer was found, and whether there was one."""
    error = 0.0
    for low, high in pairwise((0, 0.25, 0.5, 0.65, 0.85, 1.01)):
        if inside := [row for row in rows if low <= row[0] < high]:
            said, found = fmean(row[0] for row in inside), fmean(row[1] for row in inside)
            error += abs(said - found) * len(inside) / len(rows)
            print(f"  {low:.2f} to {min(high, 1):.2f}: {len(inside):3} questions, said {said:.2f}, found {found:.2f}")
    print(f"  calibration error {error:.3f}, Brier score {fmean((said - found) ** 2 for said, found, _ in rows):.3f}")
    passed = [row for row in rows if row[0] >= 0.75]
    right, unanswerable = sum(row[1] for row in passed), sum(not row[2] for row in passed)
    print(
        f"  at 0.75 or more: {len(passed)} questions; {right} of the {sum(row[1] for row in rows)} found, "
        f"{unanswerable} of the {sum(not row[2] for row in rows)} unanswerable"
    )


async def main(folder: Path, split: str) -> None:
    everything, small = [], []
    for name, questions in cases(folder, split).items():
        async with Index(folder / name) as index:
            await index.update()
            runs = [(case, await index.search(case.question, update=False)) for case in questions]
            for search in await miniatures(index, questions, 1):
                signals, found = search.outcome()
                small.append((index.calibration(signals), found, bool(search.case.files)))
        report_recall(name, runs)
        everything += runs
    report_recall("all", everything)
    report_calibration([(r.confidence, reciprocal_rank(case, r) > 0, bool(case.files)) for case, r in everything])
    print("Cut down to between 3 and 200 chunks:")
    report_calibration(small)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--split", choices=["held-out", "fit", "spare"], default="held-out")
    asyncio.run(main(**vars(parser.parse_args())))
