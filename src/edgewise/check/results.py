"""What `check` reports. Each is plain data, and a number that the source does not bound is None."""

from typing import Literal

from msgspec import Struct

from edgewise.check.labels import Label


class Line(Struct, frozen=True):
    """A line of source, and what it has to do with the matter."""

    file: str
    line: int
    source: str
    note: str


class Item(Struct, frozen=True):
    """One line of a bill: `calls` x (`input_tokens` x `input_price` + `output_tokens` x `output_price`) / 1e6.

    A "call" is a first request, and a "turn" an agent's later one. A "retry" stands for the repairs, retries and
    fallbacks that share a turn's attempts. A "fallback" is no further call, but what a dearer model adds to the price.
    """

    file: str
    line: int
    name: str
    kind: Literal["call", "turn", "retry", "fallback"]
    calls: int | None
    input_tokens: int | None
    output_tokens: int | None
    model: str
    input_price: float | None
    output_price: float | None
    usd: float | None


class Total(Struct, frozen=True):
    calls: int | None = 0
    input_tokens: int | None = 0
    output_tokens: int | None = 0
    usd: float | None = 0.0


class Estimate(Struct, frozen=True):
    """The dearest path at a typical size, with no retries. It is not a bound."""

    total: Total
    input_usd: float | None
    items: list[Item]


class Bill(Struct, frozen=True):
    """For `runs` runs. `items` are for one run, along its dearest path, before the limits in `held_by`."""

    runs: int = 1
    least: Total = Total()
    most: Total = Total()
    without_retries: Total = Total()
    items: list[Item] = []
    held_by: list[str] = []
    unknown: list[Line] = []  # calls that could not be resolved, and that leave `most` unknown
    typical: Estimate | None = None


class Spread(Struct, frozen=True):
    mean: float
    median: float
    p95: float


class Recorded(Struct, frozen=True):
    """What the journal's latest finished runs of a flow spent, each."""

    runs: int
    calls: Spread
    input_tokens: Spread
    output_tokens: Spread
    usd: Spread | None


class Function(Struct, frozen=True):
    """A flow, a tool, an agent, a plain function or a module's top level, with all that it calls."""

    file: str
    name: str
    line: int
    kind: str  # "flow", "tool", "agent", "function" or "module"
    label: Label
    bounded: bool  # an agent's loops have caps; for the other labels, their fan-outs do
    max_calls: int | None
    max_usd: float | None
    reasons: list[Line]
    bill: Bill
    questions: list[str]
    recorded: Recorded | None = None
    only_starts_flows: bool = False  # a module whose model calls and choices are all those of flows


class Finding(Struct, frozen=True):
    code: str
    file: str
    line: int
    message: str
    fix: str
    severity: Literal["error", "warning"]


class Node(Struct, frozen=True):
    id: str
    kind: Literal["start", "end", "model", "tool", "step", "choice", "person", "unknown"]
    title: str
    file: str
    line: int


class Edge(Struct, frozen=True):
    start: str
    end: str
    owner: Literal["code", "model"]
    title: str = ""


class Graph(Struct, frozen=True):
    nodes: list[Node]
    edges: list[Edge]
