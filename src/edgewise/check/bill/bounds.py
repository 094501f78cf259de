"""The least and the most that a tree of steps can spend, under the limits that the runtime enforces."""

from functools import reduce
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from edgewise.agent.progress import STOP_AFTER
from edgewise.check.bill.cost import FREE, UNBOUNDED, Cost, Spend, Term, times
from edgewise.check.bill.pricing import Pricing, Rates
from edgewise.check.labels import Labeller
from edgewise.check.steps import (
    UNKNOWN,
    Ask,
    Block,
    Branch,
    Call,
    Exit,
    Loop,
    ModelName,
    Network,
    Scope,
    Step,
    Try,
    Turns,
)
from edgewise.types import defaults

# What each way out of a block can have cost by then: "next" for its end, or the kind of an exit.
Outcomes = dict[str, Cost]
_PASSES: Outcomes = {"next": FREE}


class Context(Struct, frozen=True):
    """What the enclosing scopes have set."""

    in_run: bool = False
    turns: float | None = None
    tool_calls: float | None = None
    input_tokens: float | None = None
    output_tokens: float | None = None
    declared: ModelName | None = None
    chosen: ModelName | None = None

    def inside(self, scope: Scope) -> "Context":
        narrowed = [
            min((limit for limit in (getattr(self, key), scope.limits.get(key)) if limit is not None), default=None)
            for key in ("turns", "tool_calls", "input_tokens", "output_tokens")
        ]
        turns, tool_calls, reading, writing = narrowed
        return Context(
            True, turns, tool_calls, reading, writing, scope.model or self.declared, scope.override or self.chosen
        )


class Typical(NamedTuple):
    """The size of a usual call. If it `grows`, each turn adds a reply, and a result as large as the prompt."""

    input: float
    output: float | None = None
    grows: bool = True


