"""How regular an agent is: whether its next step follows from its last ones, and whether its runs take known paths."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby, pairwise

from msgspec import Struct

from edgewise.evals.shrink.conditions import Facts
from edgewise.evals.shrink.runs import Run, Step
from edgewise.evals.shrink.values import leaves
from edgewise.prefetch import Call

Choice = tuple[str, ...]  # the tools that one model call asked for; none if it answered
USER: Choice = ("",)
MEMORY = 3  # steps
SHUFFLES = 199  # to beat all but one of them is significant at 1%
ORDERED = 0.95  # of the entropy of shuffled calls, at most


class Decision(Struct):
    """What the model chose, and what came before: the latest steps, and the latest call if it has just returned."""

    choice: Choice
    before: tuple[Choice, ...]
    last: Call | None
    by_code: bool


def choice_of(step: Step) -> Choice:
    return USER if step.text is not None else tuple(sorted({call.name for call in step.calls}))


def path_of(run: Run) -> tuple[Choice, ...]:
    """The run's choices in order. A repeat counts once, so a loop is one path however often it goes round."""
    return tuple(choice for choice, _ in groupby(map(choice_of, run.turns)))


def decisions(run: Run, by_code: Collection[int]) -> list[Decision]:
    """Each model call, but for the repeats of a fan-out: those that code makes, and those that walk a whole list."""
    found, before, last = [], list[Choice](), None
    for choice, group in groupby(enumerate(run.steps), lambda pair: choice_of(pair[1])):
        indexes = [index for index, _ in group]
        repeats = [index for index in indexes[1:] if index not in by_code]
        if repeats and _walks_a_list(run, indexes):
            repeats = []
        for index in [indexes[0], *repeats]:
            if choice != USER and index >= run.past:
                found.append(Decision(choice, tuple(before[-MEMORY:]), last, index in by_code))
            before.append(choice)
            last = _last_call(run.steps[index])
        last = _last_call(run.steps[indexes[-1]])
    return found


def _last_call(step: Step) -> Call | None:
    return step.calls[-1] if step.calls else None


def _walks_a_list(run: Run, indexes: list[int]) -> bool:
    calls = [call for index in indexes for call in run.steps[index].calls]
    columns = [[call.args.get(name) for call in calls] for name in (calls[0].args if calls else ())]
    for earlier in (call for step in run.steps[max(0, indexes[0] - MEMORY) : indexes[0]] for call in step.calls):
        lists = defaultdict(list)
        for path, value, is_key in leaves(earlier.result) if columns else ():
            lists[path, is_key].append(value)
        if any(column in lists.values() for column in columns):
            return True
    return False


class Predictor:
    """The usual choice after the same steps. Where one fact about the latest result decides it, that fact is used."""

    def __init__(self, seen: Iterable[Decision], facts: Facts) -> None:
        groups: defaultdict[tuple[Choice, ...], list[Decision]] = defaultdict(list)
        for decision in seen:
            for start in range(len(decision.before) + 1):
                groups[decision.before[start:]].append(decision)
        self._about = facts.about
        self._table = {before: self._branch(group) for before, group in groups.items() if len(group) > 1 or not before}

    def _facts(self, call: Call | None) -> Sequence[str]:
        return ["ok", *self._about("call", call)] if call and call.ok else ()

    def _branch(self, group: list[Decision]) -> tuple[str, Choice, Choice]:
        """A fact, the choice if it holds, and the choice if not."""
        everyone = Counter(decision.choice for decision in group)
        usual, right = everyone.most_common(1)[0]
        best = "", usual, usual
        right += max(1, (len(group) - right) // 2)  # a fact must mend most of the mistakes
        given: defaultdict[str, Counter[Choice]] = defaultdict(Counter)
        for decision in group if len(everyone) > 1 else ():
            for fact in self._facts(decision.last):
                given[fact][decision.choice] += 1
        for fact in sorted(given):
            if rest := everyone - given[fact]:
                (yes, a), (no, b) = given[fact].most_common(1)[0], rest.most_common(1)[0]
                if a + b > right:
                    best, right = (fact, yes, no), a + b
        return best

    def guess(self, decision: Decision) -> Choice | None:
        for start in range(len(decision.before) + 1):
            if known := self._table.get(decision.before[start:]):
                fact, yes, no = known
                return yes if fact and fact in self._facts(decision.last) else no
        return None


def is_ordered(runs: Sequence[Run]) -> bool:
    """Whether each tool call says more about the next than it would if each run's calls were shuffled."""
    orders = [order for run in runs if (order := [choice_of(step) for step in run.turns if step.calls])]
    if 5 * sum(len(set(order)) > 1 for order in orders) <= len(orders):
        return True  # there is hardly any order to get wrong
    if len({tuple(choice for choice, _ in groupby(order)) for order in orders}) == 1:
        return True
    observed, rng = _surprise(orders), random.Random(0)
    chance = sorted(_surprise(rng.sample(order, len(order)) for order in orders) for _ in range(SHUFFLES))
    if not (observed and chance[1]):
        return True  # a perfect order, or so few runs that even a perfect one could be chance
    return observed < min(chance[1], ORDERED * chance[SHUFFLES // 2])


def _surprise(orders: Iterable[Sequence[Choice]]) -> float:
    """The entropy of the calls, each given the one before."""
    pairs = Counter(pair for order in orders for pair in pairwise([USER, *order]))
    totals: Counter[Choice] = Counter()
    for (before, _), count in pairs.items():
        totals[before] += count
    return math.fsum(count * math.log(totals[before] / count) for (before, _), count in pairs.items())
