"""Reads an agent's runs out of the journal, which also says for certain which tools are reads."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct, field

from edgewise.evals.shrink.effects import Effect
from edgewise.evals.shrink.runs import BYTES_PER_TOKEN, Run, Step, call_of, tokens_of
from edgewise.evals.shrink.selection import Selection
from edgewise.evals.stored import is_trial
from edgewise.evals.traces import parsed
from edgewise.journal import records as r
from edgewise.journal.history import enclosing
from edgewise.journal.store import RunFilter, Store
from edgewise.journal.transcript import PREFETCH, position_of, transcript
from edgewise.types.errors import UsageError
from edgewise.types.messages import Message
from edgewise.types.wording import plural

PAGE = 500


class Recording(Struct):
    runs: list[Run] = field(default_factory=list)
    effects: dict[str, Effect] = field(default_factory=dict)
    shrunk: int = 0  # agent calls that were left out, because code already read ahead in them


async def read_journal(store: Store, wanted: Selection, limit: int) -> Recording:
    """The calls of one agent in the latest `limit` runs that ended. A run passed if it ended without a failure."""
    agents: defaultdict[str, Recording] = defaultdict(Recording)
    where, passed_over = RunFilter(name=wanted.flow), False
    while limit > 0 and (page := await store.runs(where, PAGE)):
        chosen = [info for info in page if is_trial(info.id) == wanted.trials]
        passed_over |= len(chosen) < len(page)
        for info in chosen[:limit]:
            if info.status in ("done", "failed"):
                records = await store.records(info.id)
                for opened, config in _agents(records):
                    if group := wanted.group(info.name, records, opened, config):
                        _add(agents[group], records, opened.key, config, info.status == "done")
        where.before, limit = page[-1].id, limit - len(chosen)
    found = {group: each for group, each in agents.items() if each.runs or each.shrunk}
    if len(found) > 1:
        counts = Counter({group: len(each.runs) for group, each in found.items()})
        listed = "".join(f"\n  {choice}  ({plural(count, 'run')})" for choice, count in counts.most_common())
        raise UsageError(f"The journal has runs of several agents. Choose one:{listed}")
    if not found:
        what = "eval trial" if wanted.trials else "run"
        matching = " that matches --flow and --agent" * bool(wanted.flow or wanted.agent or wanted.code)
        hint = " Its eval trials are read only with --eval-trials." * (passed_over and not wanted.trials)
        raise UsageError(
            f"The journal has no finished {what} of an agent with tools{matching}. "
            f"`edgewise runs` lists its runs.{hint}"
        )
    return found.popitem()[1]


def _agents(records: Sequence[r.Record]) -> Iterator[tuple[r.Opened, r.Configured]]:
    configs = {record.id: record for record in records if isinstance(record, r.Configured)}
    opened = {record.key: record for record in records if isinstance(record, r.Opened) and record.kind == "agent"}
    for scope in opened.values():
        if (config := configs.get(scope.config)) and config.tools:
            yield scope, config


def _add(recording: Recording, records: Sequence[r.Record], key: str, config: r.Configured, passed: bool) -> None:
    own = [record for record in records if record.key and record.key.rpartition(".")[0] == key]
    if any(isinstance(record, r.Noted) and record.kind == PREFETCH for record in own):
        recording.shrunk += 1
        return
    # The runtime's own warnings and repairs reach the model as the user's messages, and code sees them so too.
    messages = transcript(records, key)
    opening = transcript((record for record in records if isinstance(record, r.Started | r.Prompted)), key)
    asked = next((message.text for message in opening if message.role == "user"), "")
    setup = (len(config.instructions) + len(r.encode(config.tools))) // BYTES_PER_TOKEN
    case = hashlib.sha256(asked.encode()).hexdigest()[:12]
    run = Run(case, passed, _steps(messages), setup, len(_steps(opening)))
    if not run.turns:  # the model never replied, as in an outage
        return
    recording.runs.append(run)
    nesting = {outer for record in records if isinstance(record, r.Opened) for outer in enclosing(record.key)}
    offered = _offered_names(own)
    for record in own:
        if (name := offered.get(record.key)) and (effect := _effect(record, record.key in nesting)):
            known = recording.effects.get(name)
            recording.effects[name] = effect if known is None or known.read else known


def _offered_names(own: Sequence[r.Record]) -> dict[str, str]:
    """The name by which the model asked for the call at each key, which may differ from the tool's own."""
    names = {}
    for record in own:
        if isinstance(record, r.Replied):
            scope, dot, _ = record.key.rpartition(".")
            for index, call in enumerate(record.message.calls, position_of(record.key) + 1):
                names[f"{scope}{dot}{index}"] = call.name
    return names


def _effect(record: r.Record, nests: bool) -> Effect | None:
    if isinstance(record, r.Began):
        return Effect(False, "declared a write")
    if isinstance(record, r.Asked):
        return Effect(False, "subject to approval")
    if nests:
        return Effect(False, "a flow or an agent, or calls one")
    ran = isinstance(record, r.Returned) or (isinstance(record, r.Failed) and record.ran)
    return Effect(True, "declared a read") if ran else None


def _steps(messages: Sequence[Message]) -> list[Step]:
    steps = []
    for index, message in enumerate(messages):
        tokens = len(message.text) // BYTES_PER_TOKEN
        if message.role == "user":
            steps.append(Step(message.text, (), tokens))
        elif message.role == "assistant":
            results = {m.call_id: m for m in messages[index + 1 : index + 1 + len(message.calls)]}
            calls = []
            for call in message.calls:
                result = results.get(call.id, Message("tool", failed=True))
                calls.append(call_of(call.name, parsed(call.arguments or "{}"), result.text, result.failed))
            steps.append(Step(None, tuple(calls), tokens + sum(map(tokens_of, calls))))
    return steps
