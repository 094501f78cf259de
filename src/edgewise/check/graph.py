"""Draw a tree of steps as a graph whose edges each belong to the code or to the model."""

import re
from typing import Any, Literal, NamedTuple

from edgewise.check.labels import Labeller
from edgewise.check.results import Edge, Graph, Node
from edgewise.check.source.files import Site
from edgewise.check.steps import (
    UNKNOWN,
    Action,
    Ask,
    Block,
    Branch,
    Call,
    Exit,
    Loop,
    Network,
    Scope,
    Step,
    Try,
    Turns,
    Unresolved,
    written,
)

MAX_NODES = 120  # past this, a call is one box
CODE_COLOUR, MODEL_COLOUR = "#2563eb", "#ea580c"
_SHAPES = {"start": "([{}])", "end": "([{}])", "model": "{{{{{}}}}}", "choice": "{{{}}}", "person": "[/{}/]"}
_KEYWORD = re.compile(r"^(?:(?:el)?if|match|while|(?:async )?for|return|await) +|:$")


class Loose(NamedTuple):
    """An edge that has a start, and awaits its end."""

    start: str
    owner: Literal["code", "model"] = "code"
    title: str = ""


Ends = list[Loose]


def draw(name: str, site: Site, block: Block, labeller: Labeller) -> Graph:
    drawing = _Drawing(labeller)
    ends = drawing.function(block, drawing.node("start", name, site, []))
    if ends:
        drawing.node("end", "end", site, ends)
    return Graph(drawing.nodes, list(dict.fromkeys(drawing.edges)))


