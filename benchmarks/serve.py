"""What `edgewise serve` adds to a call, and how it holds up under many clients.

    python benchmarks/serve.py latency [--requests 1000]
    python benchmarks/serve.py load [--clients 500] [--each 6] [--stream]

The server is a process of its own, with a token, on a SQLite file. The flow makes one model call, over HTTP, to a
stand-in provider in this process.
"""

import argparse
import asyncio
import json
import os
import secrets
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import uvloop
from aiohttp import web

import edgewise as ew

USAGE = {"prompt_tokens": 20, "completion_tokens": 20}
WORDS = ["word "] * 20


@ew.flow
async def answer(question: str) -> str:
    return await ew.ask(question, limits=ew.Limits(input_tokens=200_000))


@asynccontextmanager
async def provider(delay: float) -> AsyncIterator[str]:
    async def complete(request: web.Request) -> web.Response:
        streamed = (await request.json()).get("stream")
        await asyncio.sleep(delay)
        if not streamed:
            choice = {"message": {"role": "assistant", "content": "".join(WORDS)}, "finish_reason": "stop"}
            return web.json_response({"choices": [choice], "usage": USAGE})
        chunks = [{"choices": [{"delta": {"content": word}}]} for word in WORDS]
        chunks.append({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": USAGE})
        text = "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"])
        return web.Response(text=text, content_type="text/event-stream")

    app = web.Application()
    app.router.add_post("/chat/completions", complete)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


@asynccontextmanager
async def served(delay: float) -> AsyncIterator[aiohttp.ClientSession]:
    with tempfile.TemporaryDirectory() as folder:
        token, tokens = secrets.token_urlsafe(), Path(folder, "tokens.json")
        tokens.write_text(json.dumps({"bench": {"token": token}}))
        async with provider(delay) as base_url:
            os.environ.update(EDGEWISE_MODEL="chat:stand-in", EDGEWISE_BASE_URL=base_url)
            os.environ["EDGEWISE_STORE"] = f"{folder}/direct.db"
            server = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "edgewise", "serve", __file__, "--port", "0", "--tokens", tokens, "--json"),
                env=os.environ | {"EDGEWISE_STORE": f"{folder}/served.db"},
                stdout=asyncio.subprocess.PIPE,
            )
            try:
                url, headers = json.loads(await server.stdout.readline())["url"], {"Authorization": f"Bearer {token}"}
                async with aiohttp.ClientSession(url, headers=headers, connector=aiohttp.TCPConnector(limit=0)) as http:
                    yield http
            finally:
                server.terminate()
                await server.wait()


async def latency(requests: int) -> None:
    async with served(delay=0) as http:

        async def post(path: str, body: dict) -> None:
            async with http.post(path, json=body, raise_for_status=True) as reply:
                await reply.read()

        ways = {
            "direct": answer,
            "/flows": lambda text: post("/flows/answer", {"question": text}),
            "/v1": lambda text: post(
                "/v1/chat/completions", {"model": "answer", "messages": [{"role": "user", "content": text}]}
            ),
        }
        for size in (100, 100_000):
            times: dict[str, list[float]] = {name: [] for name in ways}
            for _ in range(requests + 20):
                for name, way in ways.items():  # in turn, so that the machine's noise falls on all alike
                    started = time.perf_counter()
                    await way("x" * size)
                    times[name].append((time.perf_counter() - started) * 1000)
            medians = {name: statistics.median(each[20:]) for name, each in times.items()}
            for name, median in medians.items():
                print(
                    f"{size:>7} characters  {name:7} median {median:5.2f} ms, {median - medians['direct']:+.2f} added"
                )


async def load(clients: int, each: int, stream: bool) -> None:
    outcomes, times = Counter[str](), []
    headers = {"Accept": "text/event-stream"} if stream else {}
    async with served(delay=0.5) as http:

        async def client() -> None:
            for _ in range(each):
                started = time.perf_counter()
                try:
                    async with http.post("/flows/answer", json={"question": "Why?"}, headers=headers) as reply:
                        run = json.loads((await reply.text()).rpartition("data: ")[2])
                    outcomes["right" if run.get("output") == "".join(WORDS) else f"wrong, {reply.status}"] += 1
                except (aiohttp.ClientError, ValueError) as error:
                    outcomes[type(error).__name__] += 1
                times.append(time.perf_counter() - started)

        started = time.perf_counter()
        await asyncio.gather(*(client() for _ in range(clients)))
        rate = len(times) / (time.perf_counter() - started)
    cuts = statistics.quantiles(times, n=100)
    print(f"{clients} clients, on a provider that takes 0.5 s: {dict(outcomes)}")
    print(f"{rate:.0f} requests a second, median {cuts[49]:.2f} s, 99th percentile {cuts[98]:.2f} s")
    if outcomes.keys() != {"right"}:
        sys.exit(1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["latency", "load"])
    parser.add_argument("--requests", type=int, default=1000)
    parser.add_argument("--clients", type=int, default=500)
    parser.add_argument("--each", type=int, default=6)
    parser.add_argument("--stream", action="store_true")
    given = parser.parse_args()
    # The server runs on uvloop, so the direct calls do too.
    uvloop.run(latency(given.requests) if given.what == "latency" else load(given.clients, given.each, given.stream))
