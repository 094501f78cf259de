"""Sort a bank customer's message into one of eleven categories: one model call, and a result that cannot be invalid.

edgewise run examples/tickets.py:classify "My new card still hasn't come"
"""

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


@ew.flow(limits=ew.Limits(output_tokens=64))
async def classify(text: str) -> Category:
    """Choose the category of one customer message."""
    return await ew.ask(text, output=Category, instructions="Classify the bank customer's message by its intent.")
