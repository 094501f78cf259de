"""Decides whether a reply is the answer: whole, of the right type, past `check`, and within the rules."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec import Struct, json

from edgewise.agent.guards import guard_data
from edgewise.agent.referee import Referee
from edgewise.journal import records as r
from edgewise.runtime.callbacks import is_complaint, resolved
from edgewise.runtime.failures import is_masked
from edgewise.runtime.gate.branch import CURRENT, Branch
from edgewise.runtime.typed.shapes import Shape, explain, same_json
from edgewise.types import errors

if TYPE_CHECKING:
    from edgewise.agent.agent import Agent

UNUSABLE = {
    "length": "Your reply was cut off by the output limit, and nothing in it was used. Reply again, more briefly.",
    "malformed": "Your reply could not be parsed, and none of it was used. Reply again, with valid JSON in any call.",
    "end": "Your reply was empty. Reply again.",
}


class Answer(Struct):
    value: Any


async def judge(agent: "Agent[Any]", branch: Branch, referee: Referee, replied: r.Replied) -> Answer | r.Refused:
    key, step = branch.take("tool", "", b"an answer instead", lambda old: old.origin == replied.key)
    if step and isinstance(step.outcome, r.Refused):
        return step.outcome
    refused = r.Refused(key, r.now(), replied.key, "invalid", "")
    if replied.stop != "end" or not replied.message.text.strip():
        refused.text = UNUSABLE[replied.stop]
        return referee.record(refused)
    try:
        value = agent.output.read(replied.message.text)
        if agent.output.draws:
            value = _as_first_drawn(agent.output.shape, branch, replied.key, value)
        problem = await _check(agent, branch.child(key), value) if agent.check else None
    except ValueError as error:
        problem = explain(error)
    if problem is not None:
        form = "" if agent.output.is_text else ", as JSON that fits the schema and nothing else"
        refused.text = f"That answer was not accepted: {problem.rstrip('.')}. Answer again{form}."
    elif (rules := agent.tools.rules.get(None)) and (objection := referee.objection(rules, value)):
        refused.cause, refused.rule, refused.text = (
            "rule",
            objection[0],
            f"That answer was not accepted. {objection[1]}",
        )
    else:
        return Answer(await _guard(agent, branch, replied, value) if agent.output_guard else value)
    return referee.record(refused)


def _as_first_drawn(shape: Shape, branch: Branch, key: str, value: Any) -> Any:
    """An answer with the ids and times that its type's default factories gave it the first time."""
    if drawn := branch.run.history.notes.get((key, "defaults")):
        with suppress(ValueError):
            first = shape.parse(drawn.data)
            return first if same_json(first, drawn.data.encode()) else value
    elif not is_masked(data := shape.dump(value), value):
        branch.note(key, "defaults", "The answer's defaults are recorded, so that they replay.", data.decode())
    return value


async def _check(agent: "Agent[Any]", branch: Branch, value: Any) -> str | None:
    assert agent.check
    token = CURRENT.set(branch)
    try:
        verdict = await resolved(agent.check(value))
    except AssertionError as error:
        verdict = str(error) or False
    finally:
        CURRENT.reset(token)
    return str(verdict or "it failed a check") if is_complaint(verdict, agent.check) else None


async def _guard(agent: "Agent[Any]", branch: Branch, replied: r.Replied, value: Any) -> Any:
    assert agent.output_guard
    shape = agent.output.shape
    data = json.decode(shape.dump(value))
    if (masked := await guard_data(agent.output_guard, data)) == data:
        return value
    text = masked if agent.output.is_text else r.encode(masked).decode()
    branch.note(replied.key, "masked", "A guard changed this answer.", text)
    return shape.load(r.encode(masked))


def failure_of(replied: r.Replied, refused: r.Refused, model: str, cap: int) -> errors.ModelError:
    """The error for a turn whose last reply was not accepted."""
    if replied.stop == "length":
        message = f"{model} was cut off at {cap} output tokens. Raise ew.Limits(output_tokens=), or ask for less."
        return errors.Truncated(message)
    return errors.InvalidOutput(f"{model} gave no valid answer. It was last told: {refused.text}")
