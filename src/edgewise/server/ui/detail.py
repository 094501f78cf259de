"""What the panel beside the timeline says about a step, or about the whole run."""

from itertools import islice
from typing import Any

from msgspec import Struct, json

from edgewise.journal import records as r
from edgewise.journal.transcript import Opening, transcript
from edgewise.server.ui.timeline import Row, Timeline
from edgewise.types.messages import Message, ToolSpec


class Sent(Struct):
    """A model call's request, rebuilt from the journal."""

    model: str
    instructions: str
    messages: list[Message]
    tools: tuple[ToolSpec, ...]
    output_schema: dict[str, Any] | None
    max_tokens: int


def request_of(timeline: Timeline, row: Row) -> Sent:
    records, scope = timeline.run.records, row.step.key.rpartition(".")[0]
    earlier = sum(each.kind == "model" for each in timeline.by_index[: row.index])  # each `Sent` is one step
    sends = ((place, each) for place, each in enumerate(records) if isinstance(each, r.Sent))
    place, sent = next(islice(sends, earlier, None))
    opened = next(each for each in reversed(records[:place]) if isinstance(each, r.Opened) and each.key == scope)
    config = timeline.history.configs[opened.config]
    messages = transcript(records[: place + 1], scope, sent.key)
    return Sent(sent.model, config.instructions, messages, config.tools, config.output, sent.tokens.output)


def related(timeline: Timeline, row: Row) -> list[Row]:
    """A step's other attempts, its notes and questions, and what a reply asked for and was refused."""
    key, steps = row.step.key, timeline.history.steps
    origin = steps[key].origin if key in steps else ""

    def belongs(other: str) -> bool:
        return other == key or (bool(origin) and other == origin) or (other in steps and steps[other].origin == key)

    return [each for each in timeline.by_index if key and each is not row and belongs(each.step.key)]


def asked_of(timeline: Timeline, row: Row) -> tuple[r.Asked, r.Answered | None]:
    earlier = sum(each.kind == "question" for each in timeline.by_index[: row.index])
    inquiry = list(timeline.history.inquiries.values())[earlier]
    return inquiry.asked, inquiry.answer


def input_of(started: r.Started) -> Any:
    """A flow's arguments, or an agent's `Opening`."""
    return json.decode(started.args, type=Opening if started.kind in ("ask", "agent") else Any)
