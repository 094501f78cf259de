"""Folds a run's records into its state: what happened at each key, what it spent, and what it waits for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Raw, Struct, field

from edgewise.journal import records as r
from edgewise.types.messages import Usage


class Inquiry(Struct):
    """A question and its answer. `round` counts the answers that were turned down."""

    asked: r.Asked
    answer: r.Answered | None = None
    round: int = 0
    reason: str = ""

    @property
    def once(self) -> str:
        return f"{self.asked.id}#{self.round}"


class Recorded(Struct):
    """All that the journal says about one key.

    `args` identifies the step: a tool's arguments, a review's subject, or the hash of a model's input.
    A `soft` step may be replaced by a different one without stopping the run.
    """

    key: str
    kind: r.StepKind
    name: str
    args: bytes
    index: int
    origin: str = ""
    outcome: r.Replied | r.Returned | r.Failed | r.Refused | None = None
    began: r.Began | None = None
    running: bool = False  # a write began and has no outcome
    opened: r.Opened | None = None
    inquiries: dict[str, Inquiry] = field(default_factory=dict)  # the latest of each kind
    soft: bool = False
    visited: bool = False
    billed: int = 0  # billable attempts since the step was last given up


class Spend(Struct):
    calls: int = 0
    tool_calls: int = 0
    usd: float = 0.0
    ms: int = 0


def enclosing(key: str) -> Iterator[str]:
    """The keys of the scopes around `key`, and the key itself. The run's own is ""."""
    while key:
        yield key
        key = key.rpartition(".")[0]
    yield ""


class History:
    def __init__(self, records: Iterable[r.Record] = ()) -> None:
        self.steps: dict[str, Recorded] = {}
        self.calls_within: dict[str, dict[str, Recorded]] = {}  # the ended tool calls below each key
        self.inquiries: dict[str, Inquiry] = {}
        self.awaited: list[str] = []  # the questions that the run last stopped for, and any asked since
        self.notes: dict[tuple[str, str], r.Noted] = {}
        self.prompts: dict[str, r.Prompted] = {}
        self.configs: dict[str, r.Configured] = {}
        self.spend: defaultdict[str, Spend] = defaultdict(Spend)
        self.usage = Usage()
        self.ended: r.Ended | None = None
        self.undoing: r.Undoing | None = None
        self.cancel: r.CancelAsked | None = None
        self._reserved: dict[str, r.Sent] = {}
        self._active: dict[str, tuple[int, int]] = {}
        self._outcome_at: dict[str, int] = {}
        for index, record in enumerate(records):
            self._add(index, record)
        self._close_segment()

    def open_questions(self) -> list[Inquiry]:
        return [inquiry for id in self.awaited if (inquiry := self.inquiries[id]).answer is None]

    def last_activity(self, step: Recorded) -> int:
        """The index of the record that ended `step`, or else of its first."""
        return self._outcome_at.get(step.key, step.index)

    def _add(self, index: int, record: r.Record) -> None:
        key = record.key
        match record:
            case r.Answered():
                self.inquiries[record.id].answer = record
                return
            case r.CancelAsked():
                self.cancel = record
                return
            case r.Handed():
                return
            case r.Resumed():
                self._close_segment()
                self.ended = None
            case r.Sent():
                self._step(index, key, "model", "", Raw(r.encode(record.input))).name = record.model
                self._reserved[key] = record
            case r.Replied():
                self._charge(self._reserved.pop(key), record)
                self._finish(index, self.steps[key], record)
            case r.Faulted():
                sent = self._reserved.pop(key)
                if record.billable:
                    self._charge(sent)
            case r.Began():
                step = self._step(index, key, "tool", record.name, record.args, record.origin)
                if not step.began:
                    self._count_tool(key)
                step.began, step.running = record, True
                step.inquiries.pop("unknown", None)
            case r.Returned() | r.Failed():
                step = self._step(index, key, record.kind, record.name, record.args, record.origin)
                if record.kind == "tool" and not step.began and (isinstance(record, r.Returned) or record.ran):
                    self._count_tool(key)
                if record.kind == "tool":
                    for scope in enclosing(key.rpartition(".")[0]):
                        self.calls_within.setdefault(scope, {})[key] = step
                self._finish(index, step, record)
            case r.Refused():
                self._finish(index, self._step(index, key, "tool", record.name, r.NULL, record.origin), record)
            case r.Opened():
                self._step(index, key, "scope", record.name, r.NULL).opened = record
            case r.Asked():
                kind: r.StepKind = "review" if record.kind == "review" else "tool"
                step = self._step(index, key, kind, record.name, record.subject, record.origin)
                self.inquiries[record.id] = step.inquiries[record.kind] = Inquiry(record, reason=record.reason)
                self.awaited.append(record.id)
            case r.Reopened():
                inquiry = self.inquiries[record.id]
                inquiry.answer, inquiry.round, inquiry.reason = None, inquiry.round + 1, record.reason
            case r.Ended():
                self._end(record)
            case r.Noted():
                self.notes[key, record.kind] = record
            case r.Prompted():
                self.prompts[key] = record
            case r.Configured():
                self.configs[record.id] = record
            case r.Undoing():
                self.undoing, self.awaited = record, []
        for scope in enclosing(key):
            self._active[scope] = self._active.get(scope, (record.at,))[0], record.at

    def _step(self, index: int, key: str, kind: r.StepKind, name: str, args: Raw, origin: str = "") -> Recorded:
        if (step := self.steps.get(key)) is None:
            step = self.steps[key] = Recorded(key, kind, name, bytes(args), index, origin)
        return step

    def _finish(self, index: int, step: Recorded, outcome: r.Replied | r.Returned | r.Failed | r.Refused) -> None:
        step.outcome, step.running = outcome, False
        self._outcome_at[step.key] = index

    def _end(self, ended: r.Ended) -> None:
        self.ended = ended
        if ended.status != "failed" or ended.final:
            self.awaited = list(ended.questions)
        retried = [self.steps[key] for key in ended.retry if key in self._outcome_at]
        if not retried:
            return
        # What ran after the failure, in `except` and `finally` blocks, need not run again when it succeeds.
        first = min(self._outcome_at[step.key] for step in retried)
        for step in self.steps.values():
            step.soft = step.soft or step.index > first
        for step in retried:
            step.soft = step.kind != "scope"
            if isinstance(step.outcome, r.Replied):
                step.args = b""  # matches no input, so the new reply gets a key of its own
            else:
                step.outcome, step.billed = None, 0

    def _charge(self, sent: r.Sent, reply: r.Replied | None = None) -> None:
        tokens, usd = (reply.tokens, reply.usd) if reply and reply.tokens else (sent.tokens, sent.usd)
        self.usage.add(tokens, usd)
        self.steps[sent.key].billed += 1
        for scope in enclosing(sent.key):
            spend = self.spend[scope]
            spend.calls += 1
            spend.usd = round(spend.usd + (usd or 0), 12)

    def _count_tool(self, key: str) -> None:
        if not key.startswith("undo:"):
            self.usage.tool_calls += 1
            for scope in enclosing(key):
                self.spend[scope].tool_calls += 1

    def _close_segment(self) -> None:
        """A process stopped driving the run. Its calls in flight are lost, and stay charged."""
        while self._reserved:
            self._charge(self._reserved.popitem()[1])
        while self._active:
            scope, (first, last) = self._active.popitem()
            self.spend[scope].ms += last - first
