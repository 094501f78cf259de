"""Chooses the lookups, conditions and caps whose saved turns outweigh their extra reads."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import structs

from edgewise.evals.shrink import plan
from edgewise.evals.shrink.candidates import candidates
from edgewise.evals.shrink.firings import Firing, firings_of, unsaid
from edgewise.evals.shrink.plan import Lookup
from edgewise.evals.shrink.replay import World, replay
from edgewise.evals.shrink.runs import Run
from edgewise.prefetch import Key

MAX_LOOKUPS = 24
MAX_GUARDS = 2
CAPS = (20, 10, 5, 3, 2, 1)
# In standard errors, over cases. A fact about a result is the best of very many, so it must clear a high bar.
SURE, QUITE_SURE, VERY_SURE = 0.7, 1.5, 2.5


def choose(runs: Sequence[Run], world: World, reads_per_turn: float) -> list[Lookup]:
    least = 2 if len({run.case for run in runs}) < 10 else 3
    options = firings_of(candidates(runs, world.reads, least), runs, world, reads_per_turn)
    made: set[tuple[int, Key]] = set()
    chosen: list[Lookup] = []
    # A lookup's worth mostly falls as others are chosen, so only the leader is worked out again.
    bounds = {lookup: sum(max(0, firing.worth) for firing in firings) for lookup, firings in options.items()}
    current: dict[Lookup, tuple[Lookup, list[Firing]]] = {}
    while bounds and len(chosen) < MAX_LOOKUPS:
        leader = max(bounds, key=lambda lookup: round(bounds[lookup], 6))
        if leader in current:
            lookup, firings = current[leader]
            chosen.append(structs.replace(lookup, note=_note(firings)))
            made.update(firing.read for firing in firings)
            current.clear()
        elif fitted := _fit(leader, [firing for firing in options[leader] if firing.read not in made], least):
            current[leader], bounds[leader] = fitted, _worth(fitted[1]) - 0.01 * len(fitted[0].guards)
        else:
            del bounds[leader]
    return _in_order(_pruned(chosen, runs, world, reads_per_turn))


def _fit(lookup: Lookup, firings: list[Firing], least: int) -> tuple[Lookup, list[Firing]] | None:
    """The lookup with the conditions and the cap that pay, and the reads that it then makes, if it pays at all."""
    if _hit_cases(firings) < least:
        return None
    for _ in range(MAX_GUARDS + 1):
        narrower = [(structs.replace(lookup, most=cap), [f for f in firings if f.index < cap]) for cap in CAPS]
        if len(lookup.guards) < MAX_GUARDS:
            for guard in _best_guards(firings):
                kept = [firing for firing in firings if any(guard in holds for holds in firing.holds)]
                narrower.append((structs.replace(lookup, guards=(*lookup.guards, guard)), kept))
        narrower.sort(key=lambda option: -round(_worth(option[1]), 6))
        for option, kept in narrower:
            still = set(map(id, kept))
            dropped = [firing for firing in firings if id(firing) not in still]
            needed = _bar(lookup, option)
            if (
                _hit_cases(kept) >= least
                and -_sureness(dropped) >= needed
                and _sureness(kept) >= min(needed, QUITE_SURE)
            ):
                lookup, firings = option, kept
                break
        else:
            break
    if _sureness(firings) < SURE:
        return None
    # A cap that never cut anything still stands guard against a longer list than any that was seen.
    widest = max(firing.index for firing in firings) + 1
    return structs.replace(
        lookup, most=min(lookup.most, *(c for c in CAPS if c >= min(20, max(5, 2 * widest))))
    ), firings


def _bar(lookup: Lookup, narrower: Lookup) -> float:
    """How sure it must be that the reads which `narrower` drops are a loss."""
    added = "".join(narrower.guards[len(lookup.guards) :])
    if added.startswith("not seen.said"):
        return SURE
    return QUITE_SURE if not added or added.startswith("not seen.calls") else VERY_SURE


def _best_guards(firings: list[Firing]) -> list[str]:
    worth: defaultdict[str, float] = defaultdict(float)
    groups: dict[int, tuple[Sequence[str], float]] = {}
    for firing in firings:
        for holds in firing.holds:
            groups[id(holds)] = holds, groups.get(id(holds), ((), 0))[1] + firing.worth
    for holds, total in groups.values():
        for guard in holds:
            worth[guard] += total
    return sorted(worth, key=lambda guard: -round(worth[guard], 6))[:8]


def _worth(firings: Iterable[Firing]) -> float:
    return sum(firing.worth for firing in firings)


def _hit_cases(firings: Iterable[Firing]) -> int:
    return len({firing.case for firing in firings if firing.worth > 0})


def _sureness(firings: Iterable[Firing]) -> float:
    """How far the total is from zero, in standard errors of a total whose cases could each have gone either way."""
    by_case: defaultdict[str, float] = defaultdict(float)
    for firing in firings:
        by_case[firing.case] += firing.worth
    return sum(by_case.values()) / (math.hypot(*by_case.values()) or 1)


def _note(firings: list[Firing]) -> str:
    hits = sum(firing.worth >= 0 for firing in firings)
    return f"The agent made {hits} of these {len(firings)} reads itself, in {_hit_cases(firings)} cases."


def _pruned(lookups: list[Lookup], runs: Sequence[Run], world: World, reads_per_turn: float) -> list[Lookup]:
    """Lookups set each other off, so each must also pay when all of them are executed together."""

    def worth(some: list[Lookup]) -> float:
        tally = replay(plan.load(plan.module(some)), runs, world)
        in_turns = tally.tokens_extra * tally.saved / (tally.tokens_saved or 1)
        return tally.saved - max((tally.extra + tally.follow_on) / reads_per_turn, in_turns)

    best = worth(lookups)
    named = dict.fromkeys(guard for lookup in lookups for source in lookup.sources if (guard := unsaid(source)))
    for index in reversed(range(len(lookups))):
        lookup, before, after = lookups[index], lookups[:index], lookups[index + 1 :]
        guards = [g for g in named if g not in (*lookup.guards, *map(unsaid, lookup.sources))][:3]
        narrower = [[structs.replace(lookup, guards=(*lookup.guards, guard))] for guard in guards]
        for option in [[], *narrower]:
            if (value := worth(tried := [*before, *option, *after])) >= best + 0.5 * len(option):
                lookups, best = tried, value
    return lookups if best > 0 else []


def _in_order(lookups: list[Lookup]) -> list[Lookup]:
    """Each after those whose results it uses, as a person would write them."""
    ordered: list[Lookup] = []
    while rest := [lookup for lookup in lookups if lookup not in ordered]:
        unmade = {lookup.tool for lookup in rest}
        ordered.append(
            min(
                rest,
                key=lambda lookup: (any(s.tool in unmade for s in lookup.sources), any(s.tool for s in lookup.sources)),
            )
        )
    return ordered
