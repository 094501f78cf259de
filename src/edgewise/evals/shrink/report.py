"""Learns from some runs, and reports on others."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from edgewise.evals.shrink import codegen, files, paths
from edgewise.evals.shrink.choose import choose
from edgewise.evals.shrink.conditions import Facts
from edgewise.evals.shrink.effects import UNKNOWN, Effect, infer
from edgewise.evals.shrink.orderings import Ordering, orderings
from edgewise.evals.shrink.replay import Tally, World, replay
from edgewise.evals.shrink.runs import Run, sample

SAMPLE_RUNS, SAMPLE_STEPS = 400, 120  # lookups are learned from this much; they are counted on every held-out run
AS_CODE = 0.95  # of decisions predictable, and of runs on known paths
WORTH_IT = 0.05  # of model calls saved
UNORDERED = (
    "Its tool calls are in no more regular an order than if they were shuffled. "
    "If their order does not matter, look for lookups anyway with --any-order."
)

Verdict = Literal["keep the agent", "shrink it", "write it as code"]


class ToolReport(Struct):
    """`reads_used` and `reads_extra` are the generated code's reads on the held-out runs."""

    name: str
    effect: Literal["read", "write"]
    why: str
    calls: int
    reads_used: int
    reads_extra: int


class Route(Struct):
    """A known path, as the tools of each model call, and how many held-out runs took it."""

    steps: tuple[tuple[str, ...], ...]
    runs: int


class Report(Struct, kw_only=True):
    """Every count is of the held-out runs. Tokens are estimated from bytes. docs/shrink.md defines each field."""

    verdict: Verdict
    reason: str
    train_runs: int
    test_runs: int
    model_calls: int
    model_calls_saved: int
    extra_reads: int
    stale_reads: int
    follow_on_reads: int
    reads: int
    tokens: int
    tokens_saved: int
    extra_tokens: int
    predictable: int
    predictable_baseline: int
    known_paths: int
    runs_on_known_paths: int
    top_paths: list[Route]
    rules: list[Ordering]
    tools: list[ToolReport]
    lookups: int
    code: str | None
    notes: list[str]


def analyse(
    train: Sequence[Run],
    test: Sequence[Run],
    declared: Mapping[str, Effect],
    reads: Collection[str],
    writes: Collection[str],
    reads_per_turn: float,
    given: str | None = None,
    any_order: bool = False,
) -> Report:
    """`given` is the source of a prefetch function to count, in place of one that is learned."""
    effects = infer([*train, *test], declared, reads, writes)
    readable = {name for name, effect in effects.items() if effect.read}
    some = sample(train, SAMPLE_RUNS, SAMPLE_STEPS)
    learned_world = World(some, readable)
    ordered = any_order or paths.is_ordered(some)
    lookups = choose(some, learned_world, reads_per_turn) if ordered and given is None else []
    code = codegen.module(lookups) if given is None else given
    prefetch = codegen.load(code) if given is None else files.load_edited(given)
    tally = replay(prefetch, test, World([*some, *test], readable))

    predictor = paths.Predictor(_decisions(some, replay(prefetch, some, learned_world)), Facts(some))
    surprises = sum(not each.by_code and predictor.guess(each) != each.choice for each in _decisions(test, tally))
    predictable = tally.model_calls - surprises
    choices = Counter(paths.choice_of(step) for run in test for step in run.turns)
    known = set(map(paths.path_of, train))
    taken = Counter(path for path in map(paths.path_of, test) if path in known)

    verdict, reason = _verdict(tally, predictable, taken.total() / len(test), reads_per_turn, ordered)
    return Report(
        verdict=verdict,
        reason=reason,
        train_runs=len(train),
        test_runs=len(test),
        model_calls=tally.model_calls,
        model_calls_saved=tally.saved,
        extra_reads=tally.extra,
        stale_reads=tally.stale,
        follow_on_reads=tally.follow_on,
        reads=tally.reads,
        tokens=tally.tokens,
        tokens_saved=tally.tokens_saved,
        extra_tokens=tally.tokens_extra,
        predictable=predictable,
        predictable_baseline=max(choices.values(), default=0),
        known_paths=len(known),
        runs_on_known_paths=taken.total(),
        top_paths=[Route(*each) for each in taken.most_common(3)],
        rules=orderings(train, test),
        tools=list(_tools(test, effects, tally)),
        lookups=len(lookups),
        code=code if lookups or given else None,
        notes=_doubts(some, effects, reads_per_turn) if ordered and given is None else [],
    )


def _decisions(runs: Sequence[Run], tally: Tally) -> list[paths.Decision]:
    return [each for run, saved in zip(runs, tally.saved_steps, strict=True) for each in paths.decisions(run, saved)]


def _tools(runs: Sequence[Run], effects: Mapping[str, Effect], tally: Tally) -> Iterator[ToolReport]:
    calls = Counter(call.name for run in runs for step in run.turns for call in step.calls)
    for name, effect in effects.items():
        used, extra = tally.by_tool[name, True], tally.by_tool[name, False]
        yield ToolReport(name, "read" if effect.read else "write", effect.why, calls[name], used, extra)


def _doubts(runs: Sequence[Run], effects: Mapping[str, Effect], reads_per_turn: float) -> list[str]:
    """Point out the tools whose effect is worth stating, because code could make their calls."""
    unknown = {name for name, effect in effects.items() if effect is UNKNOWN}
    if not unknown:
        return []
    few = runs[: SAMPLE_RUNS // 4]
    world = World(few, unknown | {name for name, effect in effects.items() if effect.read})
    names = sorted(unknown & {lookup.tool for lookup in choose(few, world, reads_per_turn)})
    advice = "If one changes nothing, say so with --read TOOL."
    return [f"Code could also make the calls of {', '.join(names)}, but they may be writes. {advice}"] * bool(names)


def _verdict(
    tally: Tally, predictable: int, covered: float, reads_per_turn: float, ordered: bool
) -> tuple[Verdict, str]:
    if covered >= AS_CODE and predictable >= AS_CODE * tally.model_calls:
        return "write it as code", "Nearly every run takes a known path, and nearly every step follows from the last."
    if not (ordered or tally.saved):
        return "keep the agent", UNORDERED
    if tally.saved < WORTH_IT * tally.model_calls:
        return "keep the agent", f"Code would save less than {WORTH_IT:.0%} of its model calls."
    if tally.extra + tally.follow_on > reads_per_turn * tally.saved or tally.tokens_extra > tally.tokens_saved:
        return "keep the agent", "On the held-out runs, the extra reads cost more than the saved calls are worth."
    return "shrink it", "The model still has real choices to make, but code can do its routine lookups."
