"""Put a function's label and bill into the form that is reported."""

import math

from msgspec.structs import replace

from edgewise.check.bill.cost import Cost, Term
from edgewise.check.labels import Choice, Facts, Labeller
from edgewise.check.results import Item, Line, Total
from edgewise.check.source.files import Site
from edgewise.check.steps import UNKNOWN, Action, Ask, Block, Scope, Unresolved, blocks

QUESTIONS = {
    "code": [],
    "chain": [
        "If it is run again, is each write safe to repeat?",
        "If it fails part-way, what has been done, and who finishes or undoes it?",
        "What happens when the model gives a value that nobody expected?",
    ],
    "router": [
        "Is there a route for input that fits none of the others?",
        "What does the wrong route cost, and can it be undone?",
        "Does any route lead back to the choice? That would make it an agent.",
    ],
    "agent": [
        "What is the cap, and is it in the code?",
        "What does the caller get when the cap is reached?",
        "Is the worst cost acceptable at the volume that you expect?",
    ],
}


def line(site: Site, note: str) -> Line:
    return Line(site.source.shown, site.line, site.text[:200], note)


def reasons(facts: Facts, origins: dict[int, Site]) -> list[Line]:
    """The lines that give a function its label. The one that moves it furthest toward agent is last."""
    if facts.ask is None:
        return []
    choice: Choice | None = facts.cycle.choice if facts.cycle else facts.choice
    if choice is None:
        found = [line(facts.ask, "calls a model, whose output is only data")]
    elif facts.cycle and facts.cycle.site == choice.site == origins.get(max(choice.taint) & ~1):
        found = []
    else:
        found = [line(origins.get(max(choice.taint) & ~1, facts.ask), "calls a model")]
        if not facts.cycle or choice.site != facts.cycle.site:
            found.append(line(choice.site, "its output picks what runs next"))
    if facts.cycle:
        cap = "under a cap" if facts.cycle.capped else "with no cap"
        found.append(line(facts.cycle.site, f"a loop in which the model {facts.cycle.why}, {cap}"))
    elif facts.fan_out:
        found.insert(-1 if choice else 1, line(facts.fan_out, "fans out over a list that the model wrote, with no cap"))
    return found


def only_starts_flows(block: Block, labeller: Labeller) -> bool:
    """Whether it reaches a model only inside flows, and its label rests on nothing outside them."""
    flows, pending, seen = [], [block], set()
    for each in pending:
        if id(each) not in seen and labeller.facts(each).ask:
            seen.add(id(each))
            for step in each:
                if isinstance(step, Ask):
                    return False
                if isinstance(step, Scope) and step.flow:
                    flows.append(labeller.facts(step.body))
                else:
                    pending += blocks(step)
    return bool(flows) and _grounds(labeller.facts(block)) <= set().union(*map(_grounds, flows))


def _grounds(facts: Facts) -> set[Site | None]:
    return {None, facts.fan_out, *(each.site for each in (facts.choice, facts.cycle) if each)}


def unknown(facts: Facts) -> list[Line]:
    found = []
    for step in (facts.unresolved, facts.assumed):
        if isinstance(step, (Unresolved, Action)):
            note = (
                f"{step.name} cannot be resolved, and may call a model" if step.name else "its calls were not followed"
            )
            found.append(line(step.site, note))
    return found


def whole(number: float) -> int | None:
    return math.ceil(number) if number < UNKNOWN else None


def usd(amount: float) -> float | None:
    return round(float(amount), 10) if amount < UNKNOWN else None


def most(cost: Cost, runs: int) -> Total:
    total = cost.total
    return Total(
        whole(total.calls * runs), whole(total.input * runs), whole(total.output * runs), usd(total.usd * runs)
    )


def has_prices(cost: Cost) -> bool:
    return all(term.input_rate < UNKNOWN for term in cost.terms)


def priced(cost: Cost, runs: int) -> Total:
    """With no price, the only dollars in `most` are a `usd` limit, which says nothing of what these calls cost."""
    return most(cost, runs) if has_prices(cost) else replace(most(cost, runs), usd=None)


def least(cost: Cost, runs: int) -> Total:
    """Nothing holds a call to more than a token each way."""
    calls = whole(min(cost.least, cost.total.calls) * runs)
    return Total(calls, calls, calls, usd(min(cost.least_usd, cost.total.usd) * runs))


def items(cost: Cost) -> list[Item]:
    return [_item(term) for term in cost.terms]


def _item(term: Term) -> Item:
    return Item(
        term.site.source.shown,
        term.site.line,
        term.name,
        term.kind,
        whole(term.count_),
        whole(term.input),
        whole(term.output),
        term.model,
        usd(term.input_rate),
        usd(term.output_rate),
        usd(term.input_usd + term.output_usd),
    )
