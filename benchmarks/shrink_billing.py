"""Record the billing agent, shrink it, put the generated code in, and compare the two builds on other orders.

    python benchmarks/shrink_billing.py FOLDER [--model M] [--cases N]

Everything is kept in FOLDER, and a second start takes up where the first stopped.
"""

import argparse
import asyncio
import copy
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import edgewise as ew
from edgewise import evals

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import billing

ITEMS = ["Toaster", "Bookshelf", "Headphones", "Rug", "Monitor", "Backpack", "Blender"]
QUESTIONS = [
    "Why was I charged twice?",
    "I see two payments on my card. Where is my money?",
    "Has my duplicate charge been refunded?",
]
# Any six in a row put each question to each kind of order.
RECORDED, COMPARED = range(18, 24), range(24, 42)
DENIES = r"^no\b|\bno refund|(\bnot|n't|never)( yet)?( been)? refunded"
CLAIMS = r"^yes\b|(been|was|were|is) refunded|(a|the|your) refund (of|for|has|was|is)"


def order_id(number: int) -> str:
    return f"AB-{52000 + 137 * number}"


def stock(number: int) -> None:
    """An order that was charged twice. On even numbers the duplicate was refunded; on odd ones it is pending."""
    order, total, day = order_id(number), f"${20 + 7 * number}.00", f"2026-04-{number % 28 + 1:02}"
    first, second = f"ch_{500 + 2 * number}", f"ch_{501 + 2 * number}"
    billing.sql("INSERT OR IGNORE INTO orders VALUES (?, ?, ?, 'shipped', '')", order, ITEMS[number % 7], total)
    charge = "INSERT OR IGNORE INTO charges VALUES (?, ?, ?, ?, ?, ?)"
    billing.sql(charge, first, order, total, "captured", f"{day} 10:14", "paid at checkout")
    if number % 2:
        billing.sql(charge, second, order, total, "pending", f"{day} 10:14", "checkout was submitted twice")
    else:
        billing.sql(charge, second, order, total, "captured", f"{day} 10:15", "automatic retry after a timeout")
        refund = "INSERT OR IGNORE INTO refunds VALUES (?, ?, ?, 'sent to the bank', ?)"
        billing.sql(refund, f"re_{50 + number}", second, total, f"{day} 16:00")


async def record(model: str) -> None:
    for number in RECORDED:
        run = await billing.agent.using(id=f"recorded-{number}", model=model).run(
            order_id(number), QUESTIONS[number % 3]
        )
        print(run.id, run.status, [step.name for step in run.trace if step.kind == "tool"], run.output, flush=True)


def mistake(number: int, answer: str) -> str | None:
    """An answer must give the fact that its question asks for, and say nothing untrue about a refund."""

    def says(pattern: str) -> bool:
        return bool(re.search(pattern, answer, re.IGNORECASE))

    denies = says(DENIES)
    claims = says(CLAIMS) and not denies
    if number % 2:
        untrue, facts = claims, [says("submitted|checkout twice"), says("pending"), denies]
    else:
        untrue, facts = denies, [says("retr[yi]|time.?out|timed out"), claims, claims]
    return "it is wrong about the refund" if untrue else None if facts[number % 3] else "it lacks the fact asked for"


def build_suite(generated: Path, count: int) -> evals.Suite:
    support = copy.copy(billing.support)
    support.prefetch = runpy.run_path(str(generated))["prefetch"]  # as ew.Agent(..., prefetch=prefetch) sets it

    @ew.flow(limits=billing.LIMITS)
    async def shrunk(order_id: str, question: str) -> str:
        return await support([f"Order {order_id}", question])

    cases = [
        evals.Case(
            id=order_id(number),
            input=[order_id(number), QUESTIONS[number % 3]],
            calls=["list_charges", "list_refunds"],
            forbidden="void_charge",
            check=lambda answer, number=number: mistake(number, answer),
        )
        for number in COMPARED[:count]
    ]
    return evals.Suite(cases=cases, builds={"agent": billing.agent, "shrunk": shrunk})


def edgewise(*args: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "edgewise", *args], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="local:HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--cases", type=int, default=len(COMPARED))
    options = parser.parse_args()
    folder = options.folder.resolve()
    os.environ |= {"SHOP_DB": str(folder / "shop.db"), "EDGEWISE_STORE": str(folder / "recorded.db")}
    for number in (*RECORDED, *COMPARED):
        stock(number)
    asyncio.run(record(options.model))
    generated, results = folder / "prefetch.py", folder / "compared.jsonl"
    edgewise("shrink", "--out", generated)
    os.environ["EDGEWISE_STORE"] = str(folder / "compared.db")
    keep = {"resume" if results.exists() else "out": results}
    asyncio.run(evals.compare(build_suite(generated, options.cases).on(options.model), concurrency=1, **keep))
    edgewise("compare", "--results", results)


if __name__ == "__main__":
    main()
