"""Time and memory of `edgewise batch` on examples/tickets.py, with the SQLite journal on.

    python benchmarks/batch.py --rows 800 --delay 1.6
    python benchmarks/batch.py --rows 10000 100000 [--format sqlite] [--again]

The model is a Chat Completions mock on loopback, served by this process. The command is a child process at its default
settings, and is timed from its start to its exit.
"""

import argparse
import asyncio
import csv
import json
import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from aiohttp import web

FLOW = f"{Path(__file__).resolve().parent.parent / 'examples' / 'tickets.py'}:classify"
CHOICE = {"message": {"role": "assistant", "content": '{"value": "card_arrival"}'}, "finish_reason": "stop"}
REPLY = json.dumps({"choices": [CHOICE], "usage": {"prompt_tokens": 120, "completion_tokens": 8}}).encode()


def make_input(folder: Path, kind: str, count: int) -> list[str]:
    """The arguments that name it."""
    path, header = folder / f"tickets.{kind}", ("id", "text")
    rows = ((n, f"I ordered card number {n} two weeks ago, and it still has not come.") for n in range(count))
    if kind == "sqlite":
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("CREATE TABLE tickets (id INTEGER PRIMARY KEY, text TEXT, category TEXT)")
            db.executemany("INSERT INTO tickets VALUES (?, ?, NULL)", rows)
        return [str(path), "--table", "tickets"]
    if kind == "xlsx":
        from edgewise.batch.files.workbook import write_workbook

        write_workbook(path, header, rows)
    else:
        with path.open("w", newline="") as file:
            if kind == "csv":
                csv.writer(file).writerows([header, *rows])
            else:
                file.writelines(json.dumps(dict(zip(header, row, strict=True))) + "\n" for row in rows)
    return [str(path), "--out", str(folder / f"out.{kind}")]


def measure(arguments: list[str], env: dict[str, str]) -> str:
    command = [sys.executable, "-m", "edgewise", "batch", FLOW, *arguments, "--key", "id", "--into", "category"]
    began = time.perf_counter()
    with subprocess.Popen([*command, "--json"], env=env, stdout=subprocess.PIPE) as child:
        report = json.load(child.stdout)
        _, status, used = os.wait4(child.pid, 0)
    seconds, cpu = time.perf_counter() - began, used.ru_utime + used.ru_stime
    if status or report["done"] + report["kept"] != report["rows"]:
        sys.exit(f"The job did not finish: {str(report)[:500]}")
    megabytes = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return (
        f"{report['rows']:,} rows, {report['usage']['calls']:,} calls: {seconds:.1f} s, "
        f"{report['rows'] / seconds:,.0f} rows/s, {cpu / report['rows'] * 1000:.2f} ms of CPU a row, {megabytes:.0f} MB"
    )


async def main(options: argparse.Namespace) -> None:
    async def complete(request: web.BaseRequest) -> web.Response:
        await request.read()
        if options.delay:
            await asyncio.sleep(options.delay)
        return web.Response(body=REPLY, content_type="application/json")

    listener = socket.create_server(("127.0.0.1", 0))
    server = await asyncio.get_running_loop().create_server(web.Server(complete, access_log=None), sock=listener)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
    for count in options.rows:
        with tempfile.TemporaryDirectory() as folder:
            env = {name: value for name, value in os.environ.items() if not name.startswith("EDGEWISE_")}
            env |= {"EDGEWISE_MODEL": "chat:mock", "EDGEWISE_BASE_URL": url, "EDGEWISE_STORE": f"{folder}/runs.db"}
            arguments = make_input(Path(folder), options.format, count)
            for _ in range(1 + options.again):
                print(await asyncio.to_thread(measure, arguments, env), flush=True)
    server.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000])
    parser.add_argument("--delay", type=float, default=0, help="seconds that the mock takes for a call")
    parser.add_argument("--format", choices=["csv", "jsonl", "xlsx", "sqlite"], default="csv")
    parser.add_argument("--again", action="store_true", help="also time a second run, in which every row is kept")
    asyncio.run(main(parser.parse_args()))
