"""The core at its usual size and at ten times that, to show what grows faster than its job.

python benchmarks/scaling.py [PART...]
"""

import asyncio
import os
import subprocess
import sys
import tempfile
import time

import psutil

import edgewise as ew
from edgewise.testing import call

ROOMY = ew.Limits(calls=10**6, tool_calls=10**6, turns=10**6, input_tokens=10**8)


class Instant:
    """Calls a tool on each turn until the conversation has as many turns as the prompt says."""

    async def complete(self, request):
        turn, wanted = len(request.messages) // 2, int(request.messages[0].text)
        calls = (call(request.setup.tools[0].name, n=turn),) if turn < wanted else ()
        return ew.Reply(ew.Message("assistant", "" if calls else "Done.", calls=calls), ew.Tokens(20 * turn + 20, 5))


MODEL = ew.Model("bench:instant", provider=Instant())


@ew.tool(effect="read")
async def step(n: int) -> int:
    return n + 1


@ew.flow(limits=ROOMY)
async def steps(count: int, wait: bool = False) -> int:
    for n in range(count):
        await step(n)
    return await ew.review("Go on?", output=int) if wait else count


@ew.flow(limits=ROOMY)
async def fan_out(count: int) -> None:
    await ew.map(step, range(count), concurrency=100)


@ew.flow(limits=ew.Limits(calls=20))
async def past_the_limit(count: int) -> None:
    await ew.map(lambda _: ew.ask("0", model=MODEL), range(count), return_exceptions=True)


@ew.flow(limits=ROOMY)
async def conversations(count: int) -> None:
    agent, prefix = ew.Agent(model=MODEL), ew.context().run_id
    await ew.map(lambda n: agent.run("0", conversation=f"{prefix}-{n}"), range(count))


@ew.flow
async def echo(text: str) -> str:
    return text


async def timed(work):
    began = time.perf_counter()
    await work
    return (time.perf_counter() - began) * 1000


async def command(*args):
    await asyncio.to_thread(subprocess.run, [sys.executable, "-m", "edgewise", *args], capture_output=True, check=True)


async def resume(count):
    waiting = await steps.run(count, wait=True)
    return await timed(ew.answer(waiting.id, 1))


async def tools(count):
    async def tool(n: int, label: str = "", tags: list[str] | None = None) -> int:
        return n + 1

    many = [ew.tool(effect="read", name=f"tool_{n}")(tool) for n in range(count)]
    return await timed(ew.Agent(tools=many, model=MODEL, limits=ROOMY)("8"))


async def sizes():
    ruled = [ew.rules.at_most(step, 10**6)]
    jobs = {
        "A flow of N reads": (1000, lambda n: timed(steps(n))),
        "Resuming a run of N steps": (1000, resume),
        "`ew.map` over N items": (1000, lambda n: timed(fan_out(n))),
        "The same, with all but 20 failing on a limit": (1000, lambda n: timed(past_the_limit(n))),
        "N agent runs in one flow, each with a conversation": (100, lambda n: timed(conversations(n))),
        "An agent of N turns": (100, lambda n: timed(ew.Agent(tools=[step], model=MODEL, limits=ROOMY)(str(n)))),
        "The same with a rule": (
            100,
            lambda n: timed(ew.Agent(tools=[step], rules=ruled, model=MODEL, limits=ROOMY)(str(n))),
        ),
        "A new agent with N tools, 8 turns": (100, tools),
        "An argument and a result of N bytes": (10**6, lambda n: timed(echo("x" * n))),
    }
    print("| | N | ms | ms at 10 N |\n|---|---|---|---|")
    for name, (size, job) in jobs.items():
        small, large = [min([await job(n) for _ in range(3)]) for n in (size, size * 10)]
        print(f"| {name} | {size:,} | {small:,.0f} | {large:,.0f} |")


async def soak():
    """50,000 runs of 20 records each, which also fill the store for `commands`."""
    agent, began = ew.Agent(tools=[step], model=MODEL), time.perf_counter()

    async def once(_):
        await agent("5")

    for done in range(10_000, 50_001, 10_000):
        await ew.map(once, range(10_000), concurrency=100)
        memory = psutil.Process().memory_info().rss / 2**20
        print(f"{done:,} runs: {memory:.0f} MB, {time.perf_counter() - began:.0f} s", flush=True)


async def commands():
    id = (await steps.run(1000)).id
    for args in (["--help"], ["run", f"{__file__}:steps", "10"], ["runs"], ["runs", "--waiting"], ["show", id]):
        print(f"edgewise {' '.join(args[:2])}: {min([await timed(command(*args)) for _ in range(3)]):.0f} ms")
    print(f"A flow of 1,000 reads on that store: {min([await timed(steps(1000)) for _ in range(3)]):.0f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("EDGEWISE_STORE", f"{folder}/runs.db")
        for part in sys.argv[1:] or ("sizes", "soak", "commands"):
            asyncio.run(globals()[part]())
