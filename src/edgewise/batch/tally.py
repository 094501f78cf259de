"""Moves rows from state to state, and keeps the report in step."""

from collections import Counter
from time import monotonic
from typing import Literal

from msgspec import structs

from edgewise.batch.report import Problem, Report
from edgewise.batch.worklist import Item, State, Worklist
from edgewise.types.messages import Usage


class Tally:
    def __init__(self, work: Worklist) -> None:
        self._work, self._began = work, monotonic()
        self.counts: Counter[State] = Counter()
        self.stale = 0
        self.usage = Usage()
        self.stopped: str | None = None
        self.fault: str | None = None
        self._problems: list[tuple[int, Problem]] = []

    @property
    def to_run(self) -> int:
        return self.counts["new"] + self.counts["again"]

    def move(self, item: Item, state: State) -> None:
        self.counts[item.state] -= 1
        self.counts[state] += 1
        item.state, item.result = state, item.result if state in ("done", "kept") else None
        self._work.save(item)

    def problem(
        self, item: Item, status: Literal["failed", "waiting"], reason: str, questions: tuple[str, ...] = ()
    ) -> None:
        self._problems.append((item.n, Problem(item.key, status, reason, item.run or None, questions)))
        self.move(item, status)

    def spent(self, usage: Usage, sign: int = 1) -> None:
        for name in usage.__struct_fields__:
            total, more = getattr(self.usage, name), getattr(usage, name)
            setattr(self.usage, name, None if total is None or more is None else round(total + sign * more, 12))

    def stop(self, reason: str, error: BaseException | None = None) -> None:
        if self.stopped is None:
            self.stopped, self.fault = reason, type(error).__name__ if error else None

    def report(self, *, problems: bool = True) -> Report:
        n = self.counts
        return Report(
            rows=n.total(),
            done=n["done"],
            failed=n["failed"],
            waiting=n["waiting"],
            skipped=n["kept"] + n["filled"],
            unfinished=self.to_run + n["later"],
            to_run=self.to_run,
            kept=n["kept"],
            filled=n["filled"],
            stale=min(self.stale, n["kept"]),
            usage=structs.replace(self.usage),
            seconds=round(monotonic() - self._began, 3),
            problems=[problem for _, problem in sorted(self._problems, key=lambda pair: pair[0])] if problems else [],
            stopped=self.stopped,
            fault=self.fault,
        )
