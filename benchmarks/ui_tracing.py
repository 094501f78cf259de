"""What tracing adds to each step, with a model and a tool that do nothing.

python benchmarks/ui_tracing.py
"""

import asyncio
import os
import time

from opentelemetry.sdk.trace import TracerProvider

import edgewise as ew
from edgewise import otel
from edgewise.testing import FunctionModel

PAIRS, ROUNDS = 20, 100


@ew.tool(effect="read")
async def echo(number: int) -> int:
    return number


@ew.flow(model=FunctionModel(lambda _: "ok"), limits=ew.Limits(calls=PAIRS, tool_calls=PAIRS))
async def steps() -> None:
    for number in range(PAIRS):
        await ew.ask(str(await echo(number)))


async def main() -> None:
    os.environ["EDGEWISE_STORE"] = "memory"
    provider = TracerProvider()  # with no exporter, whose cost is its own
    modes = {"off": otel.uninstrument, "on": lambda: otel.instrument(provider)}
    times: dict[str, list[float]] = {mode: [] for mode in modes}
    for _ in range(ROUNDS):
        for mode, switch in modes.items():
            switch()
            await steps()
            started = time.process_time()
            await steps()
            times[mode].append(time.process_time() - started)
    for mode, taken in times.items():
        print(f"{mode:3} {sorted(taken)[ROUNDS // 2] / (2 * PAIRS) * 1e6:5.0f} µs of CPU a step (median)")


asyncio.run(main())
