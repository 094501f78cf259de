"""Who owns the edges of a tree of steps."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from edgewise.check.source.files import Site
from edgewise.check.steps import (
    CLEAN,
    UNKNOWN,
    Action,
    Ask,
    Block,
    Branch,
    Call,
    Exit,
    ExitKind,
    Loop,
    Network,
    Scope,
    Step,
    Taint,
    Try,
    Turns,
    Unresolved,
    written,
)

Label = Literal["code", "chain", "router", "agent"]
LABELS: tuple[Label, ...] = ("code", "chain", "router", "agent")


class Choice(Struct, frozen=True):
    """A place where model output decides something."""

    site: Site
    taint: Taint


class Cycle(Struct, frozen=True):
    """A loop that a model steers."""

    site: Site
    choice: Choice
    capped: bool
    why: str


class Way(Struct, frozen=True):
    """A way out of a block, with the model's choice and the counter that lead to it."""

    choice: Choice | None = None
    counter: int = 0

    def merged(self, other: "Way") -> "Way":
        counters = [tick for tick in (self.counter, other.counter) if tick]
        return Way(_later(self.choice, other.choice), min(counters, default=0))


class Facts(Struct, eq=False):
    """What a step, and everything in it, does."""

    ask: Site | None = None  # its first model call
    acts: bool = False  # it has a step worth choosing
    uses_tools: bool = False  # edgewise's
    effects: bool = False  # it does more than compute
    person: bool = False  # every pass waits for a person
    reads: Taint = CLEAN  # model output that its model calls are shown
    runs: Choice | None = None  # model output that it executes
    choice: Choice | None = None
    cycle: Cycle | None = None  # an uncapped one, if there is any
    fan_out: Site | None = None  # an uncapped one
    unresolved: Step | None = None  # a call that may reach a model
    assumed: Step | None = None  # a call into code that was not read, outside any tool
    exits: dict[ExitKind, Way] = {}

    def include(self, other: "Facts") -> None:
        """Take in all that holds however `other` is reached."""
        self.ask = self.ask or other.ask
        self.acts |= other.acts
        self.uses_tools |= other.uses_tools
        self.effects |= other.effects
        if other.reads:
            self.reads |= other.reads
        if other.runs:
            self.runs = _later(self.runs, other.runs)
        if other.choice:
            self.choice = _later(self.choice, other.choice)
        self.fan_out = self.fan_out or other.fan_out
        self.unresolved = self.unresolved or other.unresolved
        self.assumed = self.assumed or other.assumed
        if other.cycle:
            self.add_cycle(other.cycle)

    def add_cycle(self, cycle: Cycle) -> None:
        if self.cycle is None or (self.cycle.capped and not cycle.capped):
            self.cycle = cycle

    def add_exit(self, kind: ExitKind, way: Way) -> None:
        self.exits[kind] = way.merged(self.exits[kind]) if kind in self.exits else way

    @property
    def label(self) -> Label:
        if self.ask is None:
            return "code"
        return "agent" if self.cycle else "router" if self.choice else "chain"


_NOTHING = Facts()


def _later(first: Choice | None, second: Choice | None) -> Choice | None:
    """The choice that rests on the most recent model call, which is the one that an enclosing loop may own."""
    if first is None or second is None:
        return first or second
    return second if max(second.taint) > max(first.taint) else first


def _own(choice: Choice | None) -> Choice | None:
    return Choice(choice.site, taint) if choice and (taint := written(choice.taint)) else None


def _since(choice: Choice | None, tick: int) -> Choice | None:
    return choice if choice and max(choice.taint) >= tick else None


