"""Chooses the lookups, conditions and caps whose saved turns outweigh their extra reads."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct, structs

from edgewise.evals.shrink import codegen
from edgewise.evals.shrink.candidates import candidates
from edgewise.evals.shrink.firings import Firing, firings_of
from edgewise.evals.shrink.lookup import Lookup
from edgewise.evals.shrink.replay import World, replay
from edgewise.evals.shrink.runs import Run
from edgewise.prefetch import Key

MAX_LOOKUPS = 24
MAX_GUARDS = 2
PLAINER = 0.9  # a lookup with one more condition must be worth a tenth more to be preferred
CAPS = (20, 10, 5, 3, 2, 1)
# In standard errors, over cases. A fact about a result is the best of very many, so it must clear a high bar.
SURE, QUITE_SURE, VERY_SURE = 0.7, 1.5, 2.5


class Fit(Struct):
    """A lookup, and the reads that it adds to those of the lookups chosen before it."""

    lookup: Lookup
    firings: list[Firing]

    def guarded(self, guard: str) -> "Fit":
        kept = [firing for firing in self.firings if any(guard in holds for holds in firing.holds)]
        return Fit(structs.replace(self.lookup, guards=(*self.lookup.guards, guard)), kept)

    def capped(self, most: int) -> "Fit":
        return Fit(structs.replace(self.lookup, most=most), [firing for firing in self.firings if firing.index < most])


def choose(runs: Sequence[Run], world: World, reads_per_turn: float) -> list[Lookup]:
    least = 2 if len({run.case for run in runs}) < 10 else 3
    options, unnamed = firings_of(candidates(runs, world.reads, least), runs, world, reads_per_turn)
    made: set[tuple[int, Key]] = set()
    chosen: list[Fit] = []
    # A lookup's worth mostly falls as others are chosen, so only the leader is worked out again.
    bounds = {lookup: sum(max(0, firing.worth) for firing in firings) for lookup, firings in options.items()}
    current: dict[Lookup, Fit] = {}
    while bounds and len(chosen) < MAX_LOOKUPS:
        leader = max(bounds, key=lambda lookup: round(bounds[lookup], 6))
        if leader in current:
            chosen.append(current[leader])
            made.update(firing.read for firing in current[leader].firings)
            current.clear()
            continue
        new = Fit(leader, [firing for firing in options[leader] if firing.read not in made])
        if fit := _narrowed(new, least, unnamed.get(leader.tool)):
            current[leader], bounds[leader] = fit, _worth(fit.firings) * PLAINER ** _frills(fit.lookup)
        else:
            del bounds[leader]
    kept = _pruned(chosen, list(unnamed.values()), runs, world, reads_per_turn)
    return _in_order([structs.replace(fit.lookup, note=_note(fit.firings)) for fit in kept])


def _frills(lookup: Lookup) -> int:
    return len(lookup.guards) + bool(lookup.trigger) + sum(bool(source.after) for source in lookup.sources)


def _narrowed(fit: Fit, least: int, unnamed: str | None) -> Fit | None:
    """With the conditions and the cap that pay. None if it does not pay even so."""
    if _hit_cases(fit.firings) < least:
        return None
    for _ in range(MAX_GUARDS + 1):
        options = [(fit.capped(cap), QUITE_SURE) for cap in CAPS]
        for guard in _best_guards(fit.firings) if len(fit.lookup.guards) < MAX_GUARDS else ():
            bar = SURE if guard == unnamed else QUITE_SURE if guard.startswith("not seen.") else VERY_SURE
            options.append((fit.guarded(guard), bar))
        for option, bar in sorted(options, key=lambda pair: -round(_worth(pair[0].firings), 6)):
            kept = set(map(id, option.firings))
            loss = -_sureness(firing for firing in fit.firings if id(firing) not in kept)
            if (
                _hit_cases(option.firings) >= least
                and loss >= bar
                and _sureness(option.firings) >= min(bar, QUITE_SURE)
            ):
                fit = option
                break
        else:
            break
    if _sureness(fit.firings) < SURE:
        return None
    # A cap that never cut anything still stands guard against a longer list than any that was seen.
    widest = max(firing.index for firing in fit.firings) + 1
    nested = sum(map(codegen.is_capped, fit.lookup.sources)) > 1  # the caps of nested loops multiply
    room = min(CAPS[0], widest + 1 if nested else max(5, 2 * widest))
    return fit.capped(min(fit.lookup.most, *(cap for cap in CAPS if cap >= room)))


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


def _pruned(fits: list[Fit], guards: list[str], runs: Sequence[Run], world: World, reads_per_turn: float) -> list[Fit]:
    """Lookups set each other off, so each must also pay when all of them are executed together."""

    def worth(some: list[Fit]) -> float:
        tally = replay(codegen.load(codegen.module([fit.lookup for fit in some])), runs, world)
        tokens_in_calls = tally.tokens_extra * tally.model_calls / (tally.tokens or 1)
        return tally.saved - max((tally.extra + tally.follow_on) / reads_per_turn, tokens_in_calls)

    best = worth(fits)
    for index in reversed(range(len(fits))):
        fit, before, after = fits[index], fits[:index], fits[index + 1 :]
        narrower = [fit.guarded(guard) for guard in guards]
        # Only a condition that keeps most of the lookup's good reads is worth executing.
        narrower = [
            n for n in narrower if len(n.firings) < len(fit.firings) and _worth(n.firings) > _worth(fit.firings) / 2
        ]
        for option in [[], *([each] for each in narrower[:3])]:
            if (value := worth(tried := [*before, *option, *after])) >= best + 0.5 * len(option):
                fits, best = tried, value
    return fits if best > 0 else []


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
