"""What every store must do. A new store joins by adding itself to the `store` fixture."""

import asyncio

import pytest

import edgewise as ew
from edgewise.journal import open_store
from edgewise.journal import records as r
from edgewise.journal.store import RunFilter

USAGE = ew.Usage(calls=2, input_tokens=30, output_tokens=5, usd=0.25)


@pytest.fixture(params=["sqlite", "memory", "postgres"])
def store(request, tmp_path):
    if request.param == "postgres":
        return open_store(request.getfixturevalue("postgres_url"))
    return open_store("memory" if request.param == "memory" else str(tmp_path / "conformance.db"))


def note(text):
    return r.Noted("", r.now(), "test", text)


async def texts(store, id, skip=0):
    return [record.text for record in await store.records(id, skip)]


async def ended(store, id, status="done", name="flow", principal=None, wake=None):
    lease = await store.create(id, name, principal, note("first"))
    await lease.release(status, USAGE, wake)


async def test_records_come_back_in_order_once_committed(store):
    lease = await store.create("a", "flow", None, note("first"))
    lease.append(note("Zoë 注文 \x00 '\""))
    lease.append(note("third"))
    assert await texts(store, "a") == ["first"]
    await lease.commit(sync=True)
    assert await texts(store, "a") == ["first", "Zoë 注文 \x00 '\"", "third"]
    assert await texts(store, "a", skip=2) == ["third"]
    assert await texts(store, "missing") == []


async def test_an_id_is_taken_once(store):
    leases = await asyncio.gather(*(store.create("a", "flow", None, note(str(n))) for n in range(10)))
    assert sum(lease is not None for lease in leases) == 1
    assert len(await texts(store, "a")) == 1


async def test_a_live_run_cannot_be_claimed_or_deleted(store):
    await store.create("a", "flow", None, note("first"))
    assert (await store.get("a")).status == "running"
    for action in (store.claim, store.delete):
        with pytest.raises(ew.RunBusy):
            await action("a")
    with pytest.raises(ew.RunNotFound):
        await store.claim("missing")


async def test_release_keeps_status_and_usage_and_fences_the_lease(store):
    old = await store.create("a", "flow", "ana", note("first"))
    old.append(note("last"))
    assert await old.release("failed", USAGE) is False
    info = await store.get("a")
    assert (info.name, info.principal, info.status, info.usage) == ("flow", "ana", "failed", USAGE)
    new = await store.claim("a")
    old.append(note("stale"))
    new.append(note("fresh"))
    stale, fresh = await asyncio.gather(old.commit(), new.commit(), return_exceptions=True)
    assert isinstance(stale, ew.StoreError)
    assert fresh is None
    assert await texts(store, "a") == ["first", "last", "fresh"]


async def test_concurrent_runs_keep_their_own_order(store):
    async def write(id):
        lease = await store.create(id, "flow", None, note("0"))
        for n in range(1, 20):
            lease.append(note(str(n)))
            await lease.commit(sync=n % 3 == 0)
        await lease.release("done", USAGE)

    await asyncio.gather(*(write(f"run{n}") for n in range(30)))
    assert [await texts(store, f"run{n}") for n in range(30)] == [[str(n) for n in range(20)]] * 30


async def test_a_post_applies_once_and_wakes_a_waiting_run(store):
    await ended(store, "a", "waiting")
    posted = await asyncio.gather(*(store.post("a", "q1", note(str(n))) for n in range(10)))
    assert posted.count(True) == 1
    assert len(await texts(store, "a")) == 2
    assert (await store.get("a")).status == "paused"
    assert not await store.post("missing", "q1", note("x"))


async def test_the_owner_learns_of_posts(store):
    lease = await store.create("a", "flow", None, note("first"))
    assert await store.cancelled() == set()
    await store.post("a", "cancel", r.CancelAsked("", r.now()))
    assert await store.cancelled() == {"a"}
    assert await lease.release("waiting", USAGE) is True
    assert (await store.get("a")).status == "paused"


async def test_listing_filters_and_pages(store):
    await ended(store, "a", "done", principal="ana")
    await ended(store, "b", "waiting", name="other", wake=1000)
    await ended(store, "c", "paused")
    await store.create("d", "flow", "ana", note("first"))

    async def ids(limit=10, **where):
        return "".join(info.id for info in await store.runs(RunFilter(**where), limit))

    assert [await ids(), await ids(2), await ids(before="c")] == ["dcba", "dc", "ba"]
    assert [await ids(status=status) for status in ("done", "waiting", "paused", "running")] == list("abcd")
    assert [await ids(name="other"), await ids(principal="ana"), await ids(principal="' OR 1 --")] == ["b", "da", ""]
    assert [await ids(due=999), await ids(due=1000)] == ["", "b"]
    assert [await ids(since=r.now() + 1000), await ids(until=r.now() + 1000), await ids(until=0)] == ["", "dcba", ""]


async def test_names_of_flows_and_first_records(store):
    assert await store.names() == []
    assert await store.first_records([], 1000) == {}
    for id, name in [("a", "triage"), ("b", "billing"), ("c", "注文"), ("d", "billing")]:
        await ended(store, id, name=name)
    await store.post("a", "once", note("second"))
    await store.create("large", "triage", None, note("x" * 1000))
    assert await store.names() == ["triage", "billing", "注文"]
    found = await store.first_records(["a", "d", "large", "missing"], 1000)
    assert {id: record.text for id, record in found.items()} == {"a": "first", "d": "first"}


async def test_a_deleted_id_starts_clean(store):
    await ended(store, "a")
    await store.delete("a")
    assert await store.get("a") is None
    await store.create("a", "flow", None, note("again"))
    assert await texts(store, "a") == ["again"]


async def test_locks(store):
    assert [await store.lock("x"), await store.lock("x"), await store.lock("y")] == [True, False, True]
    await store.unlock("x")
    assert await store.lock("x")


async def test_conversations(store):
    hello, again = [ew.Message("user", "hello")], [ew.Message("user", "again")]
    await store.add_turn("ana", "c", "1", hello, None)
    await store.add_turn("ana", "c", "1", hello, None)
    await store.add_turn("ana", "c", "2", again, 60_000)
    await store.add_turn("bo", "c", "1", hello, 0)
    await store.add_turn("cy", "c", "1", hello, None)
    assert await store.conversation("ana", "c") == hello + again
    assert await store.conversation("bo", "c") == []
    await store.delete_conversations(principal="ana")
    assert [await store.conversation("ana", "c"), await store.conversation("cy", "c")] == [[], hello]
    await store.delete_conversations(until=r.now() + 1)
    assert await store.conversation("cy", "c") == []
