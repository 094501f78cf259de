"""Read some files once, and answer questions about the functions in them."""

import gc
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from edgewise.check import explain
from edgewise.check.bill.bounds import Biller, Typical
from edgewise.check.bill.pricing import Pricing
from edgewise.check.graph import draw
from edgewise.check.reader.program import Entry, Program
from edgewise.check.results import Bill, Estimate, Function, Graph, Recorded, Total
from edgewise.check.source import distance
from edgewise.check.source.files import PROMPT_SUFFIXES, Site
from edgewise.check.source.finder import discover
from edgewise.check.steps import Block, Unresolved

READ_ALL = 15_000  # lines; past this, the functions of a file that is far from any model are only listed
RECURSION_LIMIT = 12_000  # the reader takes several frames for each level of the source, and of the calls in it
_UNKNOWN = Total(None, None, None, None)
_settings = threading.RLock()


@contextmanager
def room_to_read() -> Iterator[None]:
    """A deep stack, and no passes of the collector over syntax trees that are all still in use."""
    with _settings:
        limit, collecting = sys.getrecursionlimit(), gc.isenabled()
        sys.setrecursionlimit(max(limit, RECURSION_LIMIT))
        gc.disable()
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)
            if collecting:
                gc.enable()


class Analysis:
    def __init__(self, paths: Iterable[str | os.PathLike[str]]) -> None:
        found = discover(paths)
        self.paths = [path for path in found if path.suffix.lower() not in PROMPT_SUFFIXES]
        self.prompt_files = [path for path in found if path.suffix.lower() in PROMPT_SUFFIXES]
        self.program = Program(self.paths)
        self._sizes = {p: source.text.count("\n") if (source := self.program.source(p)) else 0 for p in self.paths}
        large = sum(self._sizes.values()) > READ_ALL
        self.program.near_files = distance.near_models(self.paths, self.program.finder) if large else None
        self.entries: dict[Path, list[Entry]] = {}
        self._billers: dict[tuple[Pricing, bool, Typical | None], Biller] = {}

    def sizes(self) -> dict[Path, int]:
        """The lines of each file that have to be read."""
        return {
            path: size if self.program.near_files is None or path in self.program.near_files else 0
            for path, size in self._sizes.items()
        }

    def read(self, path: Path) -> list[Entry]:
        if path not in self.entries:
            far = self.program.near_files is not None and path not in self.program.near_files
            self.entries[path] = self._listed(path) if far else self.program.entries(path)
        return self.entries[path]

    def _listed(self, path: Path) -> list[Entry]:
        if (source := self.program.source(path)) is None:
            return []
        unread: Block = [Unresolved(Site(source, 1), "")]
        found = sorted(dict(distance.definitions(source)).items(), key=lambda pair: pair[1])
        entries = [Entry(name, Site(source, line), "function", unread) for name, line in found]
        return [Entry("<module>", Site(source, 1), "module", unread), *entries]

    def function(
        self,
        entry: Entry,
        pricing: Pricing,
        runs: int = 1,
        typical: Typical | None = None,
        recorded: Recorded | None = None,
    ) -> Function:
        facts = self.program.labeller.facts(entry.steps)
        bill = self._bill(entry, pricing, runs, typical)
        uncapped = not facts.cycle.capped if facts.cycle else facts.fan_out
        return Function(
            entry.site.source.shown,
            entry.name,
            entry.site.line,
            entry.kind,
            facts.label,
            not uncapped or bill.most.calls is not None,
            bill.most.calls,
            bill.most.usd,
            explain.reasons(facts, self.program.origins),
            bill,
            explain.QUESTIONS[facts.label],
            recorded,
            entry.kind == "module" and explain.only_starts_flows(entry.steps, self.program.labeller),
        )

    def graph(self, entry: Entry) -> Graph:
        return draw(entry.name, entry.site, entry.steps, self.program.labeller)

    def _bill(self, entry: Entry, pricing: Pricing, runs: int, typical: Typical | None) -> Bill:
        facts = self.program.labeller.facts(entry.steps)
        unknown = explain.unknown(facts)
        if facts.ask is None:
            return Bill(runs, most=_UNKNOWN, without_retries=_UNKNOWN, unknown=unknown) if unknown else Bill(runs)
        worst = self._biller(pricing, True, None).cost(entry.steps)
        plain = self._biller(pricing, False, None).cost(entry.steps) if worst.limited.calls else worst
        estimate = None
        if typical:
            usual = self._biller(pricing, False, typical).cost(entry.steps)
            reading = explain.usd(min(usual.input_usd, usual.total.usd) * runs) if explain.has_prices(usual) else None
            estimate = Estimate(explain.priced(usual, runs), reading, explain.items(usual))
        return Bill(
            runs,
            explain.least(worst, runs),
            _UNKNOWN if unknown else explain.most(worst, runs),
            _UNKNOWN if unknown else explain.priced(plain, runs),
            explain.items(worst),
            list(worst.held),
            unknown,
            estimate,
        )

    def _biller(self, pricing: Pricing, retries: bool, typical: Typical | None) -> Biller:
        key = pricing, retries, typical
        if key not in self._billers:
            self._billers[key] = Biller(self.program.labeller, pricing, retries, typical)
        return self._billers[key]
