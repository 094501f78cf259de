"""Findings in a tree of steps: loops with no cap, writes with no guard, and what breaks replay."""

from collections.abc import Iterator

from edgewise.check.findings.codes import Severity, finding, is_silenced
from edgewise.check.labels import Labeller
from edgewise.check.reader.program import Entry
from edgewise.check.results import Finding
from edgewise.check.source.files import Site
from edgewise.check.steps import UNKNOWN, Action, Ask, Block, Call, Loop, Scope, Step, Turns, Unresolved, blocks, walk

_LIST_THEM = "Give the agent a client whose only=[...] names its tools, and name the reads among them in reads=[...]."
_UNREPEATABLE = {"io": "does I/O", "person": "does I/O", "clock": "uses the clock", "random": "draws a random value"}


class Inspector:
    """Collects findings from entry points, looking once at whatever they share."""

    def __init__(self, labeller: Labeller) -> None:
        self._labeller = labeller
        self._found: dict[tuple[str, Site, str], Finding] = {}
        self._seen: set[int] = set()
        self._in_flows: set[int] = set()

    @property
    def findings(self) -> list[Finding]:
        return list(self._found.values())

    def _report(
        self, code: str, site: Site, message: str, about: str = "", fix: str = "", severity: Severity | None = None
    ) -> None:
        if (code, site, about) not in self._found and not is_silenced(site, code):
            self._found[code, site, about] = finding(code, site.source.shown, site.line, message, fix, severity)

    def inspect(self, entry: Entry, beside_flows: bool) -> None:
        """A helper that is `beside_flows` is judged by them, since they show what it is given."""
        facts = self._labeller.facts(entry.steps)
        if entry.kind == "flow" or (facts.ask and not beside_flows):
            for step in (facts.unresolved, facts.assumed):
                if isinstance(step, (Unresolved, Action)):
                    message = (
                        f"{step.name or 'This call'} cannot be resolved and may call a model, so there is no bound."
                    )
                    self._report("unresolved-call", step.site, message)
        if facts.ask or facts.uses_tools or entry.kind == "flow":
            for step in walk(entry.steps, self._seen):
                self._step(step)

    def _step(self, step: Step) -> None:
        match step:
            case Ask(no_output_cap=True):
                self._report("no-output-cap", step.site, f"{step.name} sets no cap on its output.")
            case Call(tool=tool) if tool and not tool.declared:
                message = f"{step.name} declares no effect, so it counts as a write: never retried, never in parallel."
                self._report("undeclared-effect", tool.site, message, step.name)
            case Scope(flow=True):
                self._flow(step.body)
            case Turns():
                for offered in step.tools:
                    self._writes(offered, step.made, step.ask.name, set())
            case Loop() if cycle := self._labeller.cycles.get(step):
                self._writes(step.body, step.site, "This loop", set())
                if not cycle.capped:
                    where = f"{cycle.choice.site.source.shown}:{cycle.choice.site.line}"
                    self._report("uncapped-loop", step.site, f"The model {cycle.why} ({where}), and no cap is stated.")
            case Loop() if step in self._labeller.fan_outs:
                message = "A model is called for each item of a list that a model wrote, and its length has no cap."
                self._report("uncapped-fan-out", step.site, message)

    def _flow(self, block: Block) -> None:
        """A flow's own code, which runs again on every resume. A tool's does not."""
        if id(block) in self._in_flows:
            return
        self._in_flows.add(id(block))
        for step in block:
            if isinstance(step, Action) and step.kind in _UNREPEATABLE:
                message = (
                    f"{step.name} {_UNREPEATABLE[step.kind]} in a flow's body, so a resumed run may go another way."
                )
                self._report("breaks-replay", step.site, message)
            elif isinstance(step, Loop) and self._is_open_ended(step):
                message = "A model is called for each item of a list of any length, until the run's limit on calls."
                self._report("uncapped-fan-out", step.site, message, severity="warning")
            if not (isinstance(step, Call) and step.tool and not step.tool.delegate):
                for inner in blocks(step):
                    self._flow(inner)

    def _is_open_ended(self, loop: Loop) -> bool:
        over_rows = loop.kind == "rows" and loop.most == UNKNOWN and not loop.stated and loop.start != loop.again
        return over_rows and loop not in self._labeller.fan_outs and self._labeller.facts(loop.body).ask is not None

    def _writes(self, block: Block, site: Site, agent: str, seen: set[int]) -> None:
        for call in self._unguarded(block, seen):
            if call.tool is None or is_silenced(call.tool.site, "unguarded-write"):
                continue
            if call.tool.unlisted:
                message = f"{agent} may reach writes with no approval: the source does not list an MCP server's tools."
                self._report("unguarded-write", site, message, call.name, _LIST_THEM, "warning")
            else:
                message = f"{agent} can reach the write {call.name}, which has no approval, policy or rule."
                self._report("unguarded-write", site, message, call.name)

    def _unguarded(self, block: Block, seen: set[int]) -> Iterator[Call]:
        if id(block) in seen or not self._labeller.facts(block).uses_tools:
            return
        seen.add(id(block))
        for step in block:
            if isinstance(step, Action) and step.kind == "review":
                return  # a person stands before whatever follows
            if isinstance(step, Call) and step.tool and (step.tool.guarded or step.tool.writes):
                yield from () if step.tool.guarded else [step]
            elif not isinstance(step, Turns):  # an inner agent has findings of its own
                for inner in blocks(step):
                    yield from self._unguarded(inner, seen)
