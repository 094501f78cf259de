"""Tokens a second on the embedded engine, reading a prompt and writing a reply.

EDGEWISE_LOCAL_THREADS=1 python benchmarks/local_speed.py HuggingFaceTB/SmolLM3-3B
"""

import asyncio
import sys
import time

from edgewise.models.local import LocalProvider
from edgewise.models.provider import Request, Setup
from edgewise.types.messages import Message


async def measure(provider: LocalProvider) -> None:
    await provider.load()
    arrivals: list[float] = []
    request = Request(
        Setup(),
        [Message("user", "Tell a long story about these: " + "a fox, a river and a lantern, " * 20)],
        max_tokens=48,
        settings={"ignore_eos": True},
        on_text=lambda text: arrivals.append(time.perf_counter()),
    )
    started = time.perf_counter()
    tokens = (await provider.complete(request)).tokens
    assert tokens
    reading, writing = arrivals[0] - started, arrivals[-1] - arrivals[0]
    print(f"reads {tokens.input / reading:.0f} and writes {(tokens.output - 1) / writing:.1f} tokens a second")


if __name__ == "__main__":
    asyncio.run(measure(LocalProvider(sys.argv[1])))
