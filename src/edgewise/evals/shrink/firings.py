"""Runs each candidate lookup alone along the recorded runs, and notes every read that it would have made."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from edgewise.evals.shrink import codegen
from edgewise.evals.shrink.codegen import literal, pattern_code
from edgewise.evals.shrink.conditions import Facts
from edgewise.evals.shrink.lookup import Lookup, Source
from edgewise.evals.shrink.replay import World
from edgewise.evals.shrink.runs import Run, is_lookup, tokens_of
from edgewise.prefetch import Key, Seen, is_whole, key_of

HOPELESS = 0.03  # no condition rescues a lookup whose reads the agent made so seldom
TELLING = 1 / 3  # a pattern names something if the agent looks up this share of the words that fit it


class Firing(Struct):
    """`worth` is in model calls: a share of one if the agent made this read too, and else a cost.

    `index` is the read's place in its loop. `holds` are the conditions that held, in groups that firings share.
    """

    case: str
    read: tuple[int, Key]
    worth: float
    index: int
    holds: tuple[Sequence[str], ...]


def firings_of(
    lookups: Sequence[Lookup], runs: Sequence[Run], world: World, reads_per_turn: float
) -> tuple[dict[Lookup, list[Firing]], dict[str, str]]:
    """Also gives, for some tools, the condition that the user has named nothing for that tool to look up."""
    walker = _Walker(lookups, runs, world, reads_per_turn)
    for number, run in enumerate(runs):
        walker.walk(number, run)
        if number % 40 == 39:
            walker.drop_hopeless()
    # "The user has named no such thing" is a fair condition only for the pattern that best picks out such things.
    telling: dict[str, tuple[float, str]] = {}
    for lookup, firings in walker.found.items():
        guard = len(lookup.sources) == 1 and _unsaid(lookup.sources[0])
        if guard and sum(firing.worth > 0 for firing in firings) > TELLING * len(firings):
            option = sum(firing.worth for firing in firings), guard
            telling[lookup.tool] = max(option, telling.get(lookup.tool, option))
    noise = walker.said.keys() - {guard for _, guard in telling.values()}
    for absent in walker.absences:
        absent[:] = [guard for guard in absent if guard not in noise]
    return walker.found, {tool: guard for tool, (_, guard) in telling.items()}


def _unsaid(source: Source) -> str:
    return f"not seen.said({pattern_code(source)})" if source.kind == "said" and not source.after else ""


class _Walker:
    def __init__(self, lookups: Sequence[Lookup], runs: Sequence[Run], world: World, reads_per_turn: float) -> None:
        self.found: dict[Lookup, list[Firing]] = {lookup: [] for lookup in lookups}
        self.said = {_unsaid(s): s.pattern for lookup in lookups for s in lookup.sources if _unsaid(s)}
        self.absences: list[list[str]] = []
        self._world, self._least_cost, self._facts = world, 1 / reads_per_turn, Facts(runs)
        self._probes = [(each.tool, codegen.probe(each), each.variables, self.found[each]) for each in lookups]
        self._tools = {lookup.tool for lookup in lookups}
        self._woken: defaultdict[str, set[int]] = defaultdict(set)  # by a tool's result, or ("") by the user
        for number, lookup in enumerate(lookups):
            for tool in {source.tool for source in lookup.sources} or {""}:
                self._woken[tool].add(number)

    def drop_hopeless(self) -> None:
        """Most of the time goes on the lookups that read wildly, so stop following them."""
        for number, (*_, firings) in enumerate(self._probes):
            if len(firings) > 300 and sum(firing.worth > 0 for firing in firings) < HOPELESS * len(firings):
                firings.clear()
                for woken in self._woken.values():
                    woken.discard(number)

    def walk(self, number: int, run: Run) -> None:
        world, seen, writes, awake = self._world, Seen(), 0, set(self._woken[""])
        wanted, fired, left = world.wanted(run), set[tuple[int, Key]](), len(run.turns)
        context = run.setup_tokens + sum(step.tokens for step in run.steps) / 2 + 1
        for index, step in enumerate(run.steps):
            if step.text is not None:
                seen.add(step.text)
                awake |= self._woken[""]
                continue
            if index >= run.past:
                absent = [guard for guard, pattern in self.said.items() if not seen.said(pattern)]
                self.absences.append(absent)
                for which in awake:
                    tool, probe, variables, firings = self._probes[which]
                    first = () if seen.calls(tool) else (f"not seen.calls({literal(tool)})",)
                    for args, place, values in probe(seen):
                        if not is_whole(args) or (key := key_of(tool, args)) in seen.made or (which, key) in fired:
                            continue
                        fired.add((which, key))
                        if (want := wanted.get(key)) and world.serves(want, writes):
                            turn = run.steps[want.step]
                            worth = is_lookup(turn, world.reads) / len(turn.calls)
                        else:  # its tokens are paid for again on every later call
                            likely = world.likely(key)
                            worth = -max(self._least_cost, (tokens_of(likely) if likely else 0) * left / context)
                        holds = map(self._facts.about, variables.values(), values)
                        firings.append(Firing(run.case, (number, key), worth, place, (absent, first, *holds)))
                awake, left = set(), left - 1
            for call in step.calls:
                seen.add(call)
                writes += call.name not in world.reads
                awake |= self._woken[call.name]
