"""Many concurrent agent runs against a loopback server that enforces a tokens-per-minute limit.

    python -m benchmarks.rate_limit [--told headers|tpm|nothing] [--charge usage|cap] [--window bucket|fixed|sliding]

It reports how many runs finished, how much of the limit they used, and how many requests were rejected.
"""

import argparse
import asyncio
import json
import math
import os
import random
import time
from typing import Any

from aiohttp import web

import edgewise as ew
from tests.models.simulation import Allowance

TURNS = 3  # model calls in a run


class Provider:
    """Charges a request when it arrives, as hosted providers do."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.allowance = options, Allowance(options.tpm, options.window)
        self.last = 0.0
        self.requests = self.rejected = self.charged = 0
        self.random = random.Random(0)

    async def complete(self, request: web.Request) -> web.Response:
        raw, now = await request.read(), time.monotonic()
        body = json.loads(raw)
        self.allowance.advance(now)
        self.requests += 1
        usage = {"prompt_tokens": len(raw) // 4, "completion_tokens": self.random.randint(20, 120)}
        output = body["max_tokens"] if self.options.charge == "cap" else usage["completion_tokens"]
        cost = usage["prompt_tokens"] + output
        taken = self.allowance.take(cost)
        headers = self.allowance.headers() if self.options.told == "headers" else {}
        if not taken:
            self.rejected += 1
            headers["retry-after"] = str(math.ceil(self.allowance.seconds_until(cost)))
            return web.json_response({"error": {"message": "Too many tokens."}}, status=429, headers=headers)
        self.charged, self.last = self.charged + cost, now
        await asyncio.sleep(self.random.uniform(0.2, 1.0))
        choice = {"message": reply(body["messages"]), "finish_reason": "stop"}
        return web.json_response({"choices": [choice], "usage": usage}, headers=headers)


def reply(messages: list[dict[str, Any]]) -> dict[str, Any]:
    page = sum(message["role"] == "tool" for message in messages) + 1
    if page == TURNS:
        return {"content": "Done."}
    return {"tool_calls": [{"id": f"c{page}", "function": {"name": "read_page", "arguments": f'{{"page": {page}}}'}}]}


@ew.tool(effect="read")
async def read_page(page: int) -> str:
    """Read one page of the report."""
    return f"Page {page}. " + "Sales rose. " * 40


async def main(options: argparse.Namespace) -> None:
    provider = Provider(options)
    app = web.Application()
    app.router.add_post("/v1/chat/completions", provider.complete)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    model = ew.Model("chat:mock", base_url=url, api_key="", tpm=options.tpm if options.told == "tpm" else None)
    agent = ew.Agent(model=model, tools=[read_page])
    runs = await asyncio.gather(*(agent(f"Sum up report {n}.") for n in range(options.runs)), return_exceptions=True)
    await runner.cleanup()
    used = provider.allowance.share(provider.charged, provider.last)
    print(
        f"{runs.count('Done.')} of {options.runs} runs finished in {provider.last - provider.allowance.first:.0f} s,"
        f" used {used:.1%} of the limit, and had {provider.rejected} of"
        f" {provider.requests} requests rejected ({provider.rejected / provider.requests:.1%})"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--tpm", type=int, default=90_000)
    parser.add_argument("--told", choices=["headers", "tpm", "nothing"], default="headers", help="how we learn it")
    parser.add_argument("--charge", choices=["usage", "cap"], default="usage", help="what counts as output")
    parser.add_argument("--window", choices=["bucket", "fixed", "sliding"], default="bucket")
    os.environ["EDGEWISE_STORE"] = "memory"
    asyncio.run(main(parser.parse_args()))