class Labeller:
    """Works out facts, once for each shared block, and keeps what it found about each loop and branch."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Block, Facts]] = {}
        self.cycles: dict[Step, Cycle] = {}
        self.fan_outs: set[Step] = set()

    def facts(self, block: Block) -> Facts:
        if not block:
            return _NOTHING
        if (known := self._known.get(id(block))) is None:
            known = self._known[id(block)] = (block, self._sequence(block))  # holding the block keeps its id its own
        return known[1]

    def _sequence(self, block: Block) -> Facts:
        whole = Facts()
        for step in block:
            part = self.of(step)
            whole.include(part)
            whole.person |= part.person
            # An earlier exit decides whether this step runs at all.
            gate = Way()
            for kind, way in whole.exits.items():
                if kind != "recurse":
                    if part.acts:
                        whole.choice = _later(whole.choice, _own(way.choice))
                    gate = gate.merged(Way(None, way.counter) if kind == "raise" else way)
            for kind, way in part.exits.items():
                whole.add_exit(kind, way.merged(gate))
        return whole

    def of(self, step: Step) -> Facts:
        match step:
            case Exit():
                return Facts(exits={step.kind: Way()})
            case Action():
                runs = Choice(step.site, step.runs) if step.runs else None
                person = step.kind in ("person", "review")
                unread = step if step.assumed else None
                acts = person or step.kind in ("work", "io")
                return Facts(acts=acts, effects=acts, person=person, runs=runs, assumed=unread)
            case Call():
                return self._call(step)
            case Branch():
                return self._branch(step)
            case Ask():
                return Facts(ask=step.site, acts=True, effects=True, reads=step.reads)
            case Loop():
                return self._loop(step)
            case Try():
                return self._try(step)
            case Scope() | Network():
                return self.facts(step.body)
            case Turns():
                return self._turns(step)
        assert isinstance(step, Unresolved)
        return Facts(acts=not step.notifies, effects=True, unresolved=step)

    def _call(self, call: Call) -> Facts:
        inner = self.facts(call.body)
        facts = Facts(person=inner.person)
        facts.include(inner)
        facts.acts |= call.counts
        facts.uses_tools |= call.tool is not None
        facts.effects |= call.tool is not None
        if call.tool and not call.tool.delegate:
            facts.assumed = None  # a tool is where calls to the outside world belong
        if call.tick:
            facts.reads, facts.runs = call.reads, None
            facts.choice = inner.choice and Choice(inner.choice.site, frozenset({call.tick}))
            return facts
        facts.exits = {kind: way for kind, way in inner.exits.items() if kind in ("recurse", "signal")}
        if "raise" in inner.exits and inner.exits["raise"].counter:
            # A helper that raises on bad output is validation and no gate, but one that raises at a count is a cap.
            facts.exits["raise"] = Way(None, inner.exits["raise"].counter)
        return facts

    def _branch(self, branch: Branch) -> Facts:
        facts = Facts()
        here = Way(Choice(branch.site, branch.taint) if branch.taint else None, branch.counter)
        for arm in map(self.facts, branch.arms):
            facts.include(arm)
            for kind, way in arm.exits.items():
                facts.add_exit(kind, way.merged(here))
        if facts.acts or branch.picks:
            facts.choice = _later(here.choice if branch.picks else _own(here.choice), facts.choice)
        return facts

    def _try(self, step: Try) -> Facts:
        facts = Facts(person=self.facts(step.body).person)
        for part in map(self.facts, (step.body, *step.handlers, step.final)):
            facts.include(part)
            for kind, way in part.exits.items():
                facts.add_exit(kind, way)
        return facts

    def _turns(self, turns: Turns) -> Facts:
        facts = self.of(turns.ask)
        for tool in turns.tools:
            facts.include(self.facts(tool))
        facts.include(replace(self.facts(turns.checks), choice=None, runs=None))  # a bounded repair changes no label
        if turns.tools:
            facts.choice = Choice(turns.site, frozenset({turns.ask.tick}))
            facts.add_cycle(Cycle(turns.site, facts.choice, True, "picks each tool, and when to stop"))
        return facts

    def _loop(self, loop: Loop) -> Facts:
        body = self.facts(loop.body)
        facts = Facts(person=body.person and loop.kind == "recursion")
        facts.include(body)
        test = Choice(loop.site, loop.taint) if loop.taint else None
        inside = ("recurse",) if loop.kind == "recursion" else ("break", "continue")
        for kind, way in body.exits.items():
            if kind == "recurse" and loop.kind == "rows" and not test and not _searches(loop):
                facts.exits[kind] = Way(None, 1)  # it walks the code's own data, which ends
            elif kind not in inside:
                facts.exits[kind] = way.merged(Way(test)) if kind == "recurse" else way
        if body.acts and (loop.picks or loop.kind == "while"):
            facts.choice = _later(facts.choice, _own(test))
        if body.ask is None:
            return facts
        if cycle := _cycle(loop, body, test):
            self.cycles[loop] = cycle
            facts.add_cycle(cycle)
            facts.choice = _later(facts.choice, cycle.choice)
        elif _own(test) and loop.kind in ("rows", "range") and loop.most == UNKNOWN and not loop.capped:
            self.fan_outs.add(loop)
            facts.fan_out = loop.site
        return facts


def _searches(loop: Loop) -> bool:
    """As in `for tool in tools: if tool.name == wanted: ...`."""
    return any(isinstance(step, Branch) and step.taint for step in loop.body)


def _cycle(loop: Loop, body: Facts, test: Choice | None) -> Cycle | None:
    """The model steers a loop if a call made in it decides whether to go on, or picks a step and sees the outcome."""
    if loop.most <= 1 and loop.kind != "agent":
        return None
    kinds = ("recurse",) if loop.kind == "recursion" else ("break", "return", "signal")
    ways = [way for kind, way in body.exits.items() if kind in kinds]
    stops = [*ways, body.exits.get("raise", Way())]
    # A counter that began in the second pass was reset on the way round.
    counted = any(0 < way.counter <= loop.again for way in stops)
    finite = loop.kind in ("rows", "range") and not _since(test, loop.start)
    capped = loop.capped or loop.most < UNKNOWN or counted or finite
    for choice in (test, *(way.choice for way in ways)):
        if choice := _since(_own(choice) if body.person else choice, loop.start):
            return Cycle(loop.site, choice, capped, "decides whether to go on")
    fed_back = any(loop.start <= tick <= loop.again for tick in body.reads)
    choice = _since(body.choice, loop.start) or _since(body.runs, loop.start)
    if choice and fed_back and loop.kind != "rows" and not body.person:
        return Cycle(loop.site, choice, capped, "picks a step, and the outcome is fed back")
    return None
