import asyncio
import os
import sqlite3
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import edgewise as ew
from edgewise.journal import close_stores, open_store
from edgewise.journal.sqlite import syncer

PROGRAM = """
import asyncio, sys, edgewise as ew

@ew.tool
async def step(n: int) -> int:
    if sys.argv[1] == "hang":
        print("inside", flush=True)
        await asyncio.sleep(60)
    return n + 1

@ew.flow
async def count(n: int) -> int:
    return await step(await step(n))

async def many():
    assert await asyncio.gather(*(count(n) for n in range(25))) == list(range(2, 27))

asyncio.run(count.using(id="held")(0) if sys.argv[1] == "hang" else many())
"""


@ew.flow
async def double(n: int) -> int:
    return n * 2


async def test_processes_share_a_new_file():
    children = [subprocess.Popen([sys.executable, "-c", PROGRAM, "many"]) for _ in range(4)]
    assert [child.wait() for child in children] == [0] * 4
    assert len(await ew.runs(status="done", limit=1000)) == 100


def test_threads_with_their_own_loops_share_a_store():
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda n: asyncio.run(double(n)), range(40))) == list(range(0, 80, 2))


async def test_a_run_is_free_the_moment_its_process_dies():
    with subprocess.Popen([sys.executable, "-c", PROGRAM, "hang"], stdout=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            with pytest.raises(ew.RunBusy):
                await open_store().claim("held")
        finally:
            child.kill()
    assert (await open_store().get("held")).status == "paused"
    assert await open_store().claim("held")


async def test_the_default_store_is_private_and_ignored_by_git(tmp_path, monkeypatch):
    monkeypatch.delenv("EDGEWISE_STORE")
    monkeypatch.chdir(tmp_path)
    await double(1)
    folder = tmp_path / ".edgewise"
    assert (folder / ".gitignore").read_text() == "*\n"
    if os.name == "posix":
        assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [folder, *folder.glob("runs.db*")]} == {0}


async def test_a_write_starts_only_after_its_record_is_synced(monkeypatch):
    events = []
    monkeypatch.setattr(syncer, "_sync", lambda file: events.append("sync"))

    @ew.flow
    async def work() -> None:
        await ew.tool(effect="read")(lambda: events.append("read"))()
        await ew.tool(lambda: events.append("write"))()

    await work()
    assert events == ["read", "sync", "write", "sync"]


@pytest.mark.parametrize(
    ("setup", "cause"),
    [
        ("CREATE TABLE customers (id)", "other program's database"),
        ("PRAGMA user_version=99", "Upgrade edgewise"),
        (None, "corrupt"),
    ],
)
async def test_a_file_that_is_not_our_store_is_left_alone(tmp_path, setup, cause):
    path = tmp_path / "runs.db"
    if setup:
        with closing(sqlite3.connect(path)) as db:
            db.execute(setup)
    else:
        path.write_bytes(b"not a database " * 500)
    before = path.read_bytes()
    with pytest.raises(ew.StoreError, match=cause):
        await double(1)
    assert path.read_bytes() == before


async def test_a_read_only_store_says_so_and_keeps_its_runs():
    await double.using(id="kept")(1)
    open_store().read("PRAGMA query_only=ON")
    with pytest.raises(ew.StoreError, match=r"readonly.*writable"):
        await double(2)
    assert (await ew.get_run("kept")).output == 2


async def test_a_full_disk_stops_the_run_and_loses_nothing():
    ran = []

    @ew.tool(effect="read")
    async def fetch(n: int) -> str:
        ran.append(n)
        return "x" * 20_000

    @ew.flow
    async def collect() -> int:
        for n in range(10):
            try:
                await fetch(n)
            except Exception:
                ran.append("swallowed")
        return 10

    [(pages,)] = open_store().read("PRAGMA page_count")
    open_store().read(f"PRAGMA max_page_count={pages + 20}")
    with pytest.raises(ew.StoreError, match="disk is full"):
        await collect.using(id="a")()
    in_flight = ran.pop()
    assert 0 < in_flight < 9
    close_stores()
    assert await collect.using(id="a")() == 10
    assert ran == list(range(10))


async def test_a_start_that_is_cancelled_while_it_shares_a_commit_leaves_no_run_held():
    @ew.flow
    async def nap() -> None:
        await asyncio.sleep(60)

    others = [asyncio.create_task(nap()) for _ in range(2)]
    await asyncio.sleep(0.01)
    for passes in range(1, 4):  # before the commit, just after it, and once the run is under way
        task = asyncio.create_task(double.using(id=f"cut{passes}")(1))
        for _ in range(passes):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert await double.using(id=f"cut{passes}")(1) == 2
    for task in others:
        task.cancel()
    await asyncio.wait(others)
    assert await ew.runs(status="running") == []


def test_closing_waits_for_another_threads_transaction():
    store = open_store()
    with store.transaction() as db:
        (closing := threading.Thread(target=close_stores)).start()
        closing.join(0.05)
        assert db.execute("SELECT count(*) FROM runs").fetchone() == (0,)
    closing.join()
