"""A run's steps as a tree of rows on a clock, from which the time spent suspended is cut out."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct, field

from edgewise.journal import records as r
from edgewise.journal.history import History, enclosing
from edgewise.runtime.run import Run
from edgewise.server.ui.text import duration, parsed, preview
from edgewise.types.messages import Usage
from edgewise.types.trace import Step

BREAK, ALL_BREAKS = 5.0, 30.0  # percent of the axis for one suspension, and for all together
NOTES = {"rule": "rule fired", "invalid": "sent back", "repeat": "repeat refused", "best_effort": "last turn"}
QUESTIONS = {"review": "review", "approval": "approval", "unknown": "outcome unknown"}


class Clock:
    """`spells` are the times, in ms, during which a process drove the run."""

    def __init__(self, records: Sequence[r.Record], running: bool) -> None:
        self.spells = spells = [[records[0].at, records[0].at]]
        for record in records:
            if isinstance(record, r.Resumed):
                spells.append([max(record.at, spells[-1][1])] * 2)
            elif not isinstance(record, r.Answered | r.CancelAsked | r.Handed):  # which others post at any time
                spells[-1][1] = max(spells[-1][1], record.at)
        if running:
            spells[-1][1] = max(spells[-1][1], r.now())
        elif isinstance(last := records[-1], r.Answered) or (isinstance(last, r.Ended) and last.status == "waiting"):
            spells.append([max(r.now(), spells[-1][1] + 1)] * 2)
        self.active = sum(end - start for start, end in spells)
        self.waited = spells[-1][1] - spells[0][0] - self.active
        self._starts, self._before = [start for start, _ in spells], [0]
        for start, end in spells:
            self._before.append(self._before[-1] + end - start)
        self._break = min(BREAK, ALL_BREAKS / len(spells))
        self._scale = (100 - self._break * (len(spells) - 1)) / max(self.active, 1)

    def spell_of(self, at: int) -> int:
        return max(bisect_right(self._starts, at) - 1, 0)

    def x(self, at: int) -> float:
        """The place of a moment on the axis, in percent."""
        index = self.spell_of(at)
        start, end = self.spells[index]
        x = (self._before[index] + min(max(at, start), end) - start) * self._scale + index * self._break
        if at > end and index + 1 < len(self.spells):
            x += self._break * (at - end) / (self.spells[index + 1][0] - end)
        return x

    def worked(self, start: int, end: int) -> int:
        """The time between two moments during which the run was not suspended."""
        spells = self.spells[self.spell_of(start) : self.spell_of(end) + 1]
        return sum(max(min(end, last) - max(start, first), 0) for first, last in spells)

    def breaks(self) -> list[tuple[float, float]]:
        return [
            (self._before[n] * self._scale + (n - 1) * self._break, self._break) for n in range(1, len(self.spells))
        ]

    def ticks(self) -> list[tuple[float, str]]:
        power = 10 ** math.floor(math.log10(max(self.active / 5, 1)))
        step = next(power * each for each in (1, 2, 5, 10) if self.active / (power * each) <= 5)
        places = [
            (ms * self._scale + max(bisect_left(self._before, ms) - 1, 0) * self._break, duration(ms) if ms else "0")
            for ms in range(0, self.active + 1, step)
        ]
        return [place for place in places if place[0] < 93]


class Row(Struct):
    """`index` is the step's place in the trace, which never changes as the run goes on. A branch has no step."""

    index: int
    step: Step
    start: int
    end: int
    kind: str = ""
    title: str = ""
    hint: str = ""
    state: str = ""  # "running", "waiting", "error" or none
    tag: str = ""
    by_model: bool = False  # the model chose this tool call
    ms: int = 0  # without suspensions, except for a question
    usd: float = 0  # of all within
    depth: int = 0
    left: float = 0
    width: float = 0
    children: list["Row"] = field(default_factory=list)

    def walk(self) -> Iterator["Row"]:
        stack = [self]
        while stack:
            yield (row := stack.pop())
            stack += reversed(row.children)

    def spent(self) -> Usage:
        """By the model calls within."""
        bills = [row.step.usage for row in self.walk() if row.step.usage]
        prices = [bill.usd for bill in bills]
        return Usage(
            sum(bill.calls for bill in bills),
            sum(bill.input_tokens for bill in bills),
            sum(bill.output_tokens for bill in bills),
            None if None in prices else sum(filter(None, prices)),
        )


