"""Orders a store's candidates by a weighted sum of evidence: meaning, keywords, names, and the kind of file."""

import math
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate
from statistics import fmean

from edgewise.retrieval import words
from edgewise.retrieval.stores.protocol import Candidate, Pool, rarity

TOP = 8  # The number of hits that a confidence speaks of.
MAX_TERMS = 48

# Fitted by `benchmarks/retrieval_fit.py`.
WEIGHTS = {
    "meaning": 1.97,
    "keywords": 2.89,
    "coverage": 2.08,
    "compounds": 0.39,
    "symbol": -0.55,
    "defines": 4.74,
    "path": 0.88,
    "code": 0.56,
    "manifest": 3.71,
    "history": -2.39,
    "test": -4.5,
    "document": -3.84,
    "example": -2.03,
}
REPEAT_PENALTY = 1.5  # For each chunk already taken from the same file.

_K1, _B = 1.2, 0.75  # BM25's usual constants.
# Files that talk about code more than they are the code: how to know one, and a question that asks for one.
_KINDS = {
    "history": (
        r"(^|/)(change(log|s)|history|news|release[-_]?notes)[^/]*(\.(md|rst|txt)$|/)|(^|/)(changelog|\.changeset/)",
        r"change ?log|release[sd]?|version|history",
    ),
    "test": (
        r"(^|[/_.-])(tests?|specs?|fixtures?|mocks?|e2e)[_]*/|(^|/)(test_|conftest)[^/]*$|[._-](tests?|spec)\.[^/]+$",
        r"tested|tests|(unit|which|what|a|the) test|specs?|fixtures?",
    ),
    "document": (
        r"\.(mdx?|rst|txt|adoc|html)$|(^|/)(docs?|website|license)(/|$)",
        r"docs?|document\w*|readme|guide|tutorial|licen[cs]e\w*|install\w*|contribut\w*|how (do|can|should) i",
    ),
    "example": (
        r"(^|/)(examples?|samples?|demos?|benchmarks?|perf[^/]*|vendor|third_party|dist)/",
        r"examples?|samples?|demos?|benchmark\w*",
    ),
}
_MANIFESTS = frozenset({"pyproject.toml", "setup.py", "setup.cfg", "package.json", "Cargo.toml", "go.mod", "pom.xml"})
_PACKAGING = re.compile(r"\b(dependenc|version|script|entry point|extras|build|packag)", re.IGNORECASE)


@dataclass(frozen=True)
class Hit:
    """Lines `start_line` to `end_line` of a file, counted from 1. `score` orders the hits of one search."""

    path: str
    start_line: int
    end_line: int
    score: float
    text: str
    symbols: tuple[str, ...] = ()

    def narrowed(self, question: str, max_chars: int) -> "Hit":
        """The run of whole lines, within `max_chars` if one line is, that holds the most of the question's words."""
        if len(self.text) <= max_chars:
            return self
        lines, sought = self.text.split("\n"), set(words.question_terms(question))
        held = [sought.intersection(words.terms(line)) for line in lines]
        offsets = [0, *accumulate(len(line) + 1 for line in lines)]
        runs = [(n, max(n + 1, bisect_right(offsets, offsets[n] + max_chars + 1) - 1)) for n in range(len(lines))]
        start, end = max(runs, key=lambda run: len(set().union(*held[run[0] : run[1]])))
        first = self.start_line + start
        return replace(self, start_line=first, end_line=first + end - start - 1, text="\n".join(lines[start:end]))


@dataclass(frozen=True)
class Query:
    terms: list[str]
    compounds: list[str]
    names: set[str]  # Words that are plainly identifiers.
    wanted: set[str]  # Kinds of file that the question asks for.

    @classmethod
    def parse(cls, question: str) -> "Query":
        terms = words.question_terms(question)[:MAX_TERMS]
        compounds = [term for term in dict.fromkeys(words.compounds(question)) if term not in terms][:MAX_TERMS]
        found = words.identifiers(question)
        marked = set(re.findall(r"(?<=[`.])\w+|\w+(?=[`(]|\.\w| defined\b)|(?<=\w )[A-Z][a-z]\w+", question))
        names = found if len(found) == 1 else marked | set(filter(words.is_compound, found))
        wanted = {kind for kind, (_, asks) in _KINDS.items() if re.search(rf"\b({asks})\b", question, re.IGNORECASE)}
        return cls(terms, compounds, names, wanted | ({"manifest"} if _PACKAGING.search(question) else set()))

    @property
    def all_terms(self) -> list[str]:
        return self.terms + self.compounds

    def shares(self, pool: Pool) -> dict[str, float]:
        """Each term's share of the question, by rarity. One that the repository lacks counts as the rarest."""
        weights = {term: rarity(pool.frequencies.get(term, 0), pool.chunks) for term in self.terms}
        total = sum(weights.values())
        return {term: weight / total for term, weight in weights.items()}