class Biller:
    """Works out costs, once for each block and context. With `typical` they are estimates, and not bounds."""

    def __init__(self, labeller: Labeller, pricing: Pricing, retries: bool, typical: Typical | None = None) -> None:
        self._labeller, self._pricing, self._retries, self._typical = labeller, pricing, retries, typical
        self._known: dict[tuple[int, Context], Outcomes] = {}

    def cost(self, block: Block, context: Context = Context()) -> Cost:  # noqa: B008
        """The most is over every path, and the least over those that do not end in `raise`."""
        facts = self._labeller.facts(block)
        if facts.ask is None and "recurse" not in facts.exits:
            return FREE
        return _whole(self._block(block, context))

    def _block(self, block: Block, context: Context) -> Outcomes:
        facts = self._labeller.facts(block)  # which also keeps the block alive, and so its id its own
        if facts.ask is None and not facts.exits:
            return _PASSES
        key = id(block), context
        if key not in self._known:
            outcomes = dict(_PASSES)
            for step in block:
                if (ways := self._step(step, context)) is _PASSES:
                    continue
                so_far = outcomes.pop("next")
                for kind, cost in ways.items():
                    _add(outcomes, kind, so_far.plus(cost))
                if "next" not in outcomes:
                    break
            self._known[key] = outcomes
        return self._known[key]

    def _step(self, step: Step, context: Context) -> Outcomes:
        match step:
            case Exit():
                return _PASSES if step.kind == "recurse" else {step.kind: FREE}
            case Call() | Network():
                return {"next": self.cost(step.body, context)}
            case Branch():
                outcomes: Outcomes = {}
                for arm in step.arms:
                    for kind, cost in self._block(arm, context).items():
                        _add(outcomes, kind, cost)
                return outcomes or _PASSES
            case Loop():
                return self._loop(step, context)
            case Try():
                return self._try(step, context)
            case Scope():
                return {"next": self._scope(step, context)}
            case Turns():
                return {"next": self._turns(step, context)}
            case Ask():
                return {"next": self._foreign(step)}
        return _PASSES

    def _loop(self, loop: Loop, context: Context) -> Outcomes:
        body = self._block(loop.body, context)
        if loop.kind == "recursion":
            return {"next": _whole(body).repeated(1, UNKNOWN)}
        if loop.most <= 0:
            return _PASSES
        going = [cost for kind, cost in body.items() if kind in ("next", "continue")]
        each = reduce(Cost.either, going) if going else FREE
        outcomes = {"next": each.repeated(loop.least, loop.most)} if going or not loop.least else {}
        for kind, cost in body.items():
            if kind not in ("next", "continue"):
                _add(outcomes, "next" if kind == "break" else kind, each.repeated(0, loop.most - 1).plus(cost))
        return outcomes

    def _try(self, step: Try, context: Context) -> Outcomes:
        body = self._block(step.body, context)
        outcomes = dict(body)
        before = _whole(body)  # a handler may start at any point of the body
        before = before if before is FREE else replace(before, least=0, least_usd=0)
        for handler in step.handlers:
            for kind, cost in self._block(handler, context).items():
                _add(outcomes, kind, before.plus(cost))
        ends: Outcomes = {}
        for last, extra in self._block(step.final, context).items():
            for kind, cost in outcomes.items():
                _add(ends, kind if last == "next" else last, cost.plus(extra))
        return ends

    def _scope(self, scope: Scope, context: Context) -> Cost:
        inner = context.inside(scope)
        facts = self._labeller.facts(scope.body)
        if "recurse" in facts.exits and (inner != context or ("calls" in scope.limits and facts.acts)):
            return UNBOUNDED  # it goes round again under other limits than those that were counted
        cost = self.cost(scope.body, inner)
        if cost is FREE:
            return cost
        if "calls" in scope.limits:
            cost = cost.within_calls(scope.limits["calls"], stated=True)
        elif not context.in_run:
            cost = cost.within_calls(defaults.CALLS, stated=False)
        return cost.within_usd(scope.limits.get("usd", UNKNOWN))

    def _turns(self, step: Turns, context: Context) -> Cost:
        ask, model = step.ask, context.chosen or context.declared
        allowed = defaults.TURNS if context.turns is None else context.turns
        turns = allowed if step.tools or step.ruled else min(allowed, 1)
        if not turns:
            return FREE
        limit = context.input_tokens or defaults.INPUT_TOKENS
        output = context.output_tokens or defaults.OUTPUT_TOKENS
        first = min(limit, ask.input_tokens + self._pricing.overhead(model, ask.structured))
        # One reply can ask for enough tool calls to fill the window, so every later request may be at the limit.
        later = limit
        if typical := self._typical:
            first, output = min(limit, typical.input), min(output, typical.output or UNKNOWN)
            later = _mean_input(first, (first + output) * typical.grows, limit, turns)
        rates = self._pricing.rates(model, limit)
        cost = self._calls(ask, "call", 1, first, output, rates).plus(
            self._calls(ask, "turn", turns - 1, later, output, rates)
        )
        attempts = turns
        if self._retries:
            # An agent with no tools goes on while its model calls tools that are not there, until it is stalled.
            attempts = defaults.ATTEMPTS * max(turns, min(allowed, STOP_AFTER + 1) * step.is_agent)
            cost = cost.plus(self._calls(ask, "retry", attempts - turns, limit, output, rates))
        cost = cost.plus(self.cost(step.checks, context).repeated(1, attempts))
        if step.tools:
            each = reduce(Cost.either, (self.cost(tool, context) for tool in step.tools))
            most = defaults.TOOL_CALLS if context.tool_calls is None else context.tool_calls
            cost = cost.plus(each.repeated(0, turns - 1 if typical else most))
        return cost

    def _foreign(self, ask: Ask) -> Cost:
        reading, writing = ask.input_tokens, ask.output_tokens
        if typical := self._typical:
            reading, writing = typical.input, min(writing, typical.output or UNKNOWN)
        return self._calls(ask, "call", 1, reading, writing, self._pricing.rates(ask.model, reading))

    def _calls(
        self,
        ask: Ask,
        kind: Literal["call", "turn", "retry"],
        count: float,
        reading: float,
        writing: float,
        rates: list[Rates],
    ) -> Cost:
        if count <= 0:
            return FREE
        first = rates[0]
        per_input = first.usual if self._typical else first.input
        terms = [Term(ask.site, ask.name, kind, count, reading, writing, first.name, per_input, first.output)]
        if self._retries and rates[1:]:
            # Any attempt may go to a fallback, which is itemised as what it costs above the first choice.
            more_input = _above(max(each.input for each in rates), first.input)
            more_output = _above(max(each.output for each in rates), first.output)
            names = " or ".join(each.name for each in rates[1:])
            terms.append(Term(ask.site, ask.name, "fallback", count, reading, writing, names, more_input, more_output))
        one = sum(times(reading, term.input_rate) + times(writing, term.output_rate) for term in terms) / 1e6
        spend = Spend(count, count * reading, count * writing, times(count, one), (reading, writing, one))
        cheapest = min(each.usual + each.output for each in rates) / 1e6  # a token each way
        cost = Cost(
            input_usd=sum(term.input_usd for term in terms),
            least=kind == "call",
            least_usd=cheapest if kind == "call" and cheapest < UNKNOWN else 0,
            terms=tuple(terms),
        )
        return replace(cost, loose=spend, native_usd=spend.usd) if ask.native else replace(cost, foreign=spend)


def _above(most: float, first: float) -> float:
    return most - first if first < UNKNOWN else 0


def _mean_input(first: float, growth: float, limit: float, turns: float) -> float:
    """Of the turns after the first, while the context grows toward its limit."""
    if turns == UNKNOWN or turns <= 1 or not growth:
        return limit if growth else first
    below = min(turns - 1, (limit - first) // growth) if limit < UNKNOWN else turns - 1
    return (below * first + growth * below * (below + 1) / 2 + times(turns - 1 - below, limit)) / (turns - 1)


def _add(outcomes: Outcomes, kind: str, cost: Cost) -> None:
    outcomes[kind] = outcomes[kind].either(cost) if kind in outcomes else cost


def _whole(outcomes: Outcomes) -> Cost:
    whole = reduce(Cost.either, outcomes.values()) if outcomes else FREE
    ends = [cost for kind, cost in outcomes.items() if kind != "raise"]
    if whole is FREE or not (whole.terms or whole.foreign.calls):
        return FREE
    if len(ends) in (0, len(outcomes)):
        return whole
    return replace(whole, least=min(cost.least for cost in ends), least_usd=min(cost.least_usd for cost in ends))
