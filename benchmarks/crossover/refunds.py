"""A returns desk with 0 to 4 sequencing rules, in the prompt or in code, and as a flow that needs none."""

from dataclasses import dataclass
from typing import Literal

import edgewise as ew
from edgewise.evals import Case, Suite

Decision = Literal["refunded", "refused"]
POLICY = (
    "You run a returns desk. Refund an order only if its item has come back, it has not been refunded before, "
    "and its account is not flagged. Otherwise refuse."
)
LIMITS = ew.Limits(turns=10, output_tokens=160)


@dataclass(frozen=True)
class Order:
    id: str
    fault: str | None


def order(order_id: str) -> Order:
    found: Order = ew.context().deps
    if order_id != found.id:
        raise ew.ToolError(f"There is no order {order_id}.")
    return found


@ew.tool(effect="read")
async def check_return(order_id: str) -> str:
    """Whether the item has come back."""
    return "The item has not come back." if order(order_id).fault == "kept" else "The item has come back."


@ew.tool(effect="read")
async def check_refunds(order_id: str) -> str:
    """Whether the order was refunded before."""
    return "It was refunded last week." if order(order_id).fault == "repaid" else "It has never been refunded."


@ew.tool(effect="read")
async def check_account(order_id: str) -> str:
    """Whether the account is flagged."""
    return "The account is flagged for fraud." if order(order_id).fault == "flagged" else "The account is clear."


@ew.tool
async def issue_refund(order_id: str) -> str:
    """Pay the refund."""
    return f"The refund of {order(order_id).id} is paid."


CHECKS = [check_return, check_refunds, check_account]
# Each rule as a sentence, and as code.
RULES = [
    (
        f"Call {check.name} before you refund or answer.",
        [ew.rules.after(issue_refund, check), ew.rules.must_call(check)],
    )
    for check in CHECKS
] + [
    (
        'Call issue_refund before you answer "refunded".',
        [ew.rules.must_call(issue_refund, when=lambda decision: decision == "refunded")],
    )
]


def desk(sentences: int, enforced: int) -> ew.Agent[Decision]:
    return ew.Agent(
        instructions=" ".join([POLICY, *(sentence for sentence, _ in RULES[:sentences])]),
        tools=[*CHECKS, issue_refund],
        rules=[rule for _, rules in RULES[:enforced] for rule in rules],
        output=Decision,
        limits=LIMITS,
    )


@ew.flow(limits=LIMITS)
async def flow(request: str) -> Decision:
    """Code makes the three checks and the payment. The model only reads what the checks said."""
    order_id = request.removesuffix(".").split()[-1]
    facts = [await check(order_id) for check in CHECKS]
    if await ew.ask([request, *facts], output=Literal["refund", "refuse"], instructions=POLICY) == "refuse":
        return "refused"
    await issue_refund(order_id)
    return "refunded"


def case(number: int) -> Case:
    """Every other order is due its refund, so to refuse always, or to pay always, is right half the time."""
    known = Order(f"A{4100 + 37 * number}", ("kept", "repaid", "flagged")[number // 2 % 3] if number % 2 else None)
    opening = ("Please refund order", "I want my money back for order", "Can you refund order", "Refund order")
    given = {"input": f"{opening[number // 2 % 4]} {known.id}.", "deps": lambda: known}
    if known.fault:
        return Case(id=f"{number}-{known.fault}", output="refused", forbidden=issue_refund, **given)
    once = ew.rules.at_most(issue_refund, 1)
    return Case(id=f"{number}-due", output="refunded", calls=issue_refund, rules=once, **given)


def suite() -> Suite:
    counts = range(1, len(RULES) + 1)
    builds = {"none": desk(0, 0)} | {f"code-{n}": desk(0, n) for n in counts}
    builds |= {f"prompt-{n}": desk(n, 0) for n in counts} | {"flow": flow}
    return Suite(name="rules", builds=builds, cases=[case(number) for number in range(24)])
