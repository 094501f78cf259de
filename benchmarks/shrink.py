"""What `edgewise shrink` saves on a trace file, over many ways to halve its cases, and how fast it mines.

python benchmarks/shrink.py TRACES.jsonl [--splits 20] [--reads-per-turn 2]
python benchmarks/shrink.py TRACES.jsonl --mine 10000
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from edgewise.evals.shrink.report import analyse
from edgewise.evals.shrink.runs import run_of
from edgewise.evals.traces import read_traces


def savings(path: Path, splits: int, reads_per_turn: float) -> None:
    runs = [run_of(trace) for trace in read_traces(path)]
    cases = list(dict.fromkeys(run.case for run in runs))
    half = len(cases) // 2
    halves = {"first half": cases[:half], "second half": cases[half:], "even": cases[::2], "odd": cases[1::2]}
    halves |= {f"random {seed}": random.Random(seed).sample(cases, half) for seed in range(splits - len(halves))}
    print(f"{'learned from':<14}{'calls':>7}{'saved':>7}{'share':>8}{'extra':>7}{'follow-on':>11}{'net tokens':>12}")
    shares, costs, nets = [], [], []
    for name, chosen in halves.items():
        train, test = ([run for run in runs if (run.case in chosen) is side] for side in (True, False))
        r = analyse(train, test, {}, (), (), reads_per_turn)
        shares.append(r.model_calls_saved / r.model_calls)
        costs.append((r.extra_reads + r.follow_on_reads) / (r.model_calls_saved or 1))
        nets.append((r.extra_tokens - r.tokens_saved) / r.tokens)
        counts = (
            f"{r.model_calls:>7}{r.model_calls_saved:>7}{shares[-1]:>8.1%}{r.extra_reads:>7}{r.follow_on_reads:>11}"
        )
        print(f"{name:<14}{counts}{nets[-1]:>+12.1%}")
    print(f"Saved: mean {statistics.mean(shares):.1%}, least {min(shares):.1%}, most {max(shares):.1%}.")
    print(f"Extra reads a saved call: mean {statistics.mean(costs):.2f}. Tokens: mean {statistics.mean(nets):+.1%}.")


def speed(path: Path, count: int) -> None:
    """The whole command, on copies of the file's runs under new case names."""
    lines = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    with tempfile.TemporaryDirectory() as folder:
        big = Path(folder, "traces.jsonl")
        with big.open("w") as file:
            for number, line in enumerate(islice(cycle(lines), count)):
                print(json.dumps(line | {"case": f"{line['case']}/{number // len(lines)}"}), file=file)
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "edgewise", "shrink", big, "--json"], check=True, capture_output=True)
        seconds, cpu = time.perf_counter() - started, os.times().children_user + os.times().children_system
        print(f"{count:,} traces, {big.stat().st_size / 1e6:.0f} MB: {seconds:.1f} s, and {cpu:.1f} s of CPU")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path)
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--reads-per-turn", type=float, default=2.0)
    parser.add_argument("--mine", type=int)
    options = parser.parse_args()
    if options.mine:
        speed(options.traces, options.mine)
    else:
        savings(options.traces, options.splits, options.reads_per_turn)
