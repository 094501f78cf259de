"""A flow for the command's tests. Its model logs each call to CALLS, and sends itself SIGNAL at the text AT."""

import asyncio
import os
from typing import Literal

import edgewise as ew
from edgewise.testing import FunctionModel


async def respond(request):
    text = request.messages[0].text
    with open(os.environ["CALLS"], "a") as log:
        print(text, file=log)
    print("noise")
    if text == os.environ.get("AT"):
        os.kill(os.getpid(), int(os.environ["SIGNAL"]))
    await asyncio.sleep(0.002)
    return text.split()[0]


@ew.flow(model=FunctionModel(respond, price=ew.Price(input=1, output=2)))
async def first_word(text: str) -> Literal["card", "refund", "hello"]:
    if text == "unsure":
        return await ew.review(text, output=Literal["card"])
    return await ew.ask(text, output=Literal["card", "refund", "hello"])
