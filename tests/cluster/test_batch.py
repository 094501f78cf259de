"""`edgewise batch`, with its rows driven by workers."""

import asyncio
import csv
import json
import subprocess
import sys

import pytest

from tests.cluster import flows

TEXTS = [f"row{n}" for n in range(12)]


@pytest.fixture
def rows(tmp_path):
    (path := tmp_path / "rows.csv").write_text("id,text\n" + "".join(f"{n},{text}\n" for n, text in enumerate(TEXTS)))
    return path


async def batch(flow, rows, *options):
    command = [sys.executable, "-m", "edgewise", "batch", f"{flows.__file__}:{flow}", rows, "--key", "id"]
    done = await asyncio.to_thread(subprocess.run, [*command, "--into", "out", "--json", *options], stdout=-1)
    return done.returncode, json.loads(done.stdout)


async def test_a_cap_holds_across_workers_and_two_copies_pay_once(cluster, rows):
    workers = [cluster.worker("--concurrency", "2") for _ in range(2)]
    job = asyncio.create_task(batch("label", rows, "--max-usd", "0.055"))
    await cluster.until(lambda: all(cluster.effects("model", worker.pid) for worker in workers))
    cluster.open()
    status, capped = await job
    assert (status, capped["done"], capped["failed"], len(cluster.effects("model"))) == (1, 5, 0, 5)
    assert capped["usage"]["usd"] == pytest.approx(0.05)
    assert "--max-usd" in capped["stopped"]

    copies = await asyncio.gather(*(batch("label", rows, "--max-usd", "1") for _ in range(2)))
    assert sorted((status, report["done"], report["usage"]["calls"]) for status, report in copies) == [
        (0, 0, 0),
        (0, 7, 7),
    ]
    assert [row["out"] for row in csv.DictReader(rows.read_text().splitlines())] == [text.upper() for text in TEXTS]
    assert sorted(cluster.effects("ship")) == sorted(f"ship {text}" for text in TEXTS)
    assert sum(len(cluster.effects("model", worker.pid)) for worker in workers) == len(cluster.effects("model")) == 12


async def test_a_spent_quota_stops_the_job_at_once(cluster, rows):
    cluster.worker()
    status, report = await batch("over_quota", rows, "--concurrency", "1")
    assert (status, report["failed"], cluster.effects()) == (1, 1, ["refused"])
    assert "quota" in report["stopped"]
