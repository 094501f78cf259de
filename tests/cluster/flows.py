"""The flows that the workers load. Each effect adds a line to the file $WORLD, with the id of its process."""

import asyncio
import os
import signal
import sys
import time
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel

import edgewise as ew
from edgewise.runtime.serving import is_serving
from edgewise.testing import FunctionModel, call


def happen(what):
    with open(os.environ["WORLD"], "a") as file:
        file.write(f"{os.getpid()} {what}\n")


async def gate(name):
    """Holds a run where it is until the test opens the gate."""
    while not Path(os.environ["WORLD"]).with_name(name).exists():
        await asyncio.sleep(0.25)


async def release(order: str) -> None:
    happen(f"release {order}")


@ew.tool(undo=release)
async def reserve(order: str) -> None:
    happen(f"reserve {order}")
    if order.endswith("0"):
        await gate("go")


@ew.tool(effect="read")
async def look(order: str) -> None:
    happen(f"look {order}")
    await gate("go")


@ew.tool
async def ship(order: str) -> None:
    happen(f"ship {order}")


class Receipt(BaseModel):
    order: str
    shipped: bool


@ew.flow
async def fulfil(order: str) -> Receipt:
    await reserve(order)
    await look(order)
    if approved := await ew.review(order, output=bool):
        await ship(order)
    return Receipt(order=order, shipped=approved)


@ew.flow
async def lapse() -> str:
    return await ew.review("anyone?", expires=0.2, default="nobody came")


@ew.tool
async def hog(seconds: float) -> int:
    happen("hog")
    time.sleep(seconds)  # blocks the worker's event loop
    return os.getpid()


@ew.flow
async def blocking(seconds: float) -> int:
    return await hog(seconds)


@ew.tool(effect="read")
async def count(n: int) -> int:
    return n + 1


def counter(request):
    turn, wanted = len(request.messages) // 2, int(request.messages[0].text)
    return call(count, n=turn) if turn < wanted - 1 else f"counted to {wanted}, 注文 and all"


@ew.flow
async def turns(n: int) -> str:
    return await ew.Agent(tools=[count], model=FunctionModel(counter), limits=ew.Limits(turns=n))(str(n))


@ew.flow
async def echo(text: str, times: int = 1) -> str:
    return text * times


@ew.flow
async def broken(secret: str) -> None:
    raise RuntimeError(f"cannot handle {secret}")


@ew.flow
async def poison() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


async def billed(request):
    happen(f"model {time.time()}")
    await gate("go")
    await asyncio.sleep(0.05)
    return ew.Reply(ew.Message("assistant", "ok"), ew.Tokens(0, request.max_tokens))


DEAR = FunctionModel(billed, price=ew.Price(input=0, output=100))
RATIONED = FunctionModel(billed, name="test:rationed", rpm=12)


@ew.flow(model=DEAR, limits=ew.Limits(output_tokens=100))
async def one_cent() -> str:
    return await ew.ask("spend")


@ew.flow(model=RATIONED)
async def rationed() -> str:
    return await ew.ask("hello")


class Speaker:
    async def complete(self, request):
        request.on_text("Half of ")
        happen("spoke")
        await gate("go")
        request.on_text("a sentence.")
        return ew.Reply(ew.Message("assistant", "Half of a sentence."))


@ew.flow(model=ew.Model("test:speaker", provider=Speaker()))
async def speak() -> str:
    return await ew.ask("speak")


@ew.flow(model=ew.Model("test:speaker", provider=Speaker()))
async def look_and_speak() -> str:
    await look("first")
    return await ew.ask("speak")


@ew.flow(model=DEAR, limits=ew.Limits(output_tokens=100))
async def label(text: str) -> str:
    await ew.ask(text)
    await ship(text)
    return text.upper()


def exhausted(request):
    happen("refused")
    raise ew.RateLimited("The day's quota is used up.", retry_after=7200)


@ew.flow(model=FunctionModel(exhausted))
async def over_quota(text: str) -> str:
    return await ew.ask(text)


def only_for_the_caller(pid: int) -> int:
    return {os.getpid(): pid}[pid]


@ew.flow
async def unreadable(pid: Annotated[int, AfterValidator(only_for_the_caller)]) -> None: ...


@ew.flow
async def exits() -> None:
    sys.exit(2)  # as argparse does


@ew.flow
async def serves_strangers() -> bool:
    return is_serving()
