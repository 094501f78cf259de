"""Turns what a search saw into the chance that it found the answer."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from edgewise.retrieval import words
from edgewise.retrieval.embedding import DEFAULT_MODEL
from edgewise.retrieval.ranking import Match, Query
from edgewise.retrieval.stores.protocol import Pool
from edgewise.types.errors import UsageError

_MIN_EXAMPLES = 10  # Of each outcome.
_RIDGE = 2.0


@dataclass(frozen=True)
class Calibration:
    """A logistic model over `Results.signals`. It holds only for the embedding model that it was fitted with."""

    bias: float
    weights: Mapping[str, float]

    def __call__(self, signals: Mapping[str, float]) -> float:
        logit = self.bias + sum(weight * signals[name] for name, weight in self.weights.items())
        return float(0.5 + 0.5 * np.tanh(logit / 2))

    @classmethod
    def fit(cls, examples: Sequence[tuple[Mapping[str, float], bool]]) -> "Calibration":
        """Fit to pairs of a search's signals and whether its top 8 held the answer."""
        found = np.array([outcome for _, outcome in examples], dtype=float)
        right, wrong = int(found.sum()), int((1 - found).sum())
        if min(right, wrong) < _MIN_EXAMPLES:
            raise UsageError(
                f"A calibration needs {_MIN_EXAMPLES} searches that found the answer and {_MIN_EXAMPLES} that did "
                f"not, and got {right} and {wrong}. Include questions that the repository cannot answer."
            )
        names = list(examples[0][0])
        raw = np.array([[signals[name] for name in names] for signals, _ in examples])
        middle, spread = raw.mean(axis=0), np.where(raw.std(axis=0) > 1e-9, raw.std(axis=0), 1)
        x = np.column_stack([np.ones(len(raw)), (raw - middle) / spread])
        ridge = np.diag([0, *[_RIDGE] * len(names)])
        fitted = np.zeros(x.shape[1])
        for _ in range(30):  # Newton's method, which settles in under ten steps.
            chance = 0.5 + 0.5 * np.tanh(x @ fitted / 2)
            curvature = (x.T * (chance * (1 - chance))) @ x + ridge
            fitted -= np.linalg.solve(curvature, x.T @ (chance - found) + ridge @ fitted)
        weights = fitted[1:] / spread
        bias = round(float(fitted[0] - weights @ middle), 3)
        return cls(bias, dict(zip(names, weights.round(3).tolist(), strict=True)))


def signals(query: Query, pool: Pool, top: Sequence[Match]) -> dict[str, float]:
    """Absolute measures of a match. A ranking's own scores are relative, and some chunk always comes first."""
    shares = query.shares(pool)
    absent = {term for term in query.terms if not pool.frequencies.get(term)}

    def best(name: str) -> float:
        return max((match.evidence[name] for match in top), default=0)

    cosines = [match.candidate.cosine for match in top] or [0]
    return {
        "first_cosine": cosines[0],
        "mean_cosine": fmean(cosines),
        "score": top[0].score if top else 0,
        "coverage": best("coverage"),
        "symbol": best("symbol"),
        # A repository that never uses a question's words is unlikely to answer it.
        "absent": sum(shares[term] for term in absent),
        "absent_name": float(any(absent.intersection(words.terms(name)) for name in query.names)),
        "vague": 0 if best("defines") else 1 / max(len(query.terms), 1),
        # In a small repository a fair match has few rivals, and many ordinary words are absent.
        "small": max(0, 1 - math.log(max(pool.chunks, 1), 1000)),
    }


# By embedding model. Fitted by `benchmarks/retrieval_fit.py`.
CALIBRATIONS = {
    DEFAULT_MODEL: Calibration(
        bias=-5.378,
        weights={
            "first_cosine": 6.212,
            "mean_cosine": 3.059,
            "score": 0.465,
            "coverage": 1.29,
            "symbol": 2.606,
            "absent": -2.119,
            "absent_name": -1.623,
            "vague": -4.19,
            "small": 6.494,
        },
    ),
}
