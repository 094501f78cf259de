"""Places a graph's nodes in layers from top to bottom, and routes its edges between them. Sizes are in pixels."""

import math
import random
from collections import defaultdict
from itertools import combinations, pairwise
from statistics import fmean

from msgspec import Struct, field

from edgewise.check import Edge, Graph, Node
from edgewise.server.ui.text import shorten

HEIGHT, GAP, MARGIN = 36, 22, 20
LEAST_DROP, LABELLED_DROP, MOST_DROP = 28, 60, 110  # between two layers
LETTER = 7.3  # the width of one, in the monospaced font of a node
LONGEST_TITLE, LONGEST_LABEL = 34, 22
SWEEPS, STARTS = 6, 30
EFFORT = 1500  # boxes times starts


class Box(Struct, eq=False):
    """A node, or with no `node` the place where an edge crosses a layer. `x` is its middle and `y` its top."""

    node: Node | None
    title: str
    layer: int
    width: float
    x: float = 0
    y: float = 0
    above: list["Box"] = field(default_factory=list)
    below: list["Box"] = field(default_factory=list)


class Wire(Struct):
    """`back` is the edge that returns along the same line, as a tool's result does."""

    edge: Edge
    back: Edge | None
    path: str
    label: str
    x: float  # of the label
    y: float


class Drawing(Struct):
    boxes: list[Box]
    wires: list[Wire]
    width: float
    height: float


def draw(graph: Graph) -> Drawing:
    """Nodes come in the order of the source, so an edge to an earlier one is a loop, and is drawn upwards."""
    order = {node.id: place for place, node in enumerate(graph.nodes)}
    pairs = {edge: sorted((edge.start, edge.end), key=order.__getitem__) for edge in graph.edges}
    boxes = _layered(graph, order, pairs)
    returns = {(edge.end, edge.start): edge for edge in pairs if order[edge.end] < order[edge.start] and not edge.title}
    backs = {edge: returns.pop((edge.start, edge.end)) for edge in pairs if (edge.start, edge.end) in returns}
    for back in backs.values():
        del pairs[back]
    layers: defaultdict[int, list[Box]] = defaultdict(list)
    for box in boxes.values():
        layers[box.layer].append(box)
    chains = {}
    for edge, (upper, lower) in pairs.items():
        room = LETTER * len(shorten(edge.title, LONGEST_LABEL))
        between = range(boxes[upper].layer + 1, boxes[lower].layer)
        crossings = [Box(None, "", layer, room if layer == between[0] else 0) for layer in between]
        chains[edge] = chain = [boxes[upper], *crossings, boxes[lower]]
        for crossing in crossings:
            layers[crossing.layer].append(crossing)
        for high, low in pairwise(chain if upper != lower else ()):
            high.below.append(low)
            low.above.append(high)
    rows = [layers[layer] for layer in sorted(layers)]
    _arrange(rows)
    everything = [box for row in rows for box in row]
    left = min(box.x - box.width / 2 for box in everything) - MARGIN * 2
    labelled = {chain[0].layer for edge, chain in chains.items() if edge.title and len(chain) == 2}
    top: float = MARGIN
    for row in rows:
        slant = max((abs(box.x - low.x) for box in row for low in box.below), default=0)
        for box in row:
            box.x, box.y = round(box.x - left, 1), top
        top += HEIGHT + round(
            min(max(slant / 3.5, LABELLED_DROP if row[0].layer in labelled else LEAST_DROP), MOST_DROP)
        )
    width = max(box.x + box.width / 2 for box in everything) + MARGIN * 2
    return Drawing(list(boxes.values()), _wires(chains, backs), round(width), rows[-1][0].y + HEIGHT + MARGIN)


def _layered(graph: Graph, order: dict[str, int], pairs: dict[Edge, list[str]]) -> dict[str, Box]:
    after: defaultdict[str, list[str]] = defaultdict(list)
    for upper, lower in pairs.values():
        after[lower] += [upper] if upper != lower else []
    for edge in graph.edges:
        if order[edge.end] < order[edge.start]:  # what follows a loop goes below all of it
            for out in graph.edges:
                if out.start == edge.end and out.title in ("answer", "done") and order[out.end] > order[edge.start]:
                    after[out.end].append(edge.start)
    boxes: dict[str, Box] = {}
    for node in graph.nodes:
        layer = max((boxes[each].layer + 1 for each in after[node.id]), default=0)
        title = shorten(node.title, LONGEST_TITLE)
        boxes[node.id] = Box(node, title, layer, round(max(len(title) * LETTER + 48, 84)))
    return boxes


