"""Turn a graph of named nodes into loops and branches."""

from __future__ import annotations

from collections.abc import Callable

from msgspec import Struct, field

from edgewise.check.reader.frame import Frame
from edgewise.check.reader.values import NOTHING, Args, Grade, Value
from edgewise.check.source.files import Site
from edgewise.check.steps import CLEAN, UNKNOWN, Block, Branch, Call, Edge, Exit, Loop, Network, Step, Taint

NODE_SHARE = 700  # statements
START, END = "__start__", "__end__"


class Visit(Struct, eq=False):
    """What running one node showed."""

    site: Site
    fixed: list[str] = []  # always next
    options: list[str] = []  # next if `test` says so
    test: Value = field(default_factory=lambda: NOTHING)
    fanned: list[str] = []  # run once for each item of a list
    fan_taint: Taint = CLEAN
    fan_most: float = UNKNOWN
    steps: Block = []

    @property
    def successors(self) -> list[str]:
        return [name for name in dict.fromkeys(self.fixed + self.options + self.fanned) if name != END]


def walk_network(f: Frame, args: Args, visit: Callable[[str], Visit], cap: Value | None) -> None:
    """Read every node that `START` reaches, and emit the whole. `cap` is a stated limit on the steps."""
    visits = _visit_all(f, visit, [START], grow=True)
    reach = {name: _reachable(visits, name) for name in visits}
    # Upstream nodes reach more than those after them, so this is the order in which the parts run.
    order = sorted(visits, key=lambda name: -len(reach[name] | {name}))
    network = Network(f.site(args.node), [])
    done: set[str] = set()
    for name in order:
        if name in done:
            continue
        part = [other for other in order if other in reach[name] and name in reach[other]]
        done.update(part or [name])
        start = f.program.tick()
        visits |= _visit_all(f, visit, part or [name])
        if part:
            again = f.program.tick()
            visits |= _visit_all(f, visit, part)
            steps: Block = [_cycle(f, network, visits, part, start, again, cap)]
        else:
            steps = _node(f, network, visits, name, [])
        network.body += _entered(f, visits, reach, part or [name], steps)
    f.emit(network)


def _visit_all(f: Frame, visit: Callable[[str], Visit], names: list[str], grow: bool = False) -> dict[str, Visit]:
    visits: dict[str, Visit] = {}
    for name in names:
        outer, control, live = f.divert(), f.control, f.live
        # Each node is a function of its own, with a share of the allowance, unless graphs are nested deeply.
        f.reading.statements = min(f.reading.statements, NODE_SHARE * len(f.reading.running))
        visits[name] = visit(name)
        visits[name].steps, f.control, f.live = f.restore(outer), control, live
        if grow:
            names += [other for other in visits[name].successors if other not in names]
    return visits


def _reachable(visits: dict[str, Visit], start: str) -> set[str]:
    found = list(visits[start].successors)
    for name in found:
        found += [other for other in visits[name].successors if other not in found] if name in visits else []
    return set(found)


def _node(f: Frame, network: Network, visits: dict[str, Visit], name: str, cycle: list[str]) -> Block:
    """A node's own steps, then the choice that it makes."""
    visit = visits[name]
    call = network.nodes[name] = Call(visit.site, name, visit.steps)
    taint = f.own(visit.test.taint)
    options = list(dict.fromkeys(visit.options))
    chooses = bool(taint) and (len(options) > 1 or not visit.fanned)
    network.edges += [Edge(name, end) for end in dict.fromkeys(visit.fixed)]
    network.edges += [Edge(name, end, chooses) for end in options if end not in visit.fanned]
    network.edges += [Edge(name, end, chooses, "each") for end in dict.fromkeys(visit.fanned)]
    if len(options) < 2:
        return [call]
    # A cap in the chooser shows as a counter on the way to one of its returns.
    counter = visit.test.counter or _counter(visit.steps)
    may_leave = cycle and not set(visit.fixed).intersection(cycle)
    arms: list[Block] = [[Exit(visit.site, "break")] if may_leave and end not in cycle else [] for end in options]
    return [call, Branch(visit.site, arms, options, taint, counter, picks=True)]


def _counter(steps: Block) -> int:
    ticks = []
    for step in steps:
        if isinstance(step, Branch):
            ticks += [step.counter, *map(_counter, step.arms)]
        elif isinstance(step, Call) and not step.tick:
            ticks.append(_counter(step.body))
    return min(filter(None, ticks), default=0)


def _cycle(
    f: Frame, network: Network, visits: dict[str, Visit], part: list[str], start: int, again: int, cap: Value | None
) -> Step:
    body = [step for name in part for step in _fanned(f, visits, name, _node(f, network, visits, name, part))]
    site = next((visits[name].site for name in part if visits[name].options), visits[part[0]].site)
    loop = Loop(site, body, "while", 1, cap.most if cap else UNKNOWN, capped=cap is not None, start=start, again=again)
    people = [name for name in part if f.program.labeller.facts(visits[name].steps).person]
    for name in part:
        taint = f.own(visits[name].test.taint)
        if taint and max(taint) >= start and len(set(visits[name].options)) > 1:
            others = {other: visit for other, visit in visits.items() if other not in people}
            if (
                not people
                or visits[name].test.grade == Grade.REQUEST
                or (name in others and name in _reachable(others, name))
            ):
                loop.taint, loop.site = taint, visits[name].site
        # A node may count its visits and set the flag that a chooser then reads.
        loop.capped |= 0 < _counter(visits[name].steps) <= again
    return loop


def _fanned(f: Frame, visits: dict[str, Visit], name: str, steps: Block) -> Block:
    for visit in visits.values():
        if name in visit.fanned:
            tick = f.program.tick()
            fan = Loop(visit.site, steps, "rows", 0, visit.fan_most, visit.fan_taint, not visit.fan_taint, tick, tick)
            return [fan]
    return steps


def _entered(f: Frame, visits: dict[str, Visit], reach: dict[str, set[str]], part: list[str], steps: Block) -> Block:
    """`steps`, as many times as the edges into this part of the graph can start it."""
    name, site = part[0], visits[part[0]].site
    if name not in reach[name]:
        steps = _fanned(f, visits, name, steps)
    always = name == START or name in _reachable({n: Visit(site, v.fixed) for n, v in visits.items()}, START)
    # Parallel paths of different lengths start a node once each.
    forks = any(len(set(visit.fixed)) + bool(visit.options) > 1 for visit in visits.values())
    most = _arrivals(visits, reach, part) if forks else 1
    tick = f.program.tick()
    return steps if always and most == 1 else [Loop(site, steps, "rows", int(always), most, CLEAN, True, tick, tick)]


def _arrivals(visits: dict[str, Visit], reach: dict[str, set[str]], part: list[str]) -> float:
    """The number of different distances from the start at which a path enters `part`."""
    if any(name in reach[name] and part[0] in reach[name] and name not in part for name in visits):
        return UNKNOWN  # a cycle before it may start it on every pass
    level, count = {START}, 0
    for _ in visits:
        level = {other for name in level if name in visits and name not in part for other in visits[name].successors}
        count += not level.isdisjoint(part)
    return max(count, 1)
