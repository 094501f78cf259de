"""The numbers behind each plot. Places and sizes are in percent of the plot."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate

from msgspec import Struct

from edgewise.server.ui.text import count, money
from edgewise.server.ui.timeline import Row, Timeline
from edgewise.types import defaults

BINS = 20
MOST_BARS = 120
MOST_POINTS = 400


class Spread(Struct):
    """A histogram on a logarithmic axis. Each bin is its height and its caption."""

    bins: list[tuple[int, str]]
    median: str
    p95: str
    least: str
    most: str


def spread(values: Sequence[float], word: Callable[[float], str]) -> Spread | None:
    if not values:
        return None
    ordered = sorted(values)
    low = next(filter(None, ordered), 1)  # zeros share the first bin
    reach = math.log(max(ordered[-1], low) / low)
    counts = [0] * BINS
    for value in ordered:
        counts[min(int(BINS * math.log(max(value, low) / low) / reach), BINS - 1) if reach else 0] += 1
    edges = [word(ordered[0]), *(word(low * math.exp(reach * n / BINS)) for n in range(1, BINS)), word(ordered[-1])]
    bins = [
        (
            round(100 * found / max(counts)),
            f"{found} from {edges[n]} to {edges[n + 1 if reach else -1]}" if found else "",
        )
        for n, found in enumerate(counts)
    ]
    median, p95 = (word(ordered[math.ceil(share * len(ordered)) - 1]) for share in (0.5, 0.95))
    return Spread(bins, median, p95, edges[0], edges[-1])


class Bar(Struct):
    index: int  # of its step
    height: float
    cached: float  # the share of the bar
    evicted: bool
    caption: str


class Prompts(Struct):
    """With more calls than bars, each bar is the largest of `group` calls."""

    bars: list[Bar]
    peak: int
    calls: int
    group: int


def prompts(timeline: Timeline) -> Prompts | None:
    counted = [(row, usage) for row in timeline.by_index if row.step.reply and (usage := row.step.usage)]
    if not counted:
        return None
    peak, group = max(usage.input_tokens for _, usage in counted), math.ceil(len(counted) / MOST_BARS)
    bars = []
    for first in range(0, len(counted), group):
        some = counted[first : first + group]
        place, (row, usage) = max(enumerate(some, first + 1), key=lambda each: each[1][1].input_tokens)
        evicted = any((each.step.key, "evicted") in timeline.history.notes for each, _ in some)
        caption = f"Call {place}: {usage.input_tokens:,} tokens"
        caption += f", {usage.cached_tokens:,} cached" * bool(usage.cached_tokens) + ", after an eviction" * evicted
        cached = 100 * usage.cached_tokens / max(usage.input_tokens, 1)
        bars.append(Bar(row.index, round(100 * usage.input_tokens / max(peak, 1), 1), round(cached), evicted, caption))
    return Prompts(bars, peak, len(counted), group)


class Spending(Struct):
    """`path` draws the running total, in a box of 100 by 100 whose top is the limit, or else the total."""

    title: str
    path: str
    used: str
    limit: str | None
    share: float
    owner: str
    calls: int


def spending(timeline: Timeline) -> Spending | None:
    """Against the dollar limit that is nearest to being reached. Without prices, calls are plotted instead."""
    calls = [row for row in timeline.by_index if row.step.usage and row.step.usage.calls]
    if not calls:
        return None
    history = timeline.history
    scopes = [step.opened for step in history.steps.values() if step.opened]
    if priced := [scope for scope in scopes if scope.limits.get("usd")]:
        scope = max(priced, key=lambda each: history.spend[each.key].usd / each.limits["usd"])
        within = [row for row in calls if row.step.key.startswith(f"{scope.key}.")] if scope.key else calls
        return _plot("Spend", _costs(within), scope.limits["usd"], scope.name if scope.key else "", money)
    if history.usage.usd:
        return _plot("Spend", _costs(calls), None, "", money)
    stated = {scope.key: scope.limits["calls"] for scope in scopes if "calls" in scope.limits}
    return _plot("Model calls", [1] * len(calls), stated.get("") if stated else defaults.CALLS, "", count)


def _costs(calls: Sequence[Row]) -> list[float]:
    return [row.step.usage.usd or 0 for row in calls if row.step.usage] or [0]


def _plot(
    title: str, costs: Sequence[float], limit: float | None, owner: str, word: Callable[[float], str]
) -> Spending:
    totals = list(accumulate(costs))
    top, every = max(limit or 0, totals[-1]) or 1, math.ceil(len(totals) / MOST_POINTS)
    shown = totals[::-every][::-1]
    stairs = (f"V{100 - 100 * total / top:.1f}H{100 * n / len(shown):.2f}" for n, total in enumerate(shown, 1))
    share = 100 * totals[-1] / top
    return Spending(
        title, f"M0 100{''.join(stairs)}", word(totals[-1]), word(limit) if limit else None, share, owner, len(costs)
    )
