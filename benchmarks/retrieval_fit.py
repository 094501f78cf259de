"""Fits the ranking weights and the calibration, and prints them to paste into ranking.py and confidence.py.

    python benchmarks/retrieval_fit.py FOLDER DATA WORK

The arguments are those of retrieval_quality.py and retrieval_cosqa.py. Only the "fit" repositories and CoSQA's test
queries are read, so the held-out repositories and CoSQA dev stay unseen.
"""

import argparse
import asyncio
import random
from pathlib import Path

import numpy as np
from retrieval_cosqa import queries, unpack
from retrieval_quality import Case, Search, cases, miniatures, report_calibration, searches

from edgewise.retrieval import Calibration, Index, ranking, symbols

RIDGE = 0.3


class Lookup(Case):
    """A question that names a symbol. Only its definition answers."""

    def answered_in(self, chunk) -> bool:
        return chunk.path in self.files and self.anchors[0] in chunk.symbols


def lookups(index: Index) -> list[Case]:
    """The written questions seldom name a symbol, and users often do."""
    code = [(path, text) for path, text in index.repository.texts() if ranking.kind_of(path) is None]
    defined = [(path, each.name) for path, text in code for each in symbols(path, text) if "__" not in each.name]
    forms = ["What does {} do?", "Where is {} defined?", "How does `{}` work?", "{}"] * 3
    drawn = zip(forms, random.Random(0).sample(defined, len(forms)), strict=True)
    return [Lookup(index.repository.root.name, form.format(name), (path,), (name,)) for form, (path, name) in drawn]


def fit_weights(made: list[Search]) -> dict[str, float]:
    """Make the right chunks as likely as can be, under a softmax of the scores in each pool."""
    pools = []
    for search in made:
        case, query, pool = search.case, search.query, search.pool
        right = np.array([case.answered_in(candidate.chunk) for candidate in pool.candidates])
        if right.any():
            rows = ranking.evidence(query, pool)
            pools.append((np.array([[*row.values()] for row in rows]), right))
    weights = np.zeros(len(rows[0]))
    for _ in range(20):
        slope, curvature = RIDGE * weights, RIDGE * np.eye(len(weights))
        for x, right in pools:
            chance = np.exp(x @ weights - max(x @ weights))
            chance /= chance.sum()
            mean = chance @ x
            slope += mean - chance[right] @ x[right] / chance[right].sum()
            curvature += (x.T * chance) @ x - np.outer(mean, mean)
        weights -= 0.7 * np.linalg.solve(curvature, slope)
    return dict(zip(rows[0], weights.round(2).tolist(), strict=True))


def fit(whole: list[Search], small: list[Search], extra: list[Search]) -> None:
    """`small` bears on the calibration alone, and `extra` on the weights alone."""
    weights = fit_weights(whole + extra)
    examples = [(search.case, search.outcome(weights)) for search in whole + small]
    print(f"WEIGHTS = {weights}\n{Calibration.fit([example for _, example in examples])}")

    print("Each whole repository in turn, under a calibration fitted on the others:")
    repos = {case.repo for case, _ in examples}
    fits = {repo: Calibration.fit([example for case, example in examples if case.repo != repo]) for repo in repos}
    tested = examples[: len(whole)]
    report_calibration([(fits[case.repo](signals), found, bool(case.files)) for case, (signals, found) in tested])


async def main(folder: Path, data: Path, work: Path) -> None:
    whole, small, extra = [], [], []
    for name, questions in cases(folder, "fit").items():
        async with Index(folder / name) as index:
            whole += await searches(index, questions)
            small += await miniatures(index, questions, 2)
            extra += await searches(index, lookups(index))
    unpack(data, work)
    async with Index(work) as index:
        extra += await searches(index, [Case("", text, (f"{n}.py",), ("",)) for text, n in queries(data, "test")])
    fit(whole, small, extra)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("folder", "data", "work"):
        parser.add_argument(name, type=Path)
    asyncio.run(main(**vars(parser.parse_args())))
