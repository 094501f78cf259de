"""Times `edgewise eval --traces` on a trace file repeated up to 10,000 runs, and a suite on a scripted model.

python benchmarks/eval_speed.py TRACES
"""

import asyncio
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import edgewise as ew
from edgewise.evals import Case, Suite, evaluate
from edgewise.testing import FunctionModel

RUNS = 10_000
CHECKS = """
expect:
  forbidden: transfer_to_human_agents
  max_calls: 20
  rules:
    - after: [cancel_reservation, get_reservation_details]
    - sourced: {tool: cancel_reservation, argument: reservation_id, from: get_user_details, prompt: true}
"""


def time_command(label: str, *args: str | Path) -> None:
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "edgewise", "eval", *args, "--json"], capture_output=True, check=True)
    seconds, memory = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(f"{label}: {json.loads(done.stdout)['trials']} runs in {seconds:.1f} s, at most {memory:.0f} MB")


with tempfile.TemporaryDirectory() as folder:
    runs = [json.loads(line) for line in Path(sys.argv[1]).read_text("utf-8").splitlines()]
    big, suite = Path(folder, "big.jsonl"), Path(folder, "checks.yaml")
    with big.open("w") as file:
        for number, run in enumerate(islice(cycle(runs), RUNS)):
            print(json.dumps(run | {"case": f"{run['case']}-{number // len(runs)}"}), file=file)
    suite.write_text(CHECKS)
    time_command(f"{big.stat().st_size / 1e6:.0f} MB of traces", "--traces", big)
    time_command("with four checks", suite, "--traces", big, "--min-pass", "0")

    os.environ["EDGEWISE_STORE"] = str(Path(folder, "runs.db"))
    cases = [Case(id=str(number), input=str(number), output="yes") for number in range(500)]
    live = Suite(flow=ew.Agent(), cases=cases, trials=4, model=FunctionModel(lambda _: "yes"))
    started = time.perf_counter()
    report = asyncio.run(evaluate(live, out=Path(folder, "results.jsonl")))
    print(f"{report.summary.passed} live trials of one scripted call in {time.perf_counter() - started:.1f} s")