class _Drawing:
    def __init__(self, labeller: Labeller) -> None:
        self.labeller = labeller
        self.nodes: list[Node] = []
        self.edges: list[Edge] = []
        self.exits: dict[str, Ends] = {}
        self.recursions: list[str] = []

    def node(self, kind: Any, title: str, site: Site, ends: Ends) -> Ends:
        self.nodes.append(Node(f"n{len(self.nodes)}", kind, title, site.source.shown, site.line))
        self.link(ends, self.nodes[-1].id)
        return [Loose(self.nodes[-1].id)]

    def link(self, ends: Ends, target: str) -> None:
        self.edges += [Edge(end.start, target, end.owner, end.title) for end in ends]

    def caught(self, block: Block, ends: Ends, *kinds: str) -> tuple[Ends, list[Ends]]:
        """Draw `block`, and give its ends and those of the exits that stop here."""
        saved = {kind: self.exits.pop(kind, []) for kind in kinds}
        ends = self.block(block, ends)
        found = [self.exits.pop(kind, []) for kind in kinds]
        self.exits |= saved
        return ends, found

    def function(self, block: Block, ends: Ends) -> Ends:
        ends, [returns] = self.caught(block, ends, "return")
        return list(dict.fromkeys(ends + returns))

    def block(self, block: Block, ends: Ends) -> Ends:
        for step in block:
            ends = self.step(step, ends) if ends else ends
        return ends

    def step(self, step: Step, ends: Ends) -> Ends:
        match step:
            case Exit(kind="recurse"):
                for start in self.recursions[-1:]:
                    self.link([end._replace(title=end.title or "again") for end in ends], start)
                return ends
            case Exit():
                self.exits.setdefault(step.kind, []).extend(ends)
                return []
            case Ask():
                return self.node("model", step.name, step.site, ends)
            case Action() if not step.hidden and step.kind not in ("clock", "random"):
                return self.node("person" if step.kind in ("person", "review") else "step", step.name, step.site, ends)
            case Unresolved():
                return self.node("unknown", f"{step.name}?", step.site, ends)
            case Call():
                return self.call(step, ends)
            case Scope():
                return self.function(step.body, ends)
            case Branch():
                return self.branch(step, ends)
            case Loop():
                return self.loop(step, ends)
            case Try():
                return self.try_(step, ends)
            case Turns():
                return self.turns(step, ends)
            case Network():
                return self.network(step, ends)
        return ends

    def call(self, call: Call, ends: Ends) -> Ends:
        facts = self.labeller.facts(call.body)
        if call.tool and not call.tool.delegate:
            ends = self.node("person", "approval", call.tool.site, ends) if call.tool.approval else ends
            ends = self.node("tool", call.name, call.site, ends)
            return self.function(call.body, ends) if facts.ask and len(self.nodes) < MAX_NODES else ends
        if (facts.ask or facts.uses_tools or facts.person) and len(self.nodes) < MAX_NODES:
            return self.function(call.body, ends)
        picked = call.counts and any(end.owner == "model" for end in ends)
        if facts.effects or picked:
            return self.node("model" if facts.ask else "step", call.name, call.site, ends)
        return ends

    def branch(self, branch: Branch, ends: Ends) -> Ends:
        facts = self.labeller.of(branch)
        if not branch.titles[0]:  # the same call, under each setting that it may have
            return self.block(branch.arms[0], ends)
        if not (facts.effects or (branch.taint and facts.choice) or facts.exits.keys() - {"raise"}):
            return ends
        asked = [node.line for node in self.nodes[-1:] if node.kind == "model"] == [branch.site.line]
        # In `match await ew.ask(...)` the call is itself the choice.
        choice = (
            ends[0] if asked and len(ends) == 1 else self.node("choice", _condition(branch.site), branch.site, ends)[0]
        )
        owner: Any = "model" if written(branch.taint) or (branch.picks and branch.taint) else "code"
        arms = zip(branch.titles, branch.arms, strict=True)
        return [end for title, arm in arms for end in self.block(arm, [Loose(choice.start, owner, title.strip("'"))])]

    def loop(self, loop: Loop, ends: Ends) -> Ends:
        if not self.labeller.facts(loop.body).effects:
            return ends
        cap = f" (at most {loop.most:g})" if loop.most < UNKNOWN else ""
        [head] = self.node(
            "choice", "from the top" if loop.kind == "recursion" else _condition(loop.site) + cap, loop.site, ends
        )
        if loop.kind == "recursion":
            self.recursions.append(head.start)
            ends = self.function(loop.body, [head])
            self.recursions.pop()
            return ends
        owner: Any = "model" if loop.taint else "code"
        again, [breaks, continues] = self.caught(loop.body, [head._replace(owner=owner)], "break", "continue")
        self.link(again + continues, head.start)
        endless = loop.kind in ("while", "agent") and loop.least and loop.most == UNKNOWN
        return breaks if endless else [*breaks, Loose(head.start, owner, "done")]

    def try_(self, step: Try, ends: Ends) -> Ends:
        first = len(self.nodes)
        done = self.block(step.body, ends)
        risky = [node.id for node in self.nodes[first:] if node.kind != "choice"][-1:]
        for handler in step.handlers if risky else ():
            done = done + self.block(handler, [Loose(risky[0], "code", "fails")]) if handler else done
        return self.block(step.final, done)

    def turns(self, turns: Turns, ends: Ends) -> Ends:
        [model] = self.node("model", turns.ask.name, turns.site, ends)
        for tool in turns.tools:
            self.link(self.block(tool, [Loose(model.start, "model")]), model.start)
        return [Loose(model.start, "model", "answer") if turns.tools else model]

    def network(self, network: Network, ends: Ends) -> Ends:
        ids = {}
        for name, call in network.nodes.items():
            if not name.startswith("__"):
                kind = "model" if self.labeller.facts(call.body).ask else "step"
                ids[name] = self.node(kind, name, call.site, [])[0].start
        leaving: Ends = [Loose(id) for name, id in ids.items() if all(edge.start != name for edge in network.edges)]
        for edge in network.edges:
            owner: Any = "model" if edge.by_model else "code"
            starts = [Loose(ids[edge.start], owner, edge.title)] if edge.start in ids else ends
            self.link(starts, ids[edge.end]) if edge.end in ids else leaving.extend(starts)
        return leaving


def _condition(site: Site) -> str:
    text = _KEYWORD.sub("", site.text.partition("  #")[0])
    text = "repeat" if text == "True" else text
    return text if len(text) <= 48 else f"{text[:47]}…"


def mermaid(graph: Graph) -> str:
    """A flowchart in which the code's edges are solid and blue, and the model's dotted and orange."""
    lines = ["flowchart TD"]
    lines += [f"    {node.id}{_SHAPES.get(node.kind, '[{}]').format(_quoted(node.title))}" for node in graph.nodes]
    for edge in graph.edges:
        title = f"|{_quoted(edge.title)}|" if edge.title else ""
        lines.append(f"    {edge.start} {'-.->' if edge.owner == 'model' else '-->'}{title} {edge.end}")
    for owner, colour in (("code", CODE_COLOUR), ("model", MODEL_COLOUR)):
        if numbers := [str(number) for number, edge in enumerate(graph.edges) if edge.owner == owner]:
            lines.append(f"    linkStyle {','.join(numbers)} stroke:{colour},stroke-width:2px")
    return "\n".join(lines)


def _quoted(text: str) -> str:
    """Source text stays text: all that Mermaid or HTML could act on becomes an entity."""
    return '"' + re.sub(r"[^\w .,()=?!:…'/+-]", lambda found: f"#{ord(found[0])};", text or " ") + '"'
