"""Score `edgewise check` against labelled functions in public repositories.

    python benchmarks/check_labels.py benchmarks/check_labels.tsv CHECKOUTS

The table has the columns repo, commit, path, function, label, bounded and clarity. CHECKOUTS holds a folder
OWNER+NAME for each repository, at the commit that its rows name.
"""

import argparse
import csv
from collections import Counter
from functools import cache
from pathlib import Path

from edgewise.check import Function, check


@cache
def functions(file: Path) -> dict[str, Function]:
    report = check(file)
    for finding in report.findings:
        if finding.code == "unreadable":
            print(f"{finding.file}: {finding.message}")
    return {function.name: function for function in report.functions}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("checkouts", type=Path)
    options = parser.parse_args()
    rows, right = Counter(), Counter()
    with options.table.open(encoding="utf-8", newline="") as table:
        for row in csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE):
            found = functions(options.checkouts / row["repo"].replace("/", "+") / row["path"]).get(row["function"])
            label = found.label if found else "missing"
            bounded = "na" if row["bounded"] == "na" else "yes" if found and found.bounded else "no"
            group = " ".join(filter(None, (row.get("set"), row["clarity"])))
            rows[group] += 1
            if (label, bounded) == (row["label"], row["bounded"]):
                right[group] += 1
                continue
            print(f"{row['repo']} {row['path']} {row['function']} ({row['clarity']})")
            print(f"  labelled {row['label']} {row['bounded']}, checked as {label} {bounded}")
            for reason in found.reasons if found else ():
                print(f"    line {reason.line}: {reason.note}: {reason.source[:100]}")
    for group, count in sorted(rows.items()):
        print(f"{group}: {right[group]} of {count} right on label and bounded ({right[group] / count:.0%})")


if __name__ == "__main__":
    main()
