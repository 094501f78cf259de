"""Fits the ranking weights and the calibration, and prints them to paste into ranking.py and confidence.py.

    python benchmarks/retrieval_fit.py FOLDER DATA WORK

The arguments are those of retrieval_quality.py and retrieval_cosqa.py. Only the "fit" repositories and CoSQA's test
queries are read, so the held-out repositories and CoSQA dev stay unseen.
"""

import argparse
import asyncio
from pathlib import Path

import numpy as np
from retrieval_cosqa import queries, unpack
from retrieval_quality import Case, cases, report_calibration

from edgewise.retrieval import Calibration, Index, confidence, ranking

COSQA_WEIGHT = 0.3  # Its 500 queries then count for a little less than the repositories' questions.
RIDGE = 0.3


async def gather(root: Path, questions: list[Case]) -> list:
    async with Index(root) as index:
        await index.update()
        return [(case, *await index._gather(case.question)) for case in questions]


def fit_weights(searches: list) -> dict[str, float]:
    """Make the right chunks as likely as can be, under a softmax of the scores in each pool."""
    pools = []
    for case, query, pool in searches:
        right = np.array([case.answered_in(candidate.chunk) for candidate in pool.candidates])
        if right.any():
            rows = ranking.evidence(query, pool)
            pools.append((np.array([[*row.values()] for row in rows]), right, COSQA_WEIGHT if not case.repo else 1))
    weights = np.zeros(len(rows[0]))
    for _ in range(20):
        slope, curvature = RIDGE * weights, RIDGE * np.eye(len(weights))
        for x, right, importance in pools:
            chance = np.exp(x @ weights - max(x @ weights))
            chance /= chance.sum()
            mean = chance @ x
            slope += importance * (mean - chance[right] @ x[right] / chance[right].sum())
            curvature += importance * ((x.T * chance) @ x - np.outer(mean, mean))
        weights -= 0.7 * np.linalg.solve(curvature, slope)
    return dict(zip(rows[0], weights.round(2).tolist(), strict=True))


def outcome(case, query, pool, weights) -> tuple[dict[str, float], bool]:
    top = ranking.rank(query, pool, ranking.TOP, weights)
    return confidence.signals(query, pool, top), any(match.candidate.chunk.path in case.files for match in top)


async def main(folder: Path, data: Path, work: Path) -> None:
    searches = [row for name, asked in cases(folder, "fit").items() for row in await gather(folder / name, asked)]
    unpack(data, work)
    web = await gather(work, [Case("", text, (f"{n}.py",), ("",)) for text, n in queries(data, "test")])
    weights = fit_weights(searches + web)
    examples = [(search[0], outcome(*search, weights)) for search in searches]
    print(f"WEIGHTS = {weights}\n{Calibration.fit([example for _, example in examples])}")

    print("Each repository in turn, under a calibration fitted on the others:")
    repos = {case.repo for case, _ in examples}
    fits = {repo: Calibration.fit([example for case, example in examples if case.repo != repo]) for repo in repos}
    report_calibration([(fits[case.repo](signals), found, bool(case.files)) for case, (signals, found) in examples])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("folder", "data", "work"):
        parser.add_argument(name, type=Path)
    asyncio.run(main(**vars(parser.parse_args())))
