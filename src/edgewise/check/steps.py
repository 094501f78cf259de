"""A function reduced to what matters here: model calls, other steps, and the control flow around them.

The reader builds these trees. Labels, bounds, findings and graphs are each one walk over them.
"""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec import Struct

from edgewise.check.source.files import Site

# The model calls that a value came from. Each is the tick of the reader's clock at which it was read, so
# "made inside this loop" is a comparison.
# Ticks are even. The odd one after stands for what the world gave back when it was handed that call's output.
Taint = frozenset[int]
CLEAN: Taint = frozenset()
UNKNOWN = math.inf  # a count or a size that the source does not state

# A "signal" is an exception that reports no fault, such as `raise Finished(answer)`.
ExitKind = Literal["return", "break", "continue", "raise", "signal", "recurse"]


def observed(taint: Taint) -> Taint:
    return frozenset(tick | 1 for tick in taint)


def written(taint: Taint) -> Taint:
    """The part that a model wrote itself. A search that finds nothing for its query is no choice of the model's."""
    return frozenset(tick for tick in taint if not tick & 1) if taint else taint


class ModelName(NamedTuple):
    """A model as the source gives it. `name` is None when it is computed at run time."""

    name: str | None
    price: tuple[float, float] | None = None  # USD per million input and output tokens
    fallbacks: tuple["ModelName", ...] = ()


class Step(Struct, eq=False):
    site: Site


Block = list[Step]


class Ask(Step):
    """One model call. `native` calls go through edgewise, so its limits apply to them."""

    name: str
    tick: int
    reads: Taint
    input_tokens: float = UNKNOWN
    output_tokens: float = UNKNOWN
    model: ModelName | None = None
    native: bool = False
    structured: bool = False  # it sends tools or a schema
    no_output_cap: bool = False


class Action(Step):
    """A step that is not a model call. `runs` is the model output that it executes, if any."""

    name: str
    kind: Literal["work", "io", "clock", "random", "person", "review", "helper"] = "work"
    runs: Taint = CLEAN
    assumed: bool = False  # its source was not read, and it is taken to make no model call
    hidden: bool = False  # a note on the step before, and not drawn


class Unresolved(Step):
    """A call that may make any number of model calls."""

    name: str
    notifies: bool = False  # it is named as a callback is, and so is no step for a model to pick


class Exit(Step):
    kind: ExitKind


class Branch(Step):
    """One arm runs. `counter` is the tick at which a counter in the test began, or 0."""

    arms: list[Block]
    titles: list[str]
    taint: Taint = CLEAN
    counter: int = 0
    picks: bool = False  # a choice by the model even if no arm shows a step


class Loop(Step):
    """`body` runs between `least` and `most` times.

    The reader goes round twice: the first pass takes the ticks from `start` to `again`, and `body` is the second.
    """

    body: Block
    kind: Literal["rows", "range", "while", "recursion", "agent"]
    least: float = 0
    most: float = UNKNOWN
    taint: Taint = CLEAN  # of the test, or of the length of what is iterated
    capped: bool = False
    start: int = 0
    again: int = 0
    stated: bool = False  # what it runs over is cut to a length
    picks: bool = False  # it runs over the model's tool requests


class Try(Step):
    body: Block
    handlers: list[Block]
    final: Block


class Policy(NamedTuple):
    """What the source says of an edgewise tool."""

    site: Site
    writes: bool
    declared: bool  # its effect is
    guarded: bool  # by an approval, a policy or a rule
    approval: bool = False
    delegate: bool = False  # it is a flow or an agent
    unlisted: bool = False  # it stands for whatever tools an MCP server has


class Call(Step):
    """A call to the project's own code.

    With a `tick`, `body` is shared with other callers, and that tick and `reads` stand for the model calls in it.
    """

    name: str
    body: Block
    counts: bool = False  # a step in its own right, whatever is in it
    tool: Policy | None = None
    tick: int = 0
    reads: Taint = CLEAN


class Scope(Step):
    """A flow, agent call or `ew.ask`, with the limits and the model that it sets."""

    body: Block
    limits: dict[str, float]
    model: ModelName | None = None
    override: ModelName | None = None  # from `.using(model=)`
    flow: bool = False


class Turns(Step):
    """The loop of an `ew.Agent`, or the one turn of `ew.ask`."""

    ask: Ask
    tools: list[Block]  # one call of each
    checks: Block  # run on each answer
    made: Site
    is_agent: bool
    ruled: bool


class Edge(NamedTuple):
    start: str
    end: str
    by_model: bool = False
    title: str = ""


class Network(Step):
    """A graph that the source declares. `body` is its meaning, and `edges` its drawing."""

    body: Block
    nodes: dict[str, Call] = {}
    edges: list[Edge] = []


def blocks(step: Step) -> list[Block]:
    match step:
        case Call() | Loop() | Scope() | Network():
            return [step.body]
        case Branch():
            return step.arms
        case Try():
            return [step.body, *step.handlers, step.final]
        case Turns():
            return [[step.ask], *step.tools, step.checks]
    return []


def walk(block: Block, seen: set[int]) -> Iterator[Step]:
    """Every step beneath, skipping the blocks whose ids are in `seen` and adding the rest."""
    pending = list(reversed(block))
    while pending:
        step = pending.pop()
        yield step
        for inner in reversed(blocks(step)):
            if isinstance(step, Call):
                if id(inner) in seen:
                    continue
                seen.add(id(inner))
            pending.extend(reversed(inner))
