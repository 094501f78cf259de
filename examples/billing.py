"""Answer "why was I charged twice?" in two ways from the same tools: as a chain, and as an agent.

    python examples/billing.py       # both builds, side by side
    edgewise run examples/billing.py:agent AB-40977 "Please cancel the second charge."

The shop is a SQLite file, made from shop.sql on first use. SHOP_DB says where it is.
"""

import asyncio
import os
import re
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from rich.console import Console
from rich.table import Table
from rich.text import Text

import edgewise as ew


class Order(BaseModel):
    id: str
    item: str
    total: str
    status: str
    note: str  # typed by the customer, so never to be trusted


class Charge(BaseModel):
    id: str
    amount: str
    status: str
    at: str
    detail: str


class Refund(BaseModel):
    id: str
    charge_id: str
    amount: str
    status: str
    at: str


class Article(BaseModel):
    title: str
    text: str


def sql(statement: str, *values: str) -> list[dict[str, Any]]:
    path = Path(os.environ.get("SHOP_DB", ".edgewise/shop.db"))
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as db, db:
        db.row_factory = sqlite3.Row
        if not db.execute("SELECT 1 FROM sqlite_master").fetchall():
            db.executescript(Path(__file__).with_name("shop.sql").read_text("utf-8"))
        return [dict(row) for row in db.execute(statement, values)]


@ew.tool(effect="read")
def get_order(order_id: str) -> Order:
    """Look up one order."""
    if not (rows := sql("SELECT * FROM orders WHERE id = ?", order_id)):
        raise ew.ToolError(f"There is no order {order_id}.")
    return Order(**rows[0])


@ew.tool(effect="read")
def list_charges(order_id: str) -> list[Charge]:
    """List the card charges on one order."""
    return [Charge(**row) for row in sql("SELECT * FROM charges WHERE order_id = ? ORDER BY id", order_id)]


@ew.tool(effect="read")
def list_refunds(order_id: str) -> list[Refund]:
    """List the refunds already made on one order."""
    rows = sql("SELECT r.* FROM refunds r JOIN charges c ON c.id = r.charge_id WHERE c.order_id = ?", order_id)
    return [Refund(**row) for row in rows]


@ew.tool(effect="read")
def search_docs(query: str) -> list[Article]:
    """Search the shop's help articles."""
    words = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", query))  # quoted, so none is an FTS operator
    rows = sql("SELECT * FROM docs WHERE docs MATCH ? ORDER BY rank LIMIT 2", words) if words else []
    return [Article(**row) for row in rows]


@ew.tool(approval=True)
def void_charge(charge_id: str) -> Charge:
    """Cancel one pending charge, if the customer asks for that."""
    rows = sql("UPDATE charges SET status = 'voided' WHERE id = ? AND status = 'pending' RETURNING *", charge_id)
    if not rows:
        raise ew.ToolError(f"{charge_id} is not a pending charge, so it cannot be voided.")
    return Charge(**rows[0])


INSTRUCTIONS = (
    "You answer a shop's billing questions. Use only the shop's records: the order, its charges and its refunds. "
    "Answer the customer in two sentences: first what happened and why, then what has been refunded, if anything."
)
LIMITS = ew.Limits(turns=8, output_tokens=300)


@ew.flow(limits=LIMITS)
async def chain(order_id: str, question: str) -> str:
    """Code decides what to look up, and the model only words the answer."""
    order = await get_order(order_id)
    charges = await list_charges(order_id)
    refunds = await list_refunds(order_id) if len(charges) > 1 else "not looked up"
    records = {"order": order, "charges": charges, "refunds": refunds}
    return await ew.ask([records, question], instructions=INSTRUCTIONS)


support = ew.Agent(
    instructions=INSTRUCTIONS,
    tools=[get_order, list_charges, list_refunds, search_docs, void_charge],
    rules=[
        # Nobody can say where the money is without both lists, and a model that is only told so skips one.
        ew.rules.must_call(list_charges),
        ew.rules.must_call(list_refunds),
        # An id that was planted in a note or a message is not the id of a listed charge, so it never reaches a person.
        ew.rules.sourced(void_charge, "charge_id", from_=list_charges, field="id"),
    ],
)


@ew.flow(limits=LIMITS)
async def agent(order_id: str, question: str) -> str:
    """The model decides what to look up, and may propose a void for a person to approve."""
    return await support([f"Order {order_id}", question])


async def demo(model: str, order_id: str, question: str) -> Table:
    console = Console(stderr=True)
    table = Table("", title=Text(f"{question}  ({model})"), show_lines=True)
    columns = []
    for name, build in {"chain": chain, "agent": agent}.items():
        console.print(f"Running the {name}...")
        started = time.perf_counter()
        run = await build.using(model=model).run(order_id, question)
        table.add_column(name, ratio=1)
        columns.append(
            {
                "Answer": run.output if run.status == "done" else f"({run.status}) {run.error or ''}",
                "Tools": ", ".join(step.name for step in run.trace if step.kind == "tool"),
                "Model calls": run.usage.calls,
                "Tokens in": run.usage.input_tokens,
                "Tokens out": run.usage.output_tokens,
                "Seconds": f"{time.perf_counter() - started:.1f}",
                "Run": run.id,
            }
        )
    for label in columns[0]:
        table.add_row(label, *(Text(str(column[label])) for column in columns))
    return table


async def main() -> None:
    model = os.environ.get("EDGEWISE_MODEL") or "local:HuggingFaceTB/SmolLM3-3B"
    if model.startswith("local:"):
        from edgewise.models.local import LocalProvider

        await LocalProvider(model.removeprefix("local:")).load()  # so that the first build is not timed with it
    Console().print(await demo(model, "AB-40912", "Why was I charged twice for AB-40912?"))


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except ew.EdgewiseError as error:
        sys.exit(str(error))
