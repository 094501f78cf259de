"""Hosts one contestant in its own process: a JSON job for each line of stdin, and a JSON result for each of stdout."""

import asyncio
import json
import os
import resource
import sys
import time

from agents_under_test import AGENTS
from workflows_under_test import STEPS, STORES, WORKFLOWS, stored_bytes
from workload import WORD, prompt


async def timed(work, repeat=1, width=1):
    """CPU (of all threads) and wall milliseconds for each call of `work`, and the peak memory so far in MB."""
    cpu, wall = time.process_time(), time.perf_counter()
    for _ in range(repeat):
        await asyncio.gather(*(work() for _ in range(width)))
    scale = 1000 / (repeat * width)
    return {
        "cpu": (time.process_time() - cpu) * scale,
        "wall": (time.perf_counter() - wall) * scale,
        "rss": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10),
    }


class Host:
    def __init__(self, name, url, path):
        self.name, self.url, self.path = name, url, path

    async def build_agent(self):
        async def build():
            self.agent = AGENTS[self.name](self.url)

        return await timed(build)

    async def turns(self, turns, repeat=1, width=1, delay_ms=0):
        async def run():
            answer = await self.agent.run(prompt(turns, delay_ms))
            assert answer.split() == [WORD.strip()] * 20, answer

        return await timed(run, repeat, width)

    async def stream(self, chunks):
        async def run():
            deltas = [delta async for delta in self.agent.stream(prompt(0, 0, chunks)) if delta]
            assert len(deltas) == chunks, len(deltas)

        return await timed(run)

    async def build_workflow(self):
        self.workflow = await WORKFLOWS[self.name](self.path)

    async def steps(self, width=1):
        async def run():
            assert await self.workflow() == STEPS

        return (await timed(run, width=width))["wall"] / STEPS

    async def store(self, turns):
        await STORES[self.name](self.path, self.url, turns)
        return stored_bytes(self.path)


async def serve(host):
    results, sys.stdout = sys.stdout, sys.stderr  # the peers' prints stay off the pipe
    for line in sys.stdin:
        job = json.loads(line)
        print(json.dumps(await getattr(host, job.pop("job"))(**job)), file=results, flush=True)


if __name__ == "__main__":
    try:
        asyncio.new_event_loop().run_until_complete(serve(Host(*sys.argv[1:])))
    except Exception:
        sys.excepthook(*sys.exc_info())
    os._exit(0)  # some peers keep threads that never end
