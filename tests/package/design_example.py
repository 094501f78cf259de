"""What a user's type checker must see. This file is checked, and never run."""

from typing import Literal, assert_type

from pydantic import BaseModel

import edgewise as ew


class Charge(BaseModel):
    id: str


class Reply(BaseModel):
    text: str


@ew.tool(effect="read")
async def list_charges(order_id: str) -> list[Charge]:
    return []


@ew.tool(approval=True)
def void_charge(charge_id: str) -> Charge:
    return Charge(id=ew.context().key)


support = ew.Agent(
    instructions="Resolve the customer's billing problem.",
    tools=[list_charges, void_charge],
    output=Reply,
    rules=[ew.rules.sourced(void_charge, "charge_id", from_=list_charges, field="id")],
    limits=ew.Limits(turns=6),
)


@ew.flow(limits=ew.Limits(usd=0.05))
async def handle(order_id: str, message: str) -> Reply:
    match await ew.ask(message, output=Literal["explain", "change", "unknown"], instructions="..."):
        case "explain":
            charges = await list_charges(order_id)
            return await ew.ask([message, charges], output=Reply, instructions="...")
        case "change":
            return await support([order_id, message])
        case "unknown":
            return await ew.review(message, output=Reply)


async def main() -> None:
    assert_type(await handle("a", "b"), Reply)
    assert_type((await handle.using(id="x").run("a", "b")).output, Reply)
    assert_type(await ew.ask("q"), str)
    assert_type(await ew.ask("q", output=Literal["a", "b"]), Literal["a", "b"])
    assert_type(await ew.ask("q", output=Reply | None), Reply | None)
    assert_type(await ew.Agent()("q"), str)
    assert_type(await ew.gather(void_charge("a"), support("q")), tuple[Charge, Reply])
    assert_type(await ew.map(list_charges, ["a"]), list[list[Charge]])
    async for event in support.stream("q"):
        if event.kind == "text":
            assert_type(event.text, str)
        elif event.kind == "done":
            assert_type(event.output, Reply)
    await handle("a", 1)  # type: ignore[arg-type]
