"""Accuracy of examples/tickets.py, from the output of a batch over messages with the columns id, text and label.

edgewise batch examples/tickets.py:classify banking77-tickets.csv --key id --into auto_category --out sorted.csv
python benchmarks/tickets.py sorted.csv --rows 110
"""

import argparse
import csv
import itertools
import runpy
from collections import Counter
from pathlib import Path
from typing import get_args

CATEGORIES = get_args(runpy.run_path(str(Path(__file__).parent.parent / "examples" / "tickets.py"))["Category"])

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("--rows", type=int, help="score only the first so many")
    options = parser.parse_args()
    with options.output.open(encoding="utf-8", newline="") as file:
        pairs = [(row["label"], row["auto_category"]) for row in itertools.islice(csv.DictReader(file), options.rows)]
    right, empty = sum(label == given for label, given in pairs), sum(not given for _, given in pairs)
    invalid = sum(given not in ("", *CATEGORIES) for _, given in pairs)
    print(f"{right} of {len(pairs)} right ({right / len(pairs):.1%}), {invalid} invalid, {empty} empty")
    for (label, given), count in Counter(pair for pair in pairs if pair[1] not in ("", pair[0])).most_common(5):
        print(f"{count:4} {label} read as {given}")
