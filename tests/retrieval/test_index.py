"""The one suite that both stores must pass."""

import asyncio
import os
import random
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

from edgewise.retrieval import Index, Repository
from edgewise.retrieval.files import scanning
from edgewise.types.errors import StoreError, UsageError
from tests.retrieval.support import SHOP, HashEmbedder, write


@pytest.fixture
async def index(shop, store):
    async with Index(shop, store=store, embedder=HashEmbedder()) as index:
        yield index


async def paths(index, question, **options):
    return [hit.path for hit in (await index.search(question, **options)).hits]


def many(count):
    pick = random.Random(0)
    vocabulary = [f"w{a}{b}x" for a in "abcdefghijklmnop" for b in "abcdefghijklmnop"]
    return {f"m/{n}.txt": " ".join(pick.choices(vocabulary, k=12)) + f" mark{n}" for n in range(count)}


async def test_search_indexes_first_and_gives_the_lines(index):
    hit = (await index.search("where do we retry with backoff?")).hits[0]
    assert (hit.path, hit.start_line, hit.end_line, hit.symbols) == ("web/retry.ts", 1, 11, ("retryWithBackoff",))
    assert hit.text == SHOP["web/retry.ts"].rstrip()


async def test_code_comes_before_its_tests_unless_they_are_asked_for(index):
    assert (await paths(index, "invoice total"))[0] == "shop/invoices.py"
    assert (await paths(index, "which tests cover the invoice total?"))[0] == "tests/test_invoices.py"


async def test_keywords_find_what_vectors_miss(shop, store):
    class Blind(HashEmbedder):
        async def embed(self, texts, *, query=False):
            return await super().embed(["far" if "Żółw" in text and not query else "near" for text in texts])

    write(shop, many(300) | {"z.py": "def feed(): return Żółw.quietPeriod  # 重试请求"})
    async with Index(shop, store=store, embedder=Blind()) as index:
        await index.update()
        for question in ("żółw", "quiet period", "重试"):
            _, pool = await index._gather(question)
            assert "z.py" in [candidate.chunk.path for candidate in pool.candidates]


async def test_only_changed_content_is_embedded(index, shop):
    sections = [f"# Part {n}\n" + f"Words about topic {n}.\n" * 20 for n in range(4)]
    write(shop, {"guide.md": "".join(sections)})
    assert (await index.update()).added == len(SHOP) + 1
    os.utime(shop / "README.md", (1, 1))
    again = await index.update()
    assert (again.unchanged, again.embedded) == (len(SHOP) + 1, 0)

    write(shop, {"guide.md": "\n\n" + "".join(sections).replace("topic 2", "zebras")})
    edited = await index.update()
    assert (edited.changed, edited.embedded) == (1, 1)
    assert (await index.search("topic 3 part 3")).hits[0].start_line == 66