def _arrange(rows: list[list[Box]]) -> None:
    """Settle the boxes from several starts, the first in the source's order, and keep what has fewest crossings."""
    boxes, dice = [box for row in rows for box in row], random.Random(0)
    best: tuple[float, list[float]] = math.inf, []
    for attempt in range(max(1, min(STARTS, EFFORT // len(boxes)))):
        for row in rows:
            natural = [fmean(each.x for each in box.above) if box.above else 0 for box in row]
            _spread(row, [dice.uniform(-200, 200) for _ in row] if attempt else natural)
        _settle(rows)
        if (found := sum(map(_crossings, rows))) < best[0]:
            best = found, [box.x for box in boxes]
        if not found:
            break
    for box, x in zip(boxes, best[1], strict=True):
        box.x = x


def _settle(rows: list[list[Box]]) -> None:
    """Draw each box towards its neighbours, up and down the layers in turn."""
    for sweep in range(SWEEPS):
        for row in rows if sweep % 2 else reversed(rows):
            near = [(box.above if sweep % 2 else box.below + box.above) or [box] for box in row]
            _spread(row, [fmean(each.x for each in some) for some in near])


def _crossings(row: list[Box]) -> int:
    links = [(box.x, low.x) for box in row for low in box.below]
    return sum((a - c) * (b - d) < 0 for (a, b), (c, d) in combinations(links, 2))


def _spread(row: list[Box], wishes: list[float]) -> None:
    """Put boxes as near their wishes as they can be without overlap, by merging those that collide into blocks."""
    ranked = sorted(zip(wishes, row, strict=True), key=lambda each: round(each[0]))
    row[:] = [box for _, box in ranked]
    offsets, blocks = [0.0], list[list[float]]()
    for one, other in pairwise(row):
        offsets.append(offsets[-1] + (one.width + other.width) / 2 + GAP)
    for (wish, _), offset in zip(ranked, offsets, strict=True):
        blocks.append([wish - offset])
        while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    starts = [start for block in blocks for start in [fmean(block)] * len(block)]
    for box, start, offset in zip(row, starts, offsets, strict=True):
        box.x = start + offset


def _wires(chains: dict[Edge, list[Box]], backs: dict[Edge, Edge]) -> list[Wire]:
    sides = defaultdict(list)
    for edge, chain in chains.items():
        sides[chain[0], "bottom"].append((chain[1].x, edge))
        sides[chain[-1], "top"].append((chain[-2].x, edge))
    ports = {}
    for (box, side), ends in sides.items():
        step = min(16, (box.width - 28) / len(ends))
        for place, (_, edge) in enumerate(sorted(ends, key=lambda end: end[0])):
            ports[edge, side] = box.x + step * (place - (len(ends) - 1) / 2)
    wires = []
    for edge, (first, *crossings, last) in chains.items():
        label = shorten(edge.title, LONGEST_LABEL)
        if first is last:
            x, y = first.x + first.width / 2, first.y
            wires.append(Wire(edge, None, f"M{x} {y + 26}c36 14 36 -30 2 -16", label, x + 10, y - 8))
            continue
        points = [(ports[edge, "bottom"], first.y + HEIGHT + 1)]
        points += [(box.x, box.y + down) for box in crossings for down in (0, HEIGHT)]
        points.append((ports[edge, "top"], last.y - 1))
        (x0, y0), (x1, y1) = points[:2]
        at = (x1, y1 + HEIGHT / 2) if crossings else (x0 * 0.25 + x1 * 0.75, y0 * 0.4 + y1 * 0.6)
        if first.node and first.node.id != edge.start:
            points.reverse()
        curves = (f"C{a:.1f} {(b + d) / 2} {c:.1f} {(b + d) / 2} {c:.1f} {d}" for (a, b), (c, d) in pairwise(points))
        wires.append(Wire(edge, backs.get(edge), f"M{points[0][0]:.1f} {points[0][1]}{''.join(curves)}", label, *at))
    return wires