class Timeline:
    """`rows` are in the order shown, and `by_index` has a row for every step of the trace."""

    def __init__(self, run: Run[Any]) -> None:
        self.run, self.history = run, History(run.records)
        self.clock = clock = Clock(run.records, run.status == "running")
        self._open = {inquiry.asked.key for inquiry in self.history.open_questions()}
        self._attempts: defaultdict[str, int] = defaultdict(int)
        self.by_index = [self._row(index, step) for index, step in enumerate(run.trace)]
        self.root = self._tree()
        self._settle(self.root, -1)
        self.root.start, self.root.end = clock.spells[0][0], clock.spells[-1][1]
        self.rows = list(self.root.walk())[1:]
        for row in self.by_index + [row for row in self.rows if row.index < 0]:
            row.ms = row.end - row.start if row.kind == "question" else clock.worked(row.start, row.end)
            row.left = round(clock.x(row.start), 2)
            row.width = round(clock.x(row.end) - row.left, 2)

    def _row(self, index: int, step: Step) -> Row:
        start = round(step.started * 1000)
        row = Row(index, step, start, round(step.ended * 1000) if step.ended else start, step.kind, step.name)
        match step.kind:
            case "scope":
                row.kind = step.text
            case "model":
                self._attempts[step.key] += 1
                row.tag = f"attempt {tries}" if (tries := self._attempts[step.key]) > 1 else ""
                row.title = step.name.partition(":")[2].rpartition("/")[2] or step.name
                calls = step.reply.calls if step.reply else ()
                row.hint = preview(f"→ {', '.join(call.name for call in calls)}" if calls else parsed(step.text))
            case "tool" | "undo":
                recorded = self.history.steps[step.key]
                origin = self.history.steps.get(recorded.origin)
                row.by_model, row.hint = bool(origin and origin.kind == "model"), preview(step.args)
                row.tag = "write" if step.effect in ("write", "idempotent") else ""
                if step.key.startswith("undo:"):
                    row.kind = row.tag = "undo"
            case "question":
                row.title, row.hint = QUESTIONS[step.text], preview(step.args) if step.text == "review" else step.name
                if step.ended:
                    said = {True: "approved", False: "refused"}[step.result] if step.text == "approval" else "answered"
                    row.tag = "expired" if step.by == "expiry" else said
            case "note":
                row.title, row.hint = NOTES.get(step.name, step.name), preview(step.text)
            case "value":
                row.hint = preview(step.result)
        if step.error:
            row.state, row.hint = "error", preview(step.error)
        elif step.ended is None and step.kind in ("model", "tool", "undo", "question"):
            self._leave_open(row)
        return row

    def _leave_open(self, row: Row) -> None:
        spells, spell = self.clock.spells, self.clock.spell_of(row.start)
        recorded, row.end = self.history.steps[row.step.key], spells[spell][1]
        if row.kind == "question":
            if row.step.key in self._open and self.run.status not in ("done", "cancelled"):
                row.state, row.tag, row.end = "waiting", "waiting", spells[-1][1]
        elif (asked := recorded.inquiries.get("unknown")) and row.start <= asked.asked.at <= row.end:
            row.state, row.tag, row.end = "error", "outcome unknown", asked.asked.at
        elif self.run.status == "running" and spell == len(spells) - 1:
            row.state = "running"
        else:
            row.state, row.tag = "error", "interrupted"

    def _tree(self) -> Row:
        root = Row(-1, Step("", "scope", "", 0), 0, 0)
        holders = {"": root}
        for row in self.by_index:
            if row.step.kind in ("scope", "tool", "undo"):
                holders.setdefault(row.step.key, row)
        for row in self.by_index:
            key = row.step.key
            if row.step.kind == "scope" and holders[key] is not row:
                continue  # the run itself, or a scope that was entered again
            inside = row.kind == "note" and key in holders and holders[key].step.kind == "scope"
            self._holder(holders, key if inside else key.rpartition(".")[0]).children.append(row)
        return root

    def _holder(self, holders: dict[str, Row], key: str) -> Row:
        """The row that holds the steps under `key`. A read has none until it ends, and a branch gets one here."""
        for each in enclosing(key):
            if each in holders:
                break
            outer, _, number = each.rpartition(".")
            if outer in holders and holders[outer].kind == "branches":
                holders[each] = Row(-1, Step(each, "scope", number, 0), 0, 0, "branch", f"branch {int(number) + 1}")
                holders[outer].children.append(holders[each])
                break
        return holders[each]

    def _settle(self, row: Row, depth: int) -> None:
        """Stretch a row over its children, and drop the levels that would hold a single row."""
        for place, child in enumerate(row.children):
            while child.kind in ("ask", "branch") and len(child.children) == 1:
                child = row.children[place] = child.children[0]
            self._settle(child, depth + 1)
        row.depth = depth
        row.usd = ((row.step.usage and row.step.usage.usd) or 0) + sum(child.usd for child in row.children)
        if row.kind == "branches":
            row.children.sort(key=lambda child: _branch_number(row, child))
        else:
            row.children.sort(key=lambda child: (child.start, child.index))
        if row.children:
            first = min(child.start for child in row.children)
            row.start = first if row.kind == "branch" else min(row.start, first)
            row.end = max(row.end, *(child.end for child in row.children))


def _branch_number(group: Row, child: Row) -> float:
    below = child.step.key[len(group.step.key) + 1 :]
    return int(below.partition(".")[0]) if below else math.inf