async def test_an_edit_that_keeps_size_and_time_is_noticed(index, shop):
    await index.update()
    before = (shop / "README.md").stat()
    write(shop, {"README.md": SHOP["README.md"].replace("small", "giant")})
    os.utime(shop / "README.md", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "giant" in (await index.search("readme giant")).hits[0].text


@pytest.mark.skipif(os.name == "nt", reason="needs change times")
@pytest.mark.parametrize(
    "change",
    [
        {"README.md": SHOP["README.md"].replace("small", "giant")},
        {"empty/new.py": "x"},
        {"web/.gitignore": "*"},
        {"../.git/info/exclude": "*.ts"},
        {"logo": "text"},
    ],
)
async def test_a_repository_that_stands_still_is_not_read_again_until_it_changes(shop, monkeypatch, change):
    monkeypatch.setattr(scanning, "SETTLED_NS", 0)
    write(shop, {"web/.gitignore": ".gitignore", "logo": b"\0", "../.git/HEAD": ""})
    (shop / "empty").mkdir()
    await asyncio.sleep(0.02)  # The file system's clock ticks every few milliseconds.
    async with Index(shop, embedder=HashEmbedder()) as index:
        await index.update()
        with monkeypatch.context() as patch:
            patch.delattr(Repository, "load")
            assert (await index.update()).unchanged == len(SHOP)
        before = (shop / "README.md").stat()
        write(shop, change)
        if "README.md" in change:
            os.utime(shop / "README.md", ns=(before.st_atime_ns, before.st_mtime_ns))
        update = await index.update()
    assert update.added + update.changed + update.removed == 1


async def test_files_that_are_deleted_ignored_or_now_binary_are_dropped(index, shop):
    await index.update()
    (shop / "web/retry.ts").unlink()
    write(shop, {".gitignore": "passwords.py", "README.md": b"\0", ".env": "KEY=1"})
    update = await index.update()
    assert update.removed == 3
    assert update.skipped == {"shop/passwords.py": "ignored", "README.md": "binary", ".env": "secret"}
    assert set(await paths(index, "retry password")) == {".gitignore", "shop/invoices.py", "tests/test_invoices.py"}


async def test_many_edits_leave_the_same_results_as_a_fresh_embedded_index(index, shop, tmp_path):
    write(shop, many(60))
    await index.update()
    for n in range(0, 60, 2):
        (shop / f"m/{n}.txt").unlink()
    write(shop, {f"m/{n}.txt": "waax wabx invoice" + " tax" * n for n in range(1, 20, 2)})
    async with Index(shop, store=tmp_path / "fresh", embedder=HashEmbedder()) as fresh:
        got, expected = [await each.search("invoice tax waax mark 2") for each in (index, fresh)]
    assert [hit.path for hit in got.hits] == [hit.path for hit in expected.hits]
    assert got.signals == pytest.approx(expected.signals, abs=0.02)


async def test_a_new_embedding_model_rebuilds_the_index(index, shop, store):
    await index.update()
    async with Index(shop, store=store, embedder=HashEmbedder("other", 32)) as other:
        update = await other.update()
        assert update.rebuilt and update.added == len(SHOP)
        assert (await paths(other, "verify password"))[0] == "shop/passwords.py"
    with pytest.raises(StoreError, match="built as"):
        await index.search("verify password", update=False)


async def test_a_model_that_changes_size_under_one_name_is_refused_until_a_rebuild(index):
    await index.update()
    index.embedder.dimensions = 32
    with pytest.raises(StoreError, match="rebuild=True"):
        await index.search("password")
    assert (await index.update(rebuild=True)).rebuilt
    assert await paths(index, "password")


KILLED = """
import asyncio, itertools, sys, time
from edgewise.retrieval import Index
from edgewise.retrieval.stores import postgres, sqlite, protocol as store
from tests.retrieval.support import HashEmbedder

def stall_inside_the_second_transaction(entry, rows=itertools.count()):
    if next(rows) == 100:
        print("stalled", flush=True)
        time.sleep(100)
    return store.columns(entry)

postgres.columns = sqlite.columns = stall_inside_the_second_transaction
asyncio.run(Index(sys.argv[1], store=sys.argv[2], embedder=HashEmbedder()).update())
"""


async def test_a_kill_in_mid_write_keeps_finished_files_and_nothing_else(index, shop, store):
    write(shop, many(200))
    command = [sys.executable, "-c", KILLED, shop, store]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "stalled\n"
        process.kill()
    update = await index.update()
    assert (update.unchanged, update.added, update.embedded) == (64, 141, 141)
    assert (await index._gather("mark"))[1].frequencies == {"mark": 200}


async def test_progress_counts_up_to_the_total(index, shop):
    write(shop, many(150))
    seen = []
    await index.update(progress=seen.append)
    assert [(step.done, step.total) for step in seen] == [(64, 155), (128, 155), (155, 155)]


async def test_concurrent_updates_store_each_chunk_once(index, shop, store):
    write(shop, many(150))
    async with Index(shop, store=store, embedder=HashEmbedder()) as other:
        await asyncio.gather(*(each.search("mark") for each in (index, other, index, other)))
    _, pool = await index._gather("mark")
    assert (pool.chunks, pool.frequencies) == (155, {"mark": 150})
    assert len(index.embedder.passages) <= 155


async def test_a_search_sees_what_another_index_object_wrote(index, shop, store):
    await index.search("password")
    write(shop, {"zoo.py": "def feed_zebra(): ..."})
    async with Index(shop, store=store, embedder=HashEmbedder()) as other:
        await other.update()
    assert (await paths(index, "feed zebra", update=False))[0] == "zoo.py"


async def test_repositories_of_one_name_stay_apart(index, store, tmp_path):
    await index.update()
    twin = write(tmp_path / "elsewhere" / "shop", {"only.py": "password = 1"})
    async with Index(twin, store=store, embedder=HashEmbedder()) as other:
        assert await paths(other, "password") == ["only.py"]
        await other.drop()
        with pytest.raises(StoreError, match=r"update\(\)"):
            await other.search("password", update=False)
    assert (await index.update()).unchanged == len(SHOP)


@pytest.mark.parametrize(
    "question", ['"a" OR NEAR(b* -c:', "'; DROP TABLE x; -- %s {}", "a & !(b | \\", "???", "\0\ud800"]
)
async def test_a_question_is_only_ever_text(index, shop, question):
    write(shop, {"it's \\ 100%.txt": "tab\there \\N ' \" {x}"})
    assert "it's \\ 100%.txt" in await paths(index, question)


async def test_an_empty_repository_has_no_hits_and_no_confidence(tmp_path, store):
    async with Index(write(tmp_path / "empty", {"blank.py": "\n"}), store=store, embedder=HashEmbedder()) as index:
        results = await index.search("anything")
    assert (results.hits, results.confidence) == ([], 0)


async def test_bad_arguments_are_named(shop):
    index = Index(shop, embedder=HashEmbedder())
    for question, limit, problem in [(" ", 8, "question"), ("x" * 3000, 8, "question"), ("x", 0, "limit")]:
        with pytest.raises(UsageError, match=problem):
            await index.search(question, limit=limit)
    with pytest.raises(UsageError, match="mysql"):
        Index(shop, store="mysql://127.0.0.1/x")


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX modes")
async def test_the_embedded_index_is_private_and_outside_the_repository(shop, tmp_path):
    before = set(shop.rglob("*"))
    async with Index(shop, embedder=HashEmbedder()) as index:
        await index.update()
        assert {file.stat().st_mode & 0o777 for file in (tmp_path / "default-index").iterdir()} == {0o600}
    assert set(shop.rglob("*")) == before


async def test_postgres_searches_by_hnsw_and_outlives_a_restart(shop, pgvector_url, postgres_server, monkeypatch):
    monkeypatch.setenv("PGOPTIONS", "-c enable_sort=off")  # So few rows are quicker to sort.
    write(shop, many(300))
    async with Index(shop, store=pgvector_url, embedder=HashEmbedder()) as index:
        await index.update()
        postgres_server.stop()
        with pytest.raises(StoreError, match="Postgres"):
            await index.search("verify password")
        postgres_server.start()
        await index.update()
        postgres_server.restart()
        assert (await paths(index, "verify password"))[0] == "shop/passwords.py"
    scans = "SELECT idx_scan FROM pg_stat_user_indexes WHERE pg_get_indexdef(indexrelid) LIKE '%USING hnsw%'"
    with psycopg.connect(pgvector_url, autocommit=True) as db:
        async with asyncio.timeout(10):  # A connection reports its statistics as it closes.
            while not db.execute(scans).fetchone()[0]:
                await asyncio.sleep(0.05)
