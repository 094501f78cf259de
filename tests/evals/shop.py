"""Flows for the tests, on a model that does what its prompt lists."""

import edgewise as ew
from edgewise.testing import FunctionModel, call

PRICE = ew.Price(input=10, output=10)
paid: list[str] = []


@ew.tool(effect="read")
async def look(order: str) -> dict:
    if order == "missing":
        raise ew.ToolError("No such order.")
    return {"id": order, "doc": "kb-7"}


@ew.tool
async def pay(order: str) -> str:
    paid.append(order)
    return "paid"


@ew.tool(approval=True)
async def void(order: str) -> str:
    return "voided"


def obey(request):
    """The prompt "look a; pay a; Done" makes two calls, and then answers."""
    step = request.messages[0].text.split("; ")[sum(message.role == "assistant" for message in request.messages)]
    name, _, order = step.partition(" ")
    return call(name, order=order) if name in ("look", "pay", "void") else step


def model(respond=obey, **settings):
    return FunctionModel(respond, price=PRICE, **settings)


LIMITS = ew.Limits(output_tokens=50)
agent = ew.Agent(name="clerk", tools=[look, pay, void], model=model(), limits=LIMITS)
