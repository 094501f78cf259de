"""Finds the way that a run took through its flow's graph. The journal has no line numbers, so steps match by name."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from edgewise.check import Edge, Graph
from edgewise.server.ui.text import parsed
from edgewise.server.ui.timeline import Row, Timeline

Way = tuple[Edge, ...]
Ways = dict[tuple[str, str], list[Way]]  # by the nodes that they lead from and to
MOST_WAYS = 500  # out of one node


class Visit(NamedTuple):
    """`said` holds the values in a model's answer, which tell apart the arms of the choice that follows."""

    kind: str
    name: str = ""
    said: frozenset[str] = frozenset()


class Route(Struct):
    """Nodes' ids and edges: those that the run surely took, and those that its steps cannot tell apart."""

    taken: set[str | Edge]
    possible: set[str | Edge]
    strays: int  # steps that the graph does not lead to


def _visits(holder: Row) -> Iterator[Visit]:
    """As the graph has it, an agent returns to its model after every tool, and a repair is no new step."""
    looping, asked = holder.kind in ("agent", "ask"), False
    rows = [row for row in holder.children if _is_drawn(row)]
    for row, following in zip(rows, [*rows[1:], None], strict=False):
        if row.kind == "model":
            same = following and following.kind == "model" and _scope(following) == _scope(row)
            if not same:
                answer = parsed(row.step.text)
                values = answer.values() if isinstance(answer, dict) else [answer]
                yield Visit("model", "", frozenset(each for each in values if isinstance(each, str) and len(each) < 99))
            asked = True
            continue
        if looping and not asked:
            yield Visit("model")
        asked = row.kind == "question"
        if row.kind == "question":
            yield Visit("person")
        elif row.kind == "tool":
            yield Visit("tool", row.step.name)
        yield from _visits(row)


def _is_drawn(row: Row) -> bool:
    if row.kind == "tool":
        return bool(row.step.effect)  # it ran
    return row.kind not in ("note", "value", "undo") and (row.kind, row.step.text) != ("question", "unknown")


def _scope(row: Row) -> str:
    return row.step.key.rpartition(".")[0]


class _Walker:
    def __init__(self, graph: Graph) -> None:
        self.nodes = {node.id: node for node in graph.nodes}
        self.out: defaultdict[str, list[Edge]] = defaultdict(list)
        for edge in graph.edges:
            self.out[edge.start].append(edge)
        self.titles = {edge.title.strip("\"'") for edge in graph.edges if edge.owner == "model"}
        self._ways: dict[tuple[str, frozenset[str]], list[Way]] = {}

    def ways(self, start: str, said: frozenset[str]) -> list[Way]:
        """From a node to each next one that would leave a step in the journal."""
        if (start, said := said & self.titles) not in self._ways:
            found = self._ways[start, said] = []
            stack: list[Way] = [(edge,) for edge in self._exits(start, said)]
            while stack and len(found) + len(stack) < MOST_WAYS:
                way = stack.pop(0)
                node = self.nodes[way[-1].end]
                found.append(way)
                # An approval may be needed only for some arguments.
                if node.kind in ("choice", "step", "unknown") or (node.kind, node.title) == ("person", "approval"):
                    stack += [(*way, edge) for edge in self._exits(node.id, said) if edge not in way]
        return self._ways[start, said]

    def _exits(self, id: str, said: frozenset[str]) -> list[Edge]:
        named = [edge for edge in self.out[id] if edge.owner == "model" and edge.title.strip("\"'") in said]
        return named or self.out[id]

    def fits(self, id: str, visit: Visit) -> bool:
        node = self.nodes[id]
        if visit.kind == "tool":  # which `check` draws as a plain step if it cannot find its source
            return node.kind in ("tool", "step", "unknown") and node.title.removesuffix("?") == visit.name
        return node.kind == visit.kind


def route(graph: Graph, timeline: Timeline) -> Route:
    walker, here, said, strays = _Walker(graph), {graph.nodes[0].id}, frozenset[str](), 0
    timeline.root.kind = next((step.text for step in timeline.run.trace if step.kind == "scope"), "flow")
    legs: list[Ways] = []
    for visit in [*_visits(timeline.root), *[Visit("end")] * (timeline.run.status == "done")]:
        leg: Ways = defaultdict(list)
        for start in here:
            for way in walker.ways(start, said):
                if walker.fits(way[-1].end, visit):
                    leg[start, way[-1].end].append(way)
        if not leg and legs:  # a refused approval goes back to the model by no edge
            refused = [(end, start) for start, end in legs[-1] if walker.nodes[end].kind == "person"]
            leg = {ends: [()] for ends in refused if walker.fits(ends[1], visit)}
        if not leg:
            leg = {(start, id): [()] for start in here for id in walker.nodes if walker.fits(id, visit)}
            strays += bool(leg)
        if leg:
            legs.append(leg)
            here, said = {end for _, end in leg}, visit.said or (said if visit.kind != "model" else frozenset())
    found = Route({graph.nodes[0].id}, set(), strays)
    for leg in reversed(legs):  # only the ways that lead on to what came next
        kept = {ends: ways for ends, ways in leg.items() if ends[1] in here}
        options: list[set[str | Edge]] = [
            {end, *way, *(edge.end for edge in way)} for (_, end), ways in kept.items() for way in ways
        ]
        found.taken |= set.intersection(*options)
        found.possible |= set.union(*options)
        here = {start for start, _ in kept}
    return found
