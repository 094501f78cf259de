"""Two workers, a hundred runs with writes and reviews, and something that goes wrong."""

import asyncio
import signal
from collections import Counter

import pytest

import edgewise as ew
from edgewise.cluster.takeover import MOST_LOST
from tests.cluster import flows

pytestmark = pytest.mark.timeout(240)
ORDERS = [f"order{n}" for n in range(100)]


async def midway(cluster):
    """Start every order. One in ten stops inside a write, and the rest inside a read."""
    workers = [cluster.worker("--concurrency", "70") for _ in range(2)]
    await cluster.ready()
    runs = asyncio.gather(*(flows.fulfil.using(id=order).run(order) for order in ORDERS))
    await cluster.until(lambda: len(cluster.effects()) == 190)
    return max(workers, key=lambda worker: len(stuck_writes(cluster, worker))), runs


def stuck_writes(cluster, worker):
    return {effect.split()[1] for effect in cluster.effects("reserve", worker.pid) if effect.endswith("0")}


async def finish(cluster, runs):
    """Answer what waits, and check that each write happened once. Gives the runs that had an unknown outcome."""
    unknown = {run.id for run in runs if run.questions[0].kind == "unknown"}

    async def see_through(run):
        if run.id in unknown:
            run = await ew.answer(run.questions[0].id, {"result": None})
        return (await ew.answer(run.questions[0].id, True)).output

    assert await asyncio.gather(*map(see_through, runs)) == [flows.Receipt(order=id, shipped=True) for id in ORDERS]
    writes = Counter(cluster.effects("reserve") + cluster.effects("ship"))
    assert writes == Counter(f"{write} {order}" for write in ("reserve", "ship") for order in ORDERS)
    return unknown


async def test_a_killed_workers_runs_are_taken_over(cluster):
    victim, runs = await midway(cluster)
    victim.kill()
    victim.wait()
    cluster.open()
    assert await finish(cluster, await runs) == stuck_writes(cluster, victim)


async def test_a_frozen_worker_starts_nothing_when_it_wakes(cluster):
    victim, runs = await midway(cluster)
    victim.send_signal(signal.SIGSTOP)
    cluster.open()
    runs, before = await runs, cluster.effects(pid=victim.pid)
    lengths = [len(run.records) for run in runs]
    victim.send_signal(signal.SIGCONT)
    held = sum(effect.startswith("reserve") for effect in before)
    await cluster.until(lambda: cluster.log.count("no longer owns the run") == held)
    assert cluster.effects(pid=victim.pid) == before
    assert [len((await ew.get_run(run.id)).records) for run in runs] == lengths
    assert await finish(cluster, runs) == stuck_writes(cluster, victim)


async def test_postgres_and_then_temporal_restart_mid_run(cluster):
    _, runs = await midway(cluster)
    await asyncio.to_thread(cluster.postgres.restart, crash=True)
    await asyncio.to_thread(cluster.temporal.stop, crash=True)
    cluster.open()
    await asyncio.to_thread(cluster.temporal.start)
    assert await finish(cluster, await runs) == set()
    assert len(cluster.effects("look")) == 100


async def test_an_answer_given_while_every_worker_and_temporal_are_down_is_applied(cluster):
    cluster.open()
    worker = cluster.worker()
    run = await flows.fulfil.run("a1")
    worker.kill()
    await asyncio.to_thread(cluster.temporal.stop, crash=True)
    answering = asyncio.create_task(ew.answer(run.id, True))
    await asyncio.wait([answering], timeout=6)  # until its signal has failed
    await asyncio.to_thread(cluster.temporal.start)
    cluster.worker()
    assert (await answering).output.shipped


async def test_a_worker_drains_on_sigterm_and_repeats_nothing(cluster):
    leaver, runs = await midway(cluster)
    leaver.terminate()
    await cluster.until(lambda: "Draining" in cluster.log)
    before = cluster.effects(pid=leaver.pid)
    cluster.open()
    assert await finish(cluster, await runs) == set()
    assert (leaver.wait(), cluster.effects(pid=leaver.pid), len(cluster.effects("look"))) == (0, before, 100)


async def test_a_tool_that_blocks_the_loop_runs_once(cluster):
    cluster.worker(), cluster.worker()
    await cluster.ready()
    assert (await flows.blocking.run(7)).status == "done"
    assert cluster.effects() == ["hog"]


async def test_a_stream_that_loses_its_worker_is_mended(cluster):
    first, text = cluster.worker(), ""
    async for event in flows.speak.stream():
        if event.kind == "text":
            text += event.text
            if first.poll() is None:
                first.kill()
                first.wait()
                cluster.open()
                cluster.worker()
    assert text == event.output == "Half of a sentence."


async def test_a_run_that_kills_its_workers_fails_in_the_end(cluster):
    running = asyncio.create_task(flows.poison.run())
    while not running.done():
        worker = cluster.worker()
        await cluster.until(lambda: running.done() or worker.poll() is not None)  # noqa: B023
    assert f"lost {MOST_LOST} workers" in str(running.result().error)
    assert len(cluster.workers) == MOST_LOST + 1
