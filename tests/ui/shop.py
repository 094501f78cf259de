"""Flows at the top of a module, so that a server can load them and `edgewise resume` can find them."""

from typing import Literal

from pydantic import BaseModel, Field, field_validator

import edgewise as ew
from edgewise.testing import FunctionModel, call


class Verdict(BaseModel):
    reply: str
    tone: Literal["plain", "sorry"] = "plain"
    credit: int | None = Field(None, le=50)

    @field_validator("reply")
    @classmethod
    def polite(cls, reply):
        if "idiot" in reply:
            raise ValueError("be polite")
        return reply


@ew.tool(effect="read")
async def lookup(order: str) -> str:
    return f"found {order}"


@ew.tool(approval=True)
async def refund(order: str) -> str:
    """Pay an order back."""
    return f"refunded {order}"


@ew.tool
async def charge(cents: int) -> int:
    raise ConnectionError("the bank hung up at db://secret-host")


def respond(request):
    said = request.messages[-1]
    if not request.setup.tools:
        return said.text if request.setup.output else "Drafted."
    return said.text if said.role == "tool" else call(refund, order=said.text)


MODEL = FunctionModel(respond, price=ew.Price(input=1, output=2))
clerk = ew.Agent(name="clerk", instructions="House rules.", tools=[lookup, refund], limits=ew.Limits(turns=3))


@ew.flow
async def moderate(post: str) -> Verdict:
    return await ew.review(post, output=Verdict)


@ew.flow
async def pay(cents: int) -> int:
    return await charge(cents)


@ew.flow(model=MODEL, limits=ew.Limits(usd=0.5))
async def ticket(kind: str, order: str) -> str:
    match await ew.ask(kind, output=Literal["explain", "apologise", "change"]):
        case "explain":
            return await ew.ask(order, instructions="Explain.")
        case "apologise":
            return await ew.ask(order, instructions="Apologise.")
        case "change":
            return await clerk(order)


FLOWS = [moderate, pay, ticket]
