"""edgewise beside its peers, each in its own process, against one mock provider. Rounds are interleaved.

    make bench
    python benchmarks/peers/run.py turns steps --only 'edgewise|Agno|floor'
    python benchmarks/peers/run.py steps --only 'edgewise|DBOS' --postgres postgresql://...

The peers are installed into .peerbench/, which also holds the scratch databases: it should be on a real disk.
"""

import argparse
import json
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from agents_under_test import AGENTS
from workflows_under_test import STORES, WORKFLOWS

HERE = Path(__file__).parent
HOME = Path(".peerbench").absolute()
PEERS = {
    "LangGraph": "langchain==1.7.1 langgraph==1.3.6 langchain-openai==1.8.11 langgraph-checkpoint-sqlite==3.2.0",
    "Pydantic AI": "pydantic-ai-slim[openai]==2.85.0",
    "OpenAI Agents": "openai-agents==0.30.0",
    "Agno": "agno==3.1.10 openai",
    "Strands": "strands-agents[openai]==1.72.0",
    "Burr": "apache-burr==0.43.0",
    "DBOS": "dbos==3.9.0",
}
# The contestants inherit no keys, proxies or exporters, and their telemetry is off.
ENV = {key: value for key, value in os.environ.items() if key in ("PATH", "LANG", "SSL_CERT_FILE", "SSL_CERT_DIR")} | {
    "AGNO_TELEMETRY": "false",
    "BURR_TELEMETRY_ENABLED": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "OTEL_SDK_DISABLED": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "OPENAI_API_KEY": "dummy",
}
RATE = "Runs a second, 500 at once"  # the one measure on which more is better


def python_for(name):
    if name not in PEERS:
        return sys.executable
    venv = HOME / re.sub(r"\W+", "-", PEERS[name])[:60]
    if not (venv / "ready").exists():
        uv = (
            os.environ.get("UV") or shutil.which("uv") or sys.exit("The peers are installed with uv: use `make bench`.")
        )
        subprocess.run([uv, "venv", "--quiet", "--clear", "--python", sys.executable, venv], check=True)
        install = ["pip", "install", "--quiet", "--compile-bytecode", "--python", venv, *PEERS[name].split()]
        subprocess.run([uv, *install], check=True)
        (venv / "ready").touch()
    return venv / "bin" / "python"


class Contestant:
    def __init__(self, name, url, postgres):
        self.name, self.folder = name, tempfile.TemporaryDirectory(prefix="scratch-", dir=HOME)
        store = postgres or f"{self.folder.name}/bench.db"
        env = ENV | {"OPENAI_BASE_URL": url, "HOME": self.folder.name, "EDGEWISE_STORE": store}
        command = [python_for(name), HERE / "host.py", name, url, store]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env)

    def __call__(self, job, **arguments):
        print(json.dumps({"job": job, **arguments}), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline() or sys.exit(f"{self.name} failed in {job}."))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.folder.cleanup()


class Suites:
    """Each suite yields samples: a measure, a contestant and a value."""

    def __init__(self, url, options):
        self.url, self.options = url, options

    def _rounds(self, contestants, rounds):
        for seed in range(self.options.rounds or rounds):
            yield from random.Random(seed).sample(contestants, len(contestants))

    def _names(self, table):
        return [name for name in table if re.search(self.options.only, name)]

    def _fresh(self, table, rounds):
        for name in self._rounds(self._names(table), rounds):
            with Contestant(name, self.url, self.options.postgres) as contestant:
                yield contestant

    def _warm(self, table, rounds, build, job, **arguments):
        with ExitStack() as stack:
            everyone = [stack.enter_context(Contestant(n, self.url, self.options.postgres)) for n in self._names(table)]
            for contestant in everyone:
                contestant(build)
                contestant(job, **arguments)
            yield from self._rounds(everyone, rounds)

    def turns(self):
        for each in self._warm(AGENTS, 7, "build_agent", "turns", turns=8, repeat=2):
            yield "CPU ms per model call, 8 turns", each.name, each("turns", turns=8, repeat=5)["cpu"] / 9
            yield "CPU ms per model call, 50 turns", each.name, each("turns", turns=50)["cpu"] / 51

    def stream(self):
        for each in self._warm(AGENTS, 7, "build_agent", "stream", chunks=100):
            base = each("stream", chunks=1)["cpu"]
            yield "CPU ms per 1,000 streamed chunks", each.name, each("stream", chunks=1001)["cpu"] - base

    def load(self):
        for each in self._fresh(AGENTS, 3):
            each("build_agent")
            each("turns", turns=3)
            result = each("turns", turns=8, width=500, delay_ms=200)
            yield RATE, each.name, 1000 / result["wall"]
            yield "Peak MB, 500 at once", each.name, result["rss"]

    def cold(self):
        for each in self._fresh(AGENTS, 3):
            yield "Import and construct, CPU ms", each.name, (built := each("build_agent")["cpu"])
            yield "The same and the first call", each.name, built + each("turns", turns=0)["cpu"]

    def steps(self):
        for each in self._warm(WORKFLOWS, 7, "build_workflow", "steps"):
            yield "Synced durable step, one run, ms", each.name, each("steps")
        for each in self._fresh(WORKFLOWS, 3):
            each("build_workflow")
            each("steps")
            yield "Synced durable step, 100 runs, ms", each.name, each("steps", width=100)

    def storage(self):
        for each in self._fresh(STORES, 1):
            yield "Stored for 50 turns, KB", each.name, each("store", turns=50) / 1000


def figure(value):
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def report(samples):
    print("| Measure | edgewise | Best peer | Lead | Floor | Above the floor: edgewise, best peer | Other peers |")
    print("|---" * 7 + "|")
    for measure, values in samples.items():
        medians = {name: statistics.median(each) for name, each in values.items()}
        ours, floor = medians.pop("edgewise", None), medians.pop("floor", None)
        ranked = sorted(medians, key=medians.get, reverse=measure == RATE)
        peers = [f"{name} {figure(medians[name])}" for name in ranked]
        lead = above = ""
        if ours and ranked:
            best = medians[ranked[0]]
            lead = f"{ours / best if measure == RATE else best / ours:.1f}\N{MULTIPLICATION SIGN}"
            above = f"{figure(ours - floor)}, {figure(best - floor)}" if floor and measure != RATE else ""
        cells = measure, figure(ours), "".join(peers[:1]), lead, figure(floor), above, ", ".join(peers[1:])
        print(f"| {' | '.join(cells)} |")


def main():
    suites = [name for name in vars(Suites) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suites", nargs="*", default=suites, help=f"any of: {' '.join(suites)}")
    parser.add_argument("--only", default="", help="a regular expression on the contestants' names")
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--postgres", metavar="URL", help="keep the steps of edgewise and DBOS here, not in SQLite")
    options, samples = parser.parse_args(), defaultdict(lambda: defaultdict(list))
    HOME.mkdir(exist_ok=True)
    with subprocess.Popen([sys.executable, HERE / "mock_server.py"], stdout=subprocess.PIPE, env=ENV) as mock:
        try:
            runner = Suites(f"http://127.0.0.1:{int(mock.stdout.readline())}/v1", options)
            for suite in options.suites:
                print(f"{suite}...", file=sys.stderr)
                for measure, name, value in getattr(runner, suite)():
                    samples[measure][name].append(value)
        finally:
            mock.terminate()
    report(samples)


if __name__ == "__main__":
    main()
