"""Flows for tests that stop the server. While the file `hold` exists, the model's second reply and `slow` wait."""

import asyncio
import os
from pathlib import Path

import edgewise as ew
from edgewise.testing import FunctionModel


def log(line: str) -> None:
    with open("log", "a") as file:
        file.write(f"{line}\n")


async def held(name: str) -> None:
    log(name)
    while Path("hold").exists():
        await asyncio.sleep(0.05)


async def respond(request):
    text = request.messages[-1].text
    await held(text) if text.startswith("second") else log(text)
    return text


@ew.tool
async def charge(n: int) -> int:
    log(f"charge {n}")
    print("charged")
    return n


@ew.tool
async def slow() -> None:
    await held("slow")


@ew.flow(model=FunctionModel(respond))
async def order(n: int) -> str:
    await ew.ask(f"first {n}")
    await charge(n)
    return await ew.ask(f"second {n}")


@ew.flow
async def approve(n: int) -> int:
    return await charge(await ew.review(n, output=int))


@ew.flow
async def write() -> int:
    await slow()
    return await charge(-1)


@ew.flow
async def fatal() -> None:
    while not Path("die").exists():
        await asyncio.sleep(0.05)
    await asyncio.sleep(0.5)  # for the server to start, and to take up the other runs
    os._exit(9)
