"""The nightly job: sort the last day's support tickets into eleven categories.

    edgewise run examples/tickets.py:classify "My new card still hasn't come"
    edgewise batch examples/tickets.py:classify tickets.csv --key id --into auto_category --out sorted.csv
    python examples/tickets.py support.db       # or a postgresql:// URL

The last is the whole job, on a table `tickets (id, text, created_at, auto_category)` whose times are in UTC. It can be
killed, or run twice, and a category that a person has set stays. Its crontab line, for 02:00:

    0 2 * * * cd /srv/app && EDGEWISE_MODEL=local:HuggingFaceTB/SmolLM3-3B .venv/bin/python tickets.py support.db
"""

import asyncio
import sys
from typing import Literal

import edgewise as ew

# Eleven of the intents of Banking77 (Casanueva and others, 2020).
Category = Literal[
    "card_arrival",
    "change_pin",
    "declined_card_payment",
    "exchange_rate",
    "lost_or_stolen_card",
    "pending_transfer",
    "request_refund",
    "terminate_account",
    "top_up_failed",
    "transaction_charged_twice",
    "verify_my_identity",
]


@ew.flow(limits=ew.Limits(input_tokens=32_000, output_tokens=64))
async def classify(text: str) -> Category:
    """Choose the category of one customer message."""
    return await ew.ask(text, output=Category, instructions="Classify the bank customer's message by its intent.")


async def nightly(database: str) -> bool:
    from edgewise.batch import Job

    # Two days, so that tonight's job picks up what last night's left. The rows that are done cost nothing.
    recent = (
        "created_at > now() - interval '2 days'"
        if "://" in database
        else "datetime(created_at, '+2 days') > datetime()"
    )
    report = await Job(
        classify, database, table="tickets", where=recent, key="id", into="auto_category", max_usd=2
    ).run()
    print(f"{report.done} sorted, {report.skipped} skipped, ${report.usage.usd:.4f}")
    for problem in report.problems:
        print(f"ticket {problem.key!r}: {problem.reason!r}", file=sys.stderr)
    if report.stopped:
        print(f"stopped: {report.stopped}", file=sys.stderr)
    return report.ok


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        sys.exit(0 if asyncio.run(nightly(sys.argv[1])) else 1)
    except ew.EdgewiseError as error:
        sys.exit(str(error))
