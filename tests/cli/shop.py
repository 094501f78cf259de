"""Flows for the command line's tests."""

import os

import edgewise as ew
from edgewise.testing import FunctionModel, call


async def unsend(to: str) -> None:
    print(f"unsent {to}")


@ew.tool(undo=unsend)
async def send(to: str) -> None:
    print(f"sent {to}")


@ew.tool(approval=True)
async def refund(amount: int) -> int:
    with open(os.environ["EDGEWISE_STORE"] + ".refunds", "a") as file:
        print(amount, file=file)
    return amount


model = FunctionModel(
    lambda request: "Refunded \x1b[2J." if len(request.messages) > 1 else call(refund, amount=5),
    price=ew.Price(input=1, output=1),
)


@ew.flow
async def add(label: str, numbers: list[int], scale: float = 1) -> dict[str, float]:
    print("noise")
    return {label: sum(numbers) * scale}


@ew.flow(model=model)
async def support(to: str) -> str:
    await send(to)
    return await ew.Agent(instructions="Help.", tools=[refund])("I want my money")


@ew.flow
async def buggy() -> float:
    return 1 / 0


clerk = ew.Agent(model=model)
