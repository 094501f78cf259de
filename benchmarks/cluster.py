"""Two workers, Postgres and Temporal's development server on this machine: python benchmarks/cluster.py

It measures a hand-over, what a run costs each part, and how long a dead worker's runs wait for another.
"""

import asyncio
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

import edgewise as ew
from edgewise.cluster.local import LocalPostgres, LocalTemporal, free_port
from edgewise.journal import open_store
from edgewise.testing import FunctionModel, call


@ew.tool(effect="read")
async def look_up(n: int) -> str:
    return f"{n} {os.urandom(500).hex()}"


model = FunctionModel(lambda request: call(look_up, n=n) if (n := len(request.messages) // 2) < 8 else "Done.")


@ew.flow(model=model)
async def typical() -> str:
    return await ew.Agent(tools=[look_up])("Look things up.")


@ew.flow
async def nothing() -> None:
    pass


@ew.tool(effect="read")
async def hold(pid: int, seconds: float) -> float:
    await asyncio.sleep(3600 if os.getpid() == pid else seconds)
    return time.time() - seconds


@ew.flow
async def held_by(pid: int) -> float:
    return await hold(pid, 1)


def cpu(*pids):
    """Seconds of CPU that these processes and their children have used."""
    family = [member for pid in pids for member in (psutil.Process(pid), *psutil.Process(pid).children())]
    return sum(sum(member.cpu_times()[:4]) for member in family)


async def stored_bytes():
    query = "SELECT pg_total_relation_size('edgewise_runs') + pg_total_relation_size('edgewise_records')"
    return (await open_store().database.query(query))[0][0]


async def measure(workers, parts):
    times = []
    for _ in range(30):
        began = time.perf_counter()
        await nothing()
        times.append(time.perf_counter() - began)
    print(f"An empty run, from the call to its result: {statistics.median(times[10:]) * 1000:.0f} ms")

    runs, size = 200, await stored_bytes()
    before, began = {name: cpu(*pids) for name, pids in parts.items()}, time.perf_counter()
    await ew.map(lambda _: typical(), range(runs), concurrency=20)
    print(f"Runs of 9 model calls and 8 reads of 1 KB: {runs / (time.perf_counter() - began):.1f} a second")
    for name, pids in parts.items():
        print(f"  {name}: {(cpu(*pids) - before[name]) / runs * 1000:.1f} ms of CPU a run")
    print(f"  Stored: {(await stored_bytes() - size) / runs / 1000:.1f} KB a run")

    victim = workers[0]
    started = [asyncio.create_task(held_by(victim.pid)) for _ in range(100)]
    await asyncio.sleep(2)
    while await ew.runs(status="paused"):
        await asyncio.sleep(0.2)
    await asyncio.sleep(2)
    stuck, killed = [task for task in started if not task.done()], time.time()
    victim.kill()
    waits = [taken - killed for taken in await asyncio.gather(*stuck)]
    print(f"{len(waits)} runs of a killed worker were taken over after {min(waits):.1f} to {max(waits):.1f} s")


def main():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres, temporal = LocalPostgres(folder / "postgres", free_port()), LocalTemporal(folder, free_port())
        stack.callback(shutil.rmtree, postgres.folder)
        for server in (postgres, temporal):
            server.start()
            stack.callback(server.stop)
        os.environ.update(EDGEWISE_STORE=postgres.url(), EDGEWISE_TEMPORAL=temporal.address)
        command = [sys.executable, "-m", "edgewise", "worker", __file__]
        workers = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for _ in range(2)]
        for worker in workers:
            stack.callback(worker.kill)
        postmaster = int((postgres.folder / "data" / "postmaster.pid").read_text().split()[0])
        parts = {"Workers": [w.pid for w in workers], "Postgres": [postmaster], "Temporal": [temporal.process.pid]}
        asyncio.run(measure(workers, parts))


if __name__ == "__main__":
    main()
