"""A finished run as checks see it, whether edgewise made it or another framework recorded it."""

from dataclasses import dataclass, field
from typing import Any

from msgspec import json

from edgewise import prefetch
from edgewise.evals.traces import Call, Trace, parsed
from edgewise.journal import records as r
from edgewise.runtime.gate.state import ToolUse
from edgewise.runtime.run import Run


@dataclass(kw_only=True)
class Trajectory:
    """`output` is the answer as the flow returned it, and `data` the same as JSON data. None stands for unknown.

    `calls` ran. `pending` calls wait for approval, and `denied` ones were stopped by a person or a policy.
    """

    status: str
    prompt: str
    output: Any
    data: Any
    calls: list[ToolUse]
    model_calls: int
    pending: list[ToolUse] = field(default_factory=list)
    denied: list[ToolUse] = field(default_factory=list)
    error: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    usd: float | None = None
    seconds: float | None = None
    text: str = ""

    def __post_init__(self) -> None:
        self.text = self.text or "\n".join(_scalars(self.data))

    @property
    def tokens(self) -> int | None:
        return (
            None if self.input_tokens is None or self.output_tokens is None else self.input_tokens + self.output_tokens
        )


def of_run(run: Run[Any], prompt: str) -> Trajectory:
    calls: list[ToolUse] = []
    denied: list[ToolUse] = []
    for step in run.trace:
        if step.kind == "tool":
            ok, wrote = not step.error and step.ended is not None, step.effect in ("write", "idempotent")
            use = ToolUse(step.name, json.encode(step.args), json.encode(step.result), ok=ok, wrote=wrote)
            (calls if step.effect else denied).append(use)
    asked = [each for each in run.questions if each.kind == "approval" and run.status == "waiting"]
    document, usage = run.to_json(), run.usage
    error = document["error"]
    return Trajectory(
        status=run.status,
        prompt=prompt,
        output=run.output,
        data=document["output"],
        calls=calls,
        pending=[ToolUse(each.tool, json.encode(each.subject)) for each in asked],
        denied=denied,
        error=error and f"{error['type']}: {error['message'].removeprefix(error['type'] + ': ')}",
        model_calls=usage.calls,
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        usd=usage.usd,
        seconds=_seconds(run),
    )


def of_trace(trace: Trace) -> Trajectory:
    said = [turn for turn in trace.turns if turn.role == "assistant"]
    text = next((turn.text for turn in reversed(said) if turn.text), "")
    answer = parsed(text) if text.lstrip().startswith(("{", "[")) else text
    return Trajectory(
        status="done",
        prompt="\n".join(turn.text for turn in trace.turns if turn.role == "user"),
        output=answer,
        data=answer,
        calls=[_use(call) for call in trace.calls],
        model_calls=len(said),
        input_tokens=trace.input_tokens,
        output_tokens=trace.output_tokens,
        usd=trace.usd,
        seconds=trace.seconds,
    )


def _use(call: Call) -> ToolUse:
    """The format has no mark for a failed call, so its result has to say so."""
    args = call.args or {}
    ok = call.result is not None and prefetch.Call(call.name, args, call.result).ok
    return ToolUse(call.name, json.encode(args), json.encode(parsed(call.result or "")), ok)


def _seconds(run: Run[Any]) -> float:
    """The time for which a process drove the run, without the gaps between a stop and a resume."""
    total, last = 0, None
    for record in run.records:
        if isinstance(record, r.Answered | r.CancelAsked):
            continue
        if last is not None and not isinstance(record, r.Resumed):
            total += record.at - last
        last = record.at
    return total / 1000


def _scalars(data: Any) -> list[str]:
    if isinstance(data, dict | list):
        return [text for part in (data.values() if isinstance(data, dict) else data) for text in _scalars(part)]
    return [] if data is None else [data if isinstance(data, str) else json.encode(data).decode()]
