import asyncio
from itertools import pairwise

import pytest

import edgewise as ew
from edgewise.testing import FunctionModel, ScriptedModel, call


@ew.tool(effect="read")
def page(n: int, size: int = 2000) -> dict:
    return {"id": f"doc-{n}", "text": "x" * size}


def reader(pages, answer="Read doc-0."):
    return FunctionModel(lambda request: call(page, n=n) if (n := len(request.messages) // 2) < pages else answer)


async def test_a_long_result_is_cut_and_marked_but_stored_whole():
    model = ScriptedModel([call(page, n=1, size=50_000), "ok"])
    run = await ew.Agent(tools=[page], model=model, result_chars=1000).run("q")
    shown = model.requests[1].messages[-1].text
    assert len(shown) < 1200
    assert "cut" in shown.lower()
    assert [len(step.result["text"]) for step in run.trace if step.kind == "tool"] == [50_000]


async def test_old_results_are_evicted_in_blocks_and_rules_still_see_them():
    model, cited = reader(40), ew.rules.cites(pattern=r"doc-\d+", from_=page, field="id")
    limits = ew.Limits(turns=50, input_tokens=12_000)
    run = await ew.Agent(instructions="Read.", tools=[page], rules=[cited], model=model, limits=limits).run("The task")
    assert run.output == "Read doc-0."
    for request in model.requests:
        assert request.input_bound <= 12_000
        assert (request.setup.instructions, request.messages[0].text) == ("Read.", "The task")
        calls = [each.id for message in request.messages for each in message.calls]
        assert calls == [message.call_id for message in request.messages if message.role == "tool"]
    assert "doc-0" not in model.requests[-1].messages[2].text
    broken_prefixes = sum(b.messages[: len(a.messages)] != a.messages for a, b in pairwise(model.requests))
    assert 0 < broken_prefixes == sum(step.name == "evicted" for step in run.trace) <= 5


async def test_a_resumed_agent_sends_what_it_would_have_sent():
    whole, limits = reader(30), ew.Limits(turns=50, input_tokens=12_000)
    await ew.Agent(tools=[page], model=whole, limits=limits)("q")
    agent = ew.Agent(tools=[page], model=(parts := reader(30)), limits=limits).using(id="x")
    assert (await agent.using(limits=ew.Limits(calls=25)).run("q")).status == "failed"
    await agent.using(limits=ew.Limits(calls=50))("q")
    assert [[m.text for m in r.messages] for r in parts.requests] == [
        [m.text for m in r.messages] for r in whole.requests
    ]


async def test_an_overflow_evicts_and_tries_once_more():
    script = [call(page, n=1), call(page, n=2), call(page, n=3), ew.ContextOverflow("too long")]
    model = ScriptedModel([*script, "ok"])
    assert await ew.Agent(tools=[page], model=model)("q") == "ok"
    assert model.requests[-1].input_bound < model.requests[-2].input_bound
    with pytest.raises(ew.ContextOverflow):
        await ew.Agent(tools=[page], model=ScriptedModel([*script, ew.ContextOverflow("still")]))("q")


async def recite(request):
    await asyncio.sleep(0.01)
    if request.messages[-1].text == "fail":
        raise ew.Rejected("no")
    return " ".join(message.text for message in request.messages if message.role == "user")


async def test_a_conversation_belongs_to_its_principal_and_keeps_only_successes():
    agent = ew.Agent(model=FunctionModel(recite))
    ana, bo = agent.using(principal="ana"), agent.using(principal="bo")
    assert await ana("one", conversation="c") == "one"
    assert (await ana.run("fail", conversation="c")).status == "failed"
    assert await bo("mine", conversation="c") == "mine"
    assert await ana("two", conversation="c") == "one two"


async def test_turns_of_one_conversation_take_turns():
    agent = ew.Agent(model=FunctionModel(recite))
    replies = await asyncio.gather(*(agent(word, conversation="c") for word in "abc"))
    assert sorted(map(len, replies)) == [1, 3, 5]


async def test_a_conversation_expires_from_its_last_use(monkeypatch):
    from edgewise.journal.sqlite import store

    agent, talk = ew.Agent(model=FunctionModel(recite)), ew.Conversation("c", expires=60)
    for second, word, expected in [(0, "a", "a"), (50, "b", "a b"), (100, "c", "a b c"), (161, "d", "d")]:
        monkeypatch.setattr(store, "now", lambda second=second: second * 1000)
        assert await agent(word, conversation=talk) == expected


async def test_a_resumed_run_keeps_its_history_and_saves_its_turn_once():
    model = FunctionModel(recite)

    @ew.flow(model=model)
    async def chat() -> str:
        said = await ew.ask("first", conversation="c")
        return said + await ew.review("go on?")

    waiting = await chat.run()
    await ew.ask("second", conversation="c", model=model)
    assert (await ew.answer(waiting.id, "!")).output == "first!"
    assert await ew.ask("third", conversation="c", model=model) == "first second third"
