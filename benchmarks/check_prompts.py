"""Score the search for flowchart sentences against labelled sentences of public prompts.

    python benchmarks/check_prompts.py benchmarks/check_prompts.tsv CHECKOUTS

The table names each sentence by its file and a hash. CHECKOUTS is as for check_labels.py.
"""

import argparse
import ast
import csv
import hashlib
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

from edgewise.check.findings.flowchart import flowchart, sentences


def digest(sentence: str) -> str:
    return hashlib.sha256(sentence.encode()).hexdigest()[:10]


@cache
def judged(file: Path) -> dict[str, tuple[str, bool]]:
    """Each sentence of a prompt file, or of the strings in a Python file, and whether it is reported."""
    prompts = [text := file.read_text("utf-8")]
    if file.suffix == ".py":
        constants = (node.value for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Constant))
        prompts = [value for value in constants if isinstance(value, str)]
    reported = {sentence.text for prompt in prompts for sentence in flowchart(prompt)}
    return {digest(each): (each, each in reported) for prompt in prompts for _, each in sentences(prompt)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("checkouts", type=Path)
    options = parser.parse_args()
    counts = defaultdict(Counter)
    with options.table.open(encoding="utf-8", newline="") as table:
        for row in csv.DictReader(table, delimiter="\t"):
            text, reported = judged(options.checkouts / row["repo"].replace("/", "+") / row["path"])[row["sentence"]]
            wanted = row["flowchart"] == "yes"
            counts[row["set"]][wanted, reported] += 1
            if wanted != reported:
                print(f"{row['set']} {'missed' if wanted else 'wrongly reported'}: {text}")
    for name, count in counts.items():
        hits, wrong, missed = count[True, True], count[False, True], count[True, False]
        print(
            f"{name}: {count.total()} sentences, precision {hits}/{hits + wrong} = {hits / (hits + wrong):.0%}, "
            f"recall {hits}/{hits + missed} = {hits / (hits + missed):.0%}"
        )


if __name__ == "__main__":
    main()
