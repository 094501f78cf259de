"""Time `edgewise check` as a whole command, on generated projects and on any paths given.

    python benchmarks/check_speed.py [PATH...]

Every generated file is dense with model calls, which is the slow case.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HEAD = """
import json
from typing import Literal

from openai import OpenAI
from pydantic import BaseModel

import edgewise as ew

client = OpenAI()
"""
UNIT = '''

class Ticket{n}(BaseModel):
    subject: str
    urgent: bool


def tidy{n}(text: str) -> str:
    words = [word for word in text.split() if word]
    if len(words) > 50:
        words = words[:50]
    return " ".join(words)


@ew.tool(effect="read")
async def look_up{n}(order: str) -> dict[str, str]:
    """Look up one order."""
    return {{"order": tidy{n}(order)}}


helper{n} = ew.Agent(instructions="Resolve the customer's problem.", tools=[look_up{n}], limits=ew.Limits(turns=5))


@ew.flow(limits=ew.Limits(usd=0.5))
async def handle{n}(message: str) -> str:
    kind = await ew.ask(tidy{n}(message), output=Literal["explain", "change"])
    if kind == "explain":
        ticket = await ew.ask(message, output=Ticket{n})
        return ticket.subject
    return await helper{n}(message)


def loop{n}(task: str) -> str:
    messages = [{{"role": "user", "content": task}}]
    for _ in range(6):
        reply = client.chat.completions.create(model="gpt-4o", messages=messages, max_tokens=500)
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        for call in message.tool_calls:
            text = tidy{n}(json.loads(call.function.arguments)["text"])
            messages.append({{"role": "tool", "content": text}})
    return ""
'''


def generate(folder: Path, lines: int) -> Path:
    text = HEAD + "".join(UNIT.format(n=n) for n in range(10))
    folder.mkdir()
    for number in range(max(1, round(lines / text.count("\n")))):
        (folder / f"service{number}.py").write_text(text)
    return folder


def measure(path: Path, title: str, *options: str, repeats: int = 1) -> None:
    lines = sum(file.read_bytes().count(b"\n") for file in (path.rglob("*.py") if path.is_dir() else [path]))
    command = [sys.executable, "-m", "edgewise", "check", str(path), "--json", *options]
    results = []
    for _ in range(repeats):
        started, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
        done = subprocess.run(command, stdout=subprocess.PIPE, env=os.environ | {"EDGEWISE_STORE": "memory"})
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        assert done.stdout.startswith(b'{"functions"'), done.stdout[:200]
        results.append((time.perf_counter() - started, sum(after[:2]) - sum(before[:2])))
    wall, cpu = sorted(results)[repeats // 2]
    print(f"{title:<42} {lines:>8,} lines {wall:6.2f} s ({cpu:.2f} s of CPU)", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        # An installed package has its bytecode, whatever this environment says. The first run writes it.
        os.environ.update(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=str(Path(scratch, "bytecode")))
        one = generate(Path(scratch, "one"), 1)
        measure(one, "one file, --price", "--price", "3,15", repeats=5)
        measure(one, "one file, list prices", repeats=5)
        for lines in (25_000, 100_000):
            measure(generate(Path(scratch, str(lines)), lines), "generated")
    for path in sys.argv[1:]:
        measure(Path(path), Path(path).name)


if __name__ == "__main__":
    main()