@dataclass(frozen=True)
class Match:
    candidate: Candidate
    evidence: Mapping[str, float]
    score: float

    def hit(self) -> Hit:
        chunk = self.candidate.chunk
        return Hit(chunk.path, chunk.start_line, chunk.end_line, round(self.score, 4), chunk.text, chunk.symbols)


def rank(query: Query, pool: Pool, limit: int, weights: Mapping[str, float] = WEIGHTS) -> list[Match]:
    matches = [
        Match(candidate, found, sum(weight * found[name] for name, weight in weights.items()))
        for candidate, found in zip(pool.candidates, evidence(query, pool), strict=True)
    ]
    # Spread the hits over files, so that one wrong guess at the file does not take every place.
    taken: Counter[str] = Counter()
    spread = []
    for match in sorted(matches, key=_order):
        path = match.candidate.chunk.path
        spread.append(Match(match.candidate, match.evidence, match.score - REPEAT_PENALTY * taken[path]))
        taken[path] += 1
    return sorted(spread, key=_order)[:limit]


def evidence(query: Query, pool: Pool) -> list[dict[str, float]]:
    """For each candidate, the values that `WEIGHTS` weighs."""
    if not pool.candidates:
        return []
    shares = query.shares(pool)
    pairs = {term: rarity(n, pool.chunks) / rarity(0, pool.chunks) for term, n in pool.frequencies.items()}
    pairs = {term: weight for term, weight in pairs.items() if term in query.compounds}
    # Models differ in the range of their cosines, so measure each against the rest of the pool.
    cosines = [candidate.cosine for candidate in pool.candidates]
    middle = fmean(cosines)
    spread = max(math.sqrt(fmean((cosine - middle) ** 2 for cosine in cosines)), 0.01)
    usual_length = max(pool.total_terms / pool.chunks, 1)
    sought = set(query.all_terms)

    rows = []
    for candidate in pool.candidates:
        chunk, terms = candidate.chunk, candidate.terms.split()
        counts = Counter(filter(sought.__contains__, terms))
        damping = _K1 * (1 - _B + _B * len(terms) / usual_length)
        strength = {term: count / (count + damping) for term, count in counts.items()}
        kind = kind_of(chunk.path)
        names = [symbol.rpartition(".")[2] for symbol in chunk.symbols]
        rows.append(
            {
                "meaning": (candidate.cosine - middle) / spread,
                "keywords": sum(shares.get(term, 0) * value for term, value in strength.items()),
                "coverage": _covered(shares, counts),
                "compounds": max((pairs.get(term, 0) * value for term, value in strength.items()), default=0),
                "symbol": _covered(shares, _name_terms(" ".join(chunk.symbols))),
                "defines": float(not query.names.isdisjoint(names)),
                "path": _covered(shares, _name_terms(chunk.path.rsplit(".", 1)[0])),
                "code": float(bool(names) and kind not in ("document", "history")),
                "manifest": float("manifest" in query.wanted and chunk.path.rpartition("/")[2] in _MANIFESTS),
                **{name: float(kind == name and name not in query.wanted) for name in _KINDS},
            }
        )
    return rows


def _covered(shares: Mapping[str, float], terms: Iterable[str]) -> float:
    return sum(shares.get(term, 0) for term in terms)


def _order(match: Match) -> tuple[float, str, int]:
    return -match.score, match.candidate.chunk.path, match.candidate.chunk.start_line


@lru_cache(maxsize=1 << 14)
def _name_terms(name: str) -> frozenset[str]:
    return frozenset(words.terms(name))


@lru_cache(maxsize=1 << 14)
def kind_of(path: str) -> str | None:
    return next((kind for kind, (looks, _) in _KINDS.items() if re.search(looks, path, re.IGNORECASE)), None)
