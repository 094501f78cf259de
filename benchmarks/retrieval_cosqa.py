"""CoSQA dev: 500 web queries against 6,267 Python functions (Huang and others, 2021).

    python benchmarks/retrieval_cosqa.py DATA WORK [--baseline]

DATA is `data/search` in a checkout of Jun-jie-Huang/CoCLR. Each function becomes a file in the folder WORK, which
is indexed and searched like any repository. A rank past 100 counts as a miss, for the baseline too.
"""

import argparse
import asyncio
import json
from pathlib import Path
from statistics import fmean

from edgewise.retrieval import Index, LocalEmbedder


def unpack(data: Path, work: Path) -> list[str]:
    numbers = json.loads((data / "code_idx_map.txt").read_text(encoding="utf-8"))
    work.mkdir(parents=True, exist_ok=True)
    for code, number in numbers.items():
        (work / f"{number}.py").write_text(code, encoding="utf-8")
    return sorted(numbers, key=numbers.get)


def queries(data: Path, split: str) -> list[tuple[str, int]]:
    rows = json.loads((data / f"cosqa-retrieval-{split}-500.json").read_text(encoding="utf-8"))
    return [(row["doc"], row["retrieval_idx"]) for row in rows]


def report(name: str, rankings: list[list[int]], answers: list[int]) -> None:
    ranks = [found.index(right) + 1 if right in found else 0 for found, right in zip(rankings, answers, strict=True)]
    mrr, recall = fmean(rank and 1 / rank for rank in ranks), fmean(0 < rank <= 8 for rank in ranks)
    print(f"{name:13} MRR {mrr:.3f}, recall@8 {recall:.3f}")


async def main(data: Path, work: Path, baseline: bool) -> None:
    functions = unpack(data, work)
    questions, answers = map(list, zip(*queries(data, "dev"), strict=True))
    async with Index(work) as index:
        await index.update()
        results = [await index.search(question, limit=100, update=False) for question in questions]
    report("edgewise", [[int(Path(hit.path).stem) for hit in result.hits] for result in results], answers)
    if not baseline:
        return
    plain = LocalEmbedder()
    cosines = await plain.embed(questions, query=True) @ (await plain.embed(functions)).T
    report("plain MiniLM", (-cosines).argsort(axis=1)[:, :100].tolist(), answers)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--baseline", action="store_true", help="also rank by the cosine of the raw text alone")
    asyncio.run(main(**vars(parser.parse_args())))
