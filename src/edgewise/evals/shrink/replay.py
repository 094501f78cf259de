"""Runs a prefetch function against recorded runs, and counts what it would have saved and cost."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct, field

from edgewise.evals.shrink.runs import BYTES_PER_TOKEN, Run, tokens_of
from edgewise.prefetch import MAX_READS, MISSING, Call, Key, Prefetch, Seen, key_of, pending
from edgewise.types.errors import UsageError


class Wanted(Struct):
    """The first time that the agent made a call: at which step, and after how many writes."""

    call: Call
    step: int
    writes: int


class World:
    """What all the runs together show about the tools."""

    def __init__(self, runs: Iterable[Run], reads: Collection[str]) -> None:
        self.reads = reads
        self._untouched: dict[Key, Call] = {}  # results from before any write
        examples: dict[str, list[Call]] = {}
        for run in runs:
            for wanted in self.wanted(run).values():
                examples.setdefault(wanted.call.name, []).append(wanted.call)
                if not wanted.writes:
                    self._untouched.setdefault(wanted.call.key, wanted.call)
        self._typical = {name: sorted(calls, key=tokens_of)[len(calls) // 2] for name, calls in examples.items()}

    def wanted(self, run: Run) -> dict[Key, Wanted]:
        found: dict[Key, Wanted] = {}
        writes = 0
        for index, step in enumerate(run.steps):
            for call in step.calls:
                if call.name not in self.reads:
                    writes += 1
                elif call.key not in found:
                    found[call.key] = Wanted(call, index, writes)
        return found

    def serves(self, wanted: Wanted, writes: int) -> bool:
        """Whether a read made after `writes` writes would have given what the agent got."""
        if writes == wanted.writes:
            return True
        before = self._untouched.get(wanted.call.key)
        return not writes and before is not None and before.text == wanted.call.text

    def likely(self, key: Key) -> Call | None:
        """A stand-in for a result that a run did not record: the same call's in another run, or a typical one."""
        return self._untouched.get(key) or self._typical.get(key[0])


class Tally(Struct):
    model_calls: int = 0
    saved: int = 0
    reads: int = 0
    extra: int = 0  # reads that the agent never made, or made only after a write
    stale: int = 0  # the second kind
    follow_on: int = 0  # further reads that the results of extra reads would probably set off
    tokens: int = 0
    tokens_saved: int = 0
    tokens_extra: int = 0
    saved_steps: list[set[int]] = field(default_factory=list)  # for each run
    by_tool: Counter[tuple[str, bool]] = field(default_factory=Counter)  # reads, by whether the agent wanted them


def replay(prefetch: Prefetch, runs: Sequence[Run], world: World) -> Tally:
    """The saving rests on each run's own results. Stand-ins for missing ones only ever add to the cost."""
    total = Tally()
    for run in runs:
        wanted = world.wanted(run)
        own = _Replay(prefetch, run, world, wanted, stand_ins=False)
        guessed = _Replay(prefetch, run, world, wanted, stand_ins=True) if own.extra else own
        total.model_calls += own.model_calls
        total.saved += len(own.saved)
        total.reads += own.by_tool.total()
        total.extra += own.extra
        total.stale += own.stale
        total.follow_on += max(0, guessed.extra - own.extra)
        total.tokens += own.tokens
        total.tokens_saved += own.tokens_saved
        total.tokens_extra += max(own.tokens_extra, guessed.tokens_extra)
        total.saved_steps.append(own.saved)
        total.by_tool.update(own.by_tool)
    return total


class _Replay:
    """One run, with the function asked before each model call as `ew.Agent` asks it."""

    def __init__(self, prefetch: Prefetch, run: Run, world: World, wanted: dict[Key, Wanted], stand_ins: bool) -> None:
        self._prefetch, self._world, self._wanted, self._stand_ins = prefetch, world, wanted, stand_ins
        self._seen = Seen()
        self._ahead: set[Key] = set()  # reads that code has made, and that the agent has yet to reach
        self._carried = 0  # tokens in the context that the recorded run did not have at this point
        self.saved: set[int] = set()
        self.by_tool: Counter[tuple[str, bool]] = Counter()
        self.model_calls = self.extra = self.stale = self.tokens = self.tokens_saved = self.tokens_extra = 0
        context, writes, left = run.setup_tokens, 0, MAX_READS
        for index, step in enumerate(run.steps):
            context += step.tokens
            if step.text is not None:
                self._seen.add(step.text)
                continue
            if index >= run.past:
                left -= self._read_ahead(writes, left)
                cost = context - sum(len(call.text) for call in step.calls) // BYTES_PER_TOKEN
                self.model_calls += 1
                self.tokens += cost
                if step.calls and self._ahead.issuperset(call.key for call in step.calls):
                    self.saved.add(index)
                    self.tokens_saved += cost
                else:
                    self.tokens_extra += self._carried
                    left = MAX_READS
            for call in step.calls:
                writes += call.name not in world.reads
                if call.key in self._ahead:
                    self._ahead.remove(call.key)
                    self._carried -= tokens_of(call)
                else:
                    self._seen.add(call)

    def _read_ahead(self, writes: int, most: int) -> int:
        count = 0
        while count < most and (reads := pending(self._prefetch, self._seen)[: most - count]):
            count += len(reads)
            for name, args in reads:
                if name not in self._world.reads:
                    raise UsageError(f"The prefetch function calls {name}, which is not known to be a read.")
                self._seen.add(self._result(name, args, writes))
        return count

    def _result(self, name: str, args: dict[str, object], writes: int) -> Call:
        key = key_of(name, args)
        wanted = self._wanted.get(key)
        if wanted and self._world.serves(wanted, writes):
            self._ahead.add(key)
            self._carried += tokens_of(wanted.call)
            self.by_tool[name, True] += 1
            return wanted.call
        self.by_tool[name, False] += 1
        self.extra += 1
        self.stale += wanted is not None
        likely = self._world.likely(key)
        self._carried += tokens_of(likely) if likely else 0
        if likely and self._stand_ins:
            return Call(name, args, likely.text)
        unknown = Call(name, args, "")
        unknown.result = MISSING
        return unknown
