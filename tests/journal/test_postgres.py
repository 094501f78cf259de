import asyncio
import json
import subprocess
import sys
from contextlib import closing

import psycopg
import pytest

import edgewise as ew
from edgewise.cluster.local import free_port
from edgewise.journal import open_store
from edgewise.journal import records as r
from edgewise.journal.postgres import database, writer
from edgewise.journal.postgres.store import PostgresStore
from edgewise.testing import ScriptedModel

NOTE = r.Noted("", 0, "test", "x")
HOLDER = """
import asyncio, sys
from edgewise.journal import open_store, records
async def main():
    await open_store(sys.argv[1]).create("a", "flow", None, records.Noted("", 0, "test", "x"))
    print(await open_store(sys.argv[1]).lock("lock"), flush=True)
    await asyncio.sleep(100)
asyncio.run(main())
"""


async def test_ownership_dies_with_its_process(postgres_url):
    store = open_store(postgres_url)
    with subprocess.Popen([sys.executable, "-c", HOLDER, postgres_url], stdout=subprocess.PIPE) as holder:
        try:
            assert holder.stdout.readline().strip() == b"True"
            with pytest.raises(ew.RunBusy):
                await store.claim("a")
            assert not await store.lock("lock")
        finally:
            holder.kill()
    while (await store.get("a")).status != "paused":
        await asyncio.sleep(0.01)
    assert await store.claim("a")
    assert await store.lock("lock")


async def test_stores_that_start_together_migrate_once(postgres_url):
    stores = [PostgresStore(postgres_url) for _ in range(6)]
    assert await asyncio.gather(*(store.get("a") for store in stores)) == [None] * 6
    for store in stores:
        store.close()
    with psycopg.connect(postgres_url) as db:
        assert db.execute("UPDATE edgewise_store SET format = format + 1").rowcount == 1
    with pytest.raises(ew.StoreError, match="Upgrade"):
        await open_store(postgres_url).get("a")


async def test_commits_across_crashes_of_the_server_land_exactly_once(postgres_server, postgres_url):
    store, crashing = open_store(postgres_url), True

    async def write(id):
        lease, count = await store.create(id, "flow", None, r.Noted("", 0, "test", "0")), 1
        while crashing:
            lease.append(r.Noted("", 0, "test", str(count)))
            await lease.commit()
            count += 1
        await lease.release("done", ew.Usage())
        return [str(n) for n in range(count)]

    await store.get("a")
    writers = asyncio.gather(*map(write, "abcde"))
    for _ in range(2):
        await asyncio.sleep(0.6)
        await asyncio.to_thread(postgres_server.restart, crash=True)
    crashing = False
    assert await writers == [[record.text for record in await store.records(id)] for id in "abcde"]


async def test_a_commit_that_is_sent_twice_lands_once(postgres_url):
    store = open_store(postgres_url)
    lease = await store.create("a", "flow", None, NOTE)
    for _ in range(2):
        lease.appended = 1  # as after a connection that was lost before its reply
        lease.append(NOTE)
        await lease.commit()
        await store.post("a", "once", NOTE)
    assert len(await store.records("a")) == 3


async def test_text_that_postgres_cannot_hold(postgres_url):
    store, odd = open_store(postgres_url), "a\0" + "b" * 10_000
    await store.create("a", "flow", odd, NOTE)
    await store.add_turn(odd, odd, "1", [ew.Message("user", odd)], None)
    assert ((await store.get("a")).principal, await store.get(odd), await store.lock(odd)) == (odd, None, True)
    assert (await store.conversation(odd, odd))[0].text == odd


@pytest.mark.parametrize("url", ["postgresql://u:hunter2@127.0.0.1:{}/db", "postgresql://u:hunter2%zz@127.0.0.1:{}/db"])
async def test_a_wrong_url_fails_at_once_without_its_password(url):
    with pytest.raises(ew.StoreError) as raised:
        await open_store(url.format(free_port())).create("a", "flow", None, NOTE)
    assert "hunter2" not in str(raised.value)


@ew.flow
async def greet(name: str) -> str:
    said = await ew.ask(name, conversation="c", model=ScriptedModel(["hello"]))
    return said + await ew.review("and then?")


async def test_a_copied_store_goes_on_in_postgres(postgres_url, tmp_path, monkeypatch):
    done = await ew.answer((await greet.run("a")).id, "!")
    waiting = await greet.using(principal="ana").run("b")
    command = [sys.executable, "-m", "edgewise", "copy", tmp_path / "runs.db", postgres_url, "--json"]
    assert json.loads(subprocess.check_output(command)) == {"runs": 2, "already_there": 0, "conversation_turns": 2}
    listed = await ew.runs()
    monkeypatch.setenv("EDGEWISE_STORE", postgres_url)
    assert (await ew.runs(), (await ew.get_run(done.id)).trace) == (listed, done.trace)
    assert (await ew.answer(waiting.id, "?")).output == "hello?"
    assert len(await open_store().conversation("ana", "c")) == 2
    assert json.loads(subprocess.check_output(command)) == {"runs": 0, "already_there": 2, "conversation_turns": 0}
    assert (await ew.get_run(waiting.id)).status == "done"


async def test_after_a_restart_an_owner_gets_time_to_take_its_lock_again(postgres_server, postgres_url, monkeypatch):
    monkeypatch.setattr(writer, "PING", 600)  # so the owner never does
    monkeypatch.setattr(database, "GRACE", 2)
    with closing(PostgresStore(postgres_url)) as owner:
        other = open_store(postgres_url)
        await owner.create("a", "flow", None, NOTE)
        assert (await other.get("a")).status == "running"
        await asyncio.to_thread(postgres_server.restart, crash=True)
        with pytest.raises(ew.RunBusy):
            await other.claim("a")
        while (await other.get("a")).status != "paused":
            await asyncio.sleep(0.1)
        assert await other.claim("a")
