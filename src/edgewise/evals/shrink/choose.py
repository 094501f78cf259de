"""Chooses the lookups, conditions and caps whose saved turns outweigh their extra reads."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct, structs

from edgewise.evals.shrink import plan
from edgewise.evals.shrink.candidates import candidates
from edgewise.evals.shrink.conditions import facts
from edgewise.evals.shrink.plan import Lookup, literal, pattern_code
from edgewise.evals.shrink.replay import World, replay
from edgewise.evals.shrink.runs import Run, is_lookup, tokens_of
from edgewise.prefetch import Call, Key, Seen, is_whole, key_of

MAX_LOOKUPS = 24
CAPS = (20, 10, 5, 3, 2, 1)
# In standard errors, over cases. A condition is the best of many, so it must clear a higher bar.
SURE_OF_LOOKUP, SURE_OF_GUARD = 1.5, 2.0


class Firing(Struct):
    """A read that a lookup would have made. `worth` is in turns: a share of one if the agent wanted it, else a cost."""

    case: str
    read: tuple[int, Key]
    worth: float
    index: int
    holds: tuple[Sequence[str], ...]


def choose(runs: Sequence[Run], world: World, reads_per_turn: float) -> list[Lookup]:
    least = 2 if len({run.case for run in runs}) < 10 else 3
    options = _firings(candidates(runs, world.reads, least), runs, world, reads_per_turn)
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


def _firings(
    lookups: list[Lookup], runs: Sequence[Run], world: World, reads_per_turn: float
) -> dict[Lookup, list[Firing]]:
    """Run each lookup alone along the recorded runs."""
    found: dict[Lookup, list[Firing]] = {lookup: [] for lookup in lookups}
    probes = [(lookup, plan.probe(lookup), list(lookup.variables.values()), found[lookup]) for lookup in lookups]
    woken: defaultdict[str | None, list[int]] = defaultdict(list)  # by a tool, or by the user
    for number, lookup in enumerate(lookups):
        for tool in {source.tool or None for source in lookup.sources} or {None}:
            woken[tool].append(number)
    tools = sorted({call.name for run in runs for call in run.calls})
    said = {pattern_code(s): s for lookup in lookups for s in lookup.sources if s.kind == "said" and not s.after}
    for number, run in enumerate(runs):
        seen, wanted, writes, awake = Seen(), world.wanted(run), 0, set(woken[None])
        fired: set[tuple[int, Key]] = set()
        known: dict[tuple[str, int], list[str]] = {}
        context, left = run.setup_tokens + sum(step.tokens for step in run.steps) / 2 + 1, len(run.turns)
        for index, step in enumerate(run.steps):
            if step.text is not None:
                seen.add(step.text)
                awake.update(woken[None])
                continue
            if index >= run.past:
                absent = [f"not seen.calls({literal(tool)})" for tool in tools if not seen.calls(tool)]
                absent += [f"not seen.said({code})" for code, source in said.items() if not seen.said(source.pattern)]
                for which in sorted(awake):
                    lookup, probe, names, firings = probes[which]
                    for args, depth, values in probe(seen):
                        if (
                            not is_whole(args)
                            or (key := key_of(lookup.tool, args)) in seen.made
                            or (which, key) in fired
                        ):
                            continue
                        fired.add((which, key))
                        if (want := wanted.get(key)) and world.serves(want, writes):
                            turn = run.steps[want.step]
                            worth = is_lookup(turn, world.reads) / len(turn.calls)
                        else:
                            likely = world.likely(key)
                            worth = -max(1 / reads_per_turn, (tokens_of(likely) if likely else 0) * left / context)
                        holds = [_facts(name, value, known) for name, value in zip(names, values, strict=True)]
                        firings.append(Firing(run.case, (number, key), worth, depth, (absent, *holds)))
                awake, left = set(), left - 1
            for call in step.calls:
                seen.add(call)
                writes += call.name not in world.reads
                awake.update(woken[call.name])
    return found


def _facts(name: str, value: object, known: dict[tuple[str, int], list[str]]) -> Sequence[str]:
    if not isinstance(value, Call | dict):
        return ()
    if (name, id(value)) not in known:  # the run keeps the value alive
        known[name, id(value)] = (
            facts(f"{name}.result", value.result) if isinstance(value, Call) else facts(name, value)
        )
    return known[name, id(value)]


def _fit(lookup: Lookup, firings: list[Firing], least: int) -> tuple[Lookup, list[Firing]] | None:
    """The lookup with the conditions and the cap that pay, and the reads that it then makes. None if it does not pay."""
    if _hit_cases(firings) < least:
        return None
    for _ in range(3):
        narrower = [(structs.replace(lookup, most=cap), [f for f in firings if f.index < cap]) for cap in CAPS]
        if len(lookup.guards) < 2:
            for guard in _best_guards(firings):
                kept = [firing for firing in firings if any(guard in holds for holds in firing.holds)]
                narrower.append((structs.replace(lookup, guards=(*lookup.guards, guard)), kept))
        narrower.sort(key=lambda option: -round(_worth(option[1]), 6))
        for option, kept in narrower:
            still = set(map(id, kept))
            dropped = [firing for firing in firings if id(firing) not in still]
            if _hit_cases(kept) >= least and _sureness(dropped) <= -SURE_OF_GUARD:
                lookup, firings = option, kept
                break
        else:
            break
    bar = SURE_OF_GUARD if lookup.guards else SURE_OF_LOOKUP
    if _sureness(firings) < min(bar, math.sqrt(least) - 0.05 if least < 3 else bar):
        return None
    # A cap that never cut anything still stands guard against a longer list than any that was seen.
    widest = max(firing.index for firing in firings) + 1
    return structs.replace(lookup, most=min(lookup.most, *(c for c in CAPS if c >= min(20, 2 * widest)))), firings


def _best_guards(firings: list[Firing]) -> list[str]:
    worth: defaultdict[str, float] = defaultdict(float)
    groups: dict[int, tuple[Sequence[str], float]] = {}
    for firing in firings:
        for holds in firing.holds:
            groups[id(holds)] = holds, groups.get(id(holds), ((), 0))[1] + firing.worth
    for holds, total in groups.values():
        for guard in holds:
            worth[guard] += total
    return sorted(worth, key=lambda guard: -round(worth[guard], 6))[:3]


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
    for lookup in lookups[::-1]:
        rest = [other for other in lookups if other is not lookup]
        if (without := worth(rest)) >= best:
            lookups, best = rest, without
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
