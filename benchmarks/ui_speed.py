"""How fast the viewer's pages load on a large store, over HTTP and in Chromium.

    python benchmarks/ui_speed.py STORE [RUNS]

STORE is a SQLite path or a Postgres URL. If it has no runs, it is first filled with RUNS of them, 100,000 by default.
"""

import asyncio
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import time
import urllib.request

from msgspec import Raw
from playwright.sync_api import sync_playwright

import edgewise as ew
from edgewise.journal import open_store
from edgewise.journal import records as r
from edgewise.testing import FunctionModel, call

FLOWS = [f"flow_{number}" for number in range(12)]
TURNS = 500  # each is a model call and a tool call
PAGES = {
    "list": "",
    "list, rarest flow": "?flow=rare",
    "list, failed in a day": "?status=failed&since=24h",
    "list, old page": "?before=run-500",
    "list, nothing matches": "?until=2001-01-01",
    "inbox": "inbox",
    "1,000 steps": "runs/long",
    "its last request": f"runs/long?step={2 * TURNS + 1}&view=panel",
}


@ew.tool(effect="read")
async def read_page(number: int) -> str:
    return f"Page {number}. " + "Some words. " * 20


def respond(request):
    turn = len(request.messages) // 2
    return call(read_page, number=turn) if turn < TURNS else "Done."


async def fill(count: int) -> None:
    store, dice, now = open_store(), random.Random(1), r.now()
    if await store.names():
        return

    async def add(number: int) -> None:
        args = Raw(r.encode({"order_id": f"AB-{number}", "message": "Why was I charged twice? " * dice.randint(1, 9)}))
        name = "rare" if number < 3 else dice.choices(FLOWS, [1 / (rank + 1) for rank in range(len(FLOWS))])[0]
        first = r.Started("", now - (count - number) * 25_000, "flow", args)
        lease, fate = await store.create(f"run-{number}", name, f"user-{number % 500}", first), dice.random()
        status = "waiting" if fate < 0.002 else "failed" if fate < 0.03 else "done"
        asked = (f"run-{number}:q1",) * (status == "waiting")
        for id in asked:
            lease.append(r.Asked("0", first.at, id, "review", args, {"type": "string"}))
        lease.append(r.Ended("", first.at + 900, status, questions=asked))
        await lease.release(status, ew.Usage(2, 900, 120, dice.lognormvariate(-6, 1)))

    for first in range(0, count, 200):
        await asyncio.gather(*map(add, range(first, min(first + 200, count))))
    model = FunctionModel(respond, price=ew.Price(input=1, output=5))
    limits = ew.Limits(turns=TURNS + 1, calls=TURNS + 1, usd=50)
    await ew.Agent(tools=[read_page], model=model, limits=limits).using(id="long")("Read every page.")


def over_http(url: str) -> float:
    started = time.perf_counter()
    with urllib.request.urlopen(url) as response:
        response.read()
    return (time.perf_counter() - started) * 1000


def in_browser(page, url: str) -> float:
    """From the start of the navigation until the page is both loaded and painted."""
    page.goto("about:blank")
    page.goto(url)
    return page.evaluate("""new Promise(done => new PerformanceObserver(seen => done(Math.max(
        seen.getEntries().at(-1).startTime, performance.getEntriesByType("navigation")[0].loadEventStart,
    ))).observe({type: "paint", buffered: true}))""")


def main(store: str, count: str = "100000") -> None:
    os.environ["EDGEWISE_STORE"] = store
    asyncio.run(fill(int(count)))
    command = [sys.executable, "-m", "edgewise", "ui", "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server, sync_playwright() as playwright:
        try:
            base = json.loads(server.stdout.readline())["url"]
            flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
            page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
            print(f"{'ms':24}{'first':>8}{'median':>8}{'Chromium':>10}")
            for name, path in PAGES.items():
                page.goto("about:blank")
                times = [over_http(base + path) for _ in range(11)]
                shown = statistics.median(in_browser(page, base + path) for _ in range(5))
                print(f"{name:24}{times[0]:8.0f}{statistics.median(times):8.0f}{shown:10.0f}")
        finally:
            server.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
