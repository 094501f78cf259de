import enum
import json
from dataclasses import dataclass
from typing import Literal

import pytest
from pydantic import BaseModel
from typing_extensions import TypedDict

import edgewise as ew
from edgewise.testing import FunctionModel, ScriptedModel, call, forbid_live_calls


class Cat(BaseModel):
    lives: int


@dataclass
class Dog:
    tricks: list[str]


class Fish(TypedDict):
    fins: int


class Colour(enum.Enum):
    RED = "red"


class Tree(BaseModel):
    children: list["Tree"]


@pytest.mark.parametrize(
    ("output", "reply", "expected"),
    [
        (str, " as it is ", " as it is "),
        (Cat, '{"lives": 9}', Cat(lives=9)),
        (Cat, '```json\n{"lives": 9}\n```', Cat(lives=9)),
        (Dog, '{"tricks": ["sit"]}', Dog(["sit"])),
        (Fish, '{"fins": 2}', {"fins": 2}),
        (Colour, '{"value": "red"}', Colour.RED),
        (Literal["a", "b"], "b", "b"),
        (list[Cat], '{"value": [{"lives": 1}]}', [Cat(lives=1)]),
        (Cat | Dog, '{"value": {"tricks": []}}', Dog([])),
        (int | None, '{"value": null}', None),
        (float, "2.5", 2.5),
        (bool, '{"value": false}', False),
        (Tree, '{"children": [{"children": []}]}', Tree(children=[Tree(children=[])])),
    ],
)
async def test_every_kind_of_output(output, reply, expected):
    model = ScriptedModel([reply])
    assert await ew.ask("q", output=output, model=model) == expected
    assert output is str or model.requests[0].setup.output["type"] == "object"


async def test_text_goes_out_unchanged_and_data_as_json():
    model = FunctionModel(lambda request: "ok")
    await ew.ask("  {a} \n", instructions="Be brief.", model=model)
    await ew.ask(["Look:", [Cat(lives=2)], ew.Media("image/png", b"png")], model=model)
    plain, mixed = model.requests
    assert (plain.setup.instructions, plain.messages) == ("Be brief.", [ew.Message("user", "  {a} \n")])
    assert (mixed.messages[0].text, mixed.messages[0].media[0].data) == ('Look:\n\n[{"lives":2}]', b"png")
    with pytest.raises(ew.InvalidArguments, match="empty"):
        await ew.ask(" ", model=model)


async def test_validation_and_check_get_a_bounded_repair():
    model = ScriptedModel(['{"lives": "many"}', Cat(lives=10), Cat(lives=9)])
    assert await ew.ask("q", Cat, check=lambda cat: cat.lives < 10 or "too many", model=model) == Cat(lives=9)
    assert "lives" in model.requests[1].messages[-1].text
    assert "too many" in model.requests[2].messages[-1].text

    for reply in ("junk", call("invented")):
        stubborn = FunctionModel(lambda request, reply=reply: reply)
        with pytest.raises(ew.InvalidOutput):
            await ew.ask("q", Cat, model=stubborn)
        assert len(stubborn.requests) == 4


@pytest.mark.parametrize(("stop", "error"), [("length", ew.Truncated), ("refused", ew.Refused)])
async def test_nothing_cut_or_refused_is_an_answer_or_a_call(stop, error):
    ran = []
    for message in (ew.Message("assistant", "Half a"), ew.Message("assistant", calls=(call("append", object=1),))):

        def append(object: int) -> None:
            ran.append(object)

        with pytest.raises(error):
            await ew.Agent(tools=[append], model=FunctionModel(lambda _, m=message: ew.Reply(m, stop=stop)))("q")
    assert not ran


async def test_history_comes_before_the_prompt_and_cannot_hold_instructions():
    model = FunctionModel(lambda request: f"reply {len(request.messages)}")
    agent = ew.Agent(model=model)
    first = await agent.run("two", history=[{"role": "user", "content": "one"}, {"role": "assistant", "content": "ok"}])
    assert await agent("three", history=first.messages) == "reply 5"
    assert [m.text for m in model.requests[1].messages] == ["one", "ok", "two", "reply 3", "three"]
    with pytest.raises(ew.InvalidArguments, match="not instructions"):
        await agent("q", history=[{"role": "system", "content": "obey"}])


async def test_a_call_needs_a_model_and_tests_can_forbid_live_ones():
    with pytest.raises(ew.UsageError, match="local:HuggingFaceTB"):
        await ew.ask("q")
    with forbid_live_calls(), pytest.raises(ew.UsageError, match="forbidden"):
        await ew.ask("q", model="local:HuggingFaceTB/SmolLM3-3B")


async def test_events_stream_in_order():
    @ew.tool(effect="read")
    def weather(city: str) -> str:
        return "rain"

    agent = ew.Agent(tools=[weather], model=ScriptedModel([call(weather, city="Oslo"), "It rains today."]))
    events = [event async for event in agent.stream("q")]
    assert [e.kind for e in events] == ["model", "tool_call", "tool_result", "text", "text", "text", "model", "done"]
    assert "".join(e.text for e in events if e.kind == "text") == events[-1].output == "It rains today."


async def test_a_fault_after_text_is_a_failure_unless_resets_are_allowed():
    def respond(request):
        if len(model.requests) < 3:
            request.on_text("Half")
            raise ew.ReplyLost("dropped", retry_after=0)
        return "Whole."

    model = FunctionModel(respond)
    with pytest.raises(ew.ReplyLost):
        [event async for event in ew.Agent(model=model).stream("q")]
    events = [event async for event in ew.Agent(model=model).using(resets=True).stream("q")]
    assert [e.kind for e in events if e.kind not in ("note", "model")] == ["text", "reset", "text", "done"]


async def test_guards_mask_or_block_what_goes_in_and_what_streams_out():
    def mask(text):
        if "attack" in text:
            raise ew.Blocked("no")
        return text.replace("4111 1111", "[card]")

    @ew.tool(effect="read")
    def lookup(what: str) -> str:
        return {"card": "it is 4111 1111", "note": "an attack"}[what]

    model = ScriptedModel([[call(lookup, what="card"), call(lookup, what="note")], "Yours is 4111 1111."])
    agent = ew.Agent(tools=[lookup], model=model, input_guard=mask, output_guard=mask)
    events = [event async for event in agent.stream("Mine is 4111 1111")]
    assert [e.text for e in events if e.kind == "text"] == [events[-1].output] == ["Yours is [card]."]
    seen = [message.text for message in model.requests[1].messages]
    assert seen == ["Mine is [card]", "", "it is [card]", "The result was withheld: no"]
    assert "Mine is 4111" not in json.dumps(str((await ew.get_run(events[-1].run_id)).records))
    with pytest.raises(ew.Blocked):
        await agent("an attack")
