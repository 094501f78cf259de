"""Ways in which a run could hang, lose its text, or go on when nobody asked."""

import asyncio
import os

import pytest

import edgewise as ew
from edgewise.journal import open_store
from edgewise.journal.postgres.store import PostgresStore
from tests.cluster import flows

pytestmark = pytest.mark.timeout(60)


async def test_a_stream_gets_its_text_from_the_worker_that_follows_a_drain(cluster):
    leaver, text = cluster.worker(), ""
    async for event in flows.look_and_speak.stream():
        if event.kind == "tool_call":
            leaver.terminate()
            await cluster.until(lambda: "Draining" in cluster.log)
            cluster.open()
            cluster.worker()
        text += event.text if event.kind == "text" else ""
    assert text == event.output == "Half of a sentence."


async def test_a_run_whose_arguments_the_worker_cannot_read_fails(cluster):
    cluster.worker()
    assert "KeyError" in str((await flows.unreadable.run(os.getpid())).error)


async def test_a_flow_that_exits_does_not_stop_its_worker(cluster):
    cluster.worker()
    assert "sys.exit" in str((await flows.exits.run()).error)
    assert await flows.serves_strangers()  # a server may have handed the run over


async def test_a_caller_that_is_cancelled_as_it_claims_a_run_lets_it_go(cluster, monkeypatch):
    cluster.worker()
    cluster.open()
    run = await flows.fulfil.run("a1")
    claim = PostgresStore.claim

    async def claim_and_time_out(store, id):
        lease = await claim(store, id)
        asyncio.current_task().cancel()
        return lease

    with monkeypatch.context() as patch:
        patch.setattr(PostgresStore, "claim", claim_and_time_out)
        await asyncio.wait([asyncio.create_task(ew.answer(run.id, True))])

    async def done():
        return (await open_store().get(run.id)).status == "done"

    await cluster.until(done)
    assert cluster.effects("ship") == ["ship a1"]


async def test_a_run_that_was_never_handed_over_stays_stopped(cluster, monkeypatch):
    with monkeypatch.context() as alone:
        alone.delenv("EDGEWISE_TEMPORAL")
        stopped = asyncio.create_task(flows.fulfil.using(id="stopped").run("a1"))
        await cluster.until(lambda: cluster.effects("look"))
        stopped.cancel()
        await asyncio.wait([stopped])
        cluster.open()
        await ew.answer((await flows.fulfil.run("b1")).id, True, resume=False)
    cluster.worker()
    await cluster.until(lambda: " done" in cluster.log)  # the sweep goes from the oldest to the newest
    assert [run.status for run in await ew.runs()] == ["done", "paused"]
