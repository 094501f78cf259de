"""Small SVG charts that need no script, font or other file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from edgewise.evals.display.tables import UNITS, amount, where_cheaper
from edgewise.evals.figures.comparison import Comparison
from edgewise.evals.figures.crossover import Crossover
from edgewise.evals.figures.stats import Estimate

WIDTH, HEIGHT = 480, 300
LEFT, RIGHT, TOP, BOTTOM = 84, 30, 34, 46
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    interval: tuple[float, float] | None = None

    @classmethod
    def of(cls, x: float, estimate: Estimate) -> "Point":
        return cls(x, estimate.value, (estimate.low, estimate.high))


@dataclass(frozen=True)
class Axis:
    """`unit` is "share", or one that `amount` knows. It runs from 0 to `top`, or else to the highest value."""

    label: str
    unit: str
    top: float | None = None

    def ticks(self, values: Sequence[float]) -> list[float]:
        top = 1 if self.unit == "share" else self.top or max(values, default=0) or 1
        power = 10 ** math.floor(math.log10(top / 5))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power * 5 >= top)
        step = max(step, 1) if self.unit == "count" else step
        return [step * index for index in range(math.ceil(round(top / step, 9)) + 1)]

    def show(self, value: float) -> str:
        if self.unit == "usd":
            return f"${value:,.6f}".rstrip("0").rstrip(".")
        return f"{value:.0%}" if self.unit == "share" else amount(value, self.unit)


def chart(title: str, across: Axis, up: Axis, series: dict[str, Sequence[Point]], mark: float | None = None) -> str:
    """Points joined by lines, with their intervals. `mark` draws a vertical line."""
    points = [point for each in series.values() for point in each]
    xs, ys = across.ticks([point.x for point in points]), up.ticks([point.y for point in points])
    width, height = WIDTH - LEFT - RIGHT, HEIGHT - TOP - BOTTOM

    def x(value: float) -> float:
        return round(LEFT + width * value / xs[-1], 1)

    def y(value: float) -> float:
        return round(TOP + height * (1 - value / ys[-1]), 1)

    parts = [_text(LEFT, 18, title, 'font-weight="600"')]
    for tick in ys:
        parts.append(f'<path d="M{LEFT} {y(tick)}h{width}" stroke="#e3e3e3"/>')
        parts.append(_text(LEFT - 8, y(tick) + 4, up.show(tick), 'text-anchor="end"'))
    parts += [_text(x(tick), TOP + height + 18, across.show(tick), 'text-anchor="middle"') for tick in xs]
    parts.append(_text(LEFT + width / 2, HEIGHT - 10, across.label, 'text-anchor="middle"'))
    parts.append(_text(-TOP - height / 2, 14, up.label, 'text-anchor="middle" transform="rotate(-90)"'))
    if mark is not None:
        parts.append(f'<path d="M{x(mark)} {TOP}v{height}" stroke="#222" stroke-dasharray="4 4"/>')
    for index, (name, each) in enumerate(series.items()):
        colour, inside = COLOURS[index % len(COLOURS)], [point for point in each if point.y <= ys[-1]]
        # Shifted, so that equal points stay in sight.
        shift = 3 * (index - (len(series) - 1) / 2) if across.unit == "count" else 0
        dots = [(x(point.x) + shift, y(point.y), point) for point in inside]
        line = " ".join(f"{at},{level}" for at, level, _ in dots)
        parts.append(f'<g stroke="{colour}" fill="{colour}"><polyline points="{line}" fill="none" stroke-width="2"/>')
        for at, level, point in dots if len(each) < 12 else ():
            if point.interval:
                parts.append(f'<path d="M{at} {y(point.interval[0])}V{y(point.interval[1])}" opacity=".45"/>')
            tip = escape(f"{name}: {across.show(point.x)}, {up.show(point.y)}")
            parts.append(f'<circle cx="{at}" cy="{level}" r="3.5"><title>{tip}</title></circle>')
        row = HEIGHT + 10 + 16 * index
        parts.append(f'<circle cx="{LEFT + 4}" cy="{row - 4}" r="4"/></g>{_text(LEFT + 14, row, name)}')
    total = HEIGHT + 4 + 16 * len(series)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {total}" width="{WIDTH}" role="img" '
        f'aria-label="{escape(title)}" font-family="system-ui, sans-serif" font-size="12" fill="#222">\n'
        f'<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(text)}</text>'


def frontier(found: Comparison) -> str:
    series: dict[str, Sequence[Point]] = {
        name: [Point.of(standing.cost, standing.summary.pass_k[1])] for name, standing in found.standings.items()
    }
    across = Axis(f"{UNITS[found.unit]} a trial", found.unit)
    return chart("Correctness against cost", across, Axis("pass^1, with its 95% interval", "share"), series)


def reliability(found: Comparison) -> str | None:
    series: dict[str, Sequence[Point]] = {
        name: [Point.of(k, each) for k, each in standing.summary.pass_k.items()]
        for name, standing in found.standings.items()
    }
    if max(map(len, series.values())) < 2:
        return None
    return chart("The chance that k trials all pass", Axis("k", "count"), Axis("pass^k", "share"), series)


def latency(found: Comparison) -> str | None:
    series: dict[str, Sequence[Point]] = {}
    for name, standing in found.standings.items():
        if spread := standing.summary.spreads["seconds"]:
            series[name] = [Point(0.5, spread.median), Point(0.95, spread.p95), Point(0.99, spread.p99)]
    return chart("Latency", Axis("percentile", "share"), Axis("seconds", "seconds"), series) if series else None


def crossing(each: Crossover, unit: str) -> str:
    series: dict[str, Sequence[Point]] = {}
    for name, mix in zip((each.code, each.agent), each.mixes, strict=True):
        costs = ((step / 200, mix.per_right(step / 200)) for step in range(201))
        series[name] = [Point(at, cost) for at, cost in costs if cost is not None]
    # A build that fails every unforeseen input runs off to infinity, so the middle of the range sets the scale.
    middle = max(mix.per_right(at) or 0 for mix in each.mixes for at in (0.5, each.share or 0.5))
    highest = max((point.y for points in series.values() for point in points), default=0)
    up = Axis(f"{UNITS[unit]} per right answer", unit, min(highest, 2 * middle) or None)
    title = f"Where {each.agent} is cheaper: {where_cheaper(each)}"
    return chart(title, Axis("share of unforeseen inputs", "share"), up, series, each.share or None)
