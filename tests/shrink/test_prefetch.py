"""`ew.Agent(prefetch=)`: code makes reads, under the same gate as the model's."""

import pytest

import edgewise as ew
from edgewise.prefetch import MAX_READS, MISSING, Call, Seen, at, each, keys, pending, words
from edgewise.testing import FunctionModel, ScriptedModel, call

made: list[str] = []


@pytest.fixture(autouse=True)
def fresh():
    made.clear()


@ew.tool(effect="read")
async def get_member(id: str) -> dict:
    made.append(id)
    if id == "M-0":
        raise ew.ToolError("No such member.")
    return {"loans": ["L1", "L2"]}


@ew.tool(effect="read")
async def get_loan(id: str) -> dict:
    made.append(id)
    return {"due": f"the day of {id}"}


@ew.tool(approval=True)
async def renew(id: str) -> str:
    made.append(f"renewed {id}")
    return "ok"


def prefetch(seen):
    for word in seen.said(r"M-\d+"):
        yield "get_member", {"id": word}
    for member in seen.calls("get_member"):
        for item in each(member.result, "loans"):
            yield "get_loan", {"id": item}


def librarian(replies, **settings):
    model = ScriptedModel(replies)
    return ew.Agent(tools=[get_member, get_loan, renew], model=model, **{"prefetch": prefetch, **settings}), model


async def test_a_chain_of_reads_costs_no_model_call_and_the_journal_shows_what_the_model_saw():
    agent, model = librarian(["Soon."], limits=ew.Limits(turns=1))
    run = await agent.run("I am M-7. When are my books due?")
    assert (run.output, run.usage.calls, run.usage.tool_calls, made) == ("Soon.", 1, 3, ["M-7", "L1", "L2"])
    sent = model.requests[0].messages
    assert [m.role for m in sent] == ["user", "assistant", "tool", "assistant", "tool", "tool"]
    assert len({m.call_id for m in sent if m.role == "tool"}) == 3
    assert (await ew.get_run(run.id)).messages[:-1] == sent


async def test_it_follows_the_models_own_reads():
    agent, _ = librarian([call(get_member, id="by name"), "Soon."])
    assert (await agent.run("I am Ada.")).usage.calls == 2
    assert made == ["by name", "L1", "L2"]


async def test_a_failed_read_is_shown_once_and_leads_nowhere():
    agent, model = librarian([call(get_loan, id="L9"), "Who?"])
    assert await agent("I am M-0.") == "Who?"
    assert made == ["M-0", "L9"]
    assert model.requests[0].messages[-1].failed


async def test_a_conversation_does_not_read_again_what_it_holds():
    agent, _ = librarian(["Soon.", "Yes."])
    await agent("I am M-7.", conversation="c")
    await agent("Really? And M-8?", conversation="c")
    assert made == ["M-7", "L1", "L2", "M-8"]


@pytest.mark.parametrize(("before", "after"), [(prefetch, prefetch), (prefetch, None), (None, prefetch)])
async def test_a_waiting_run_survives_adding_or_removing_the_function(before, after):
    first, _ = librarian([call(renew, id="L1")], prefetch=before)
    run = await first.run("I am M-7. Renew L1.")
    await ew.answer(run.questions[0].id, True, resume=False)
    second, model = librarian(["Renewed."], prefetch=after)
    done = await second.resume(run.id)
    assert (done.output, done.usage.calls) == ("Renewed.", 2)
    assert sorted(made) == ["L1", "L2", "M-7", "renewed L1"]
    assert done.messages[:-1] == model.requests[0].messages


@pytest.mark.parametrize("name", ["renew", "drop", "helper", "absent"])
async def test_only_plain_reads_may_be_named(name):
    def drop(id: str) -> None:
        made.append("dropped")

    tools = [renew, drop, ew.Agent(name="helper")]
    agent = ew.Agent(tools=tools, model=ScriptedModel([]), prefetch=lambda _: [(name, {"id": "L1"})])
    with pytest.raises(ew.UsageError, match=name):
        await agent("Hello")
    assert not made


async def test_rules_hold_and_are_not_counted_as_the_models_breaches():
    many = [("get_loan", {"id": f"L{n}"}) for n in range(9)]
    agent, model = librarian(["Done."], rules=[ew.rules.at_most(get_loan, 2)], prefetch=lambda _: many)
    assert await agent("Hello") == "Done."
    assert made == ["L0", "L1"]
    assert not any(m.failed for m in model.requests[0].messages)


async def test_policy_and_guards_apply():
    @ew.tool(effect="read", allow=lambda principal, id: id == principal)
    async def profile(id: str) -> str:
        return f"secret of {id}"

    model = FunctionModel(lambda request: " | ".join(m.text for m in request.messages if m.role == "tool"))
    agent = ew.Agent(
        tools=[profile],
        model=model,
        input_guard=lambda text: text.replace("secret", "***"),
        prefetch=lambda seen: [("profile", {"id": word}) for word in seen.said(r"M-\d")],
    )
    own, other = (await agent.using(principal="M-1")("M-1 and M-2")).split(" | ")
    assert own == "*** of M-1"
    assert "not allowed" in other


async def test_invalid_arguments_are_left_out_and_an_endless_function_is_cut_off():
    def endless(seen):
        yield "get_member", {"nonsense": 1}
        yield "get_loan", {"id": f"L{len(seen.calls('get_loan'))}"}

    agent, _ = librarian(["Done."], prefetch=endless)
    assert await agent("Hello") == "Done."
    assert made == [f"L{n}" for n in range(MAX_READS)]


def test_mistakes_in_the_function_are_named():
    async def wrong(seen): ...

    with pytest.raises(ew.UsageError, match="plain function"):
        ew.Agent(prefetch=wrong)
    with pytest.raises(ew.UsageError, match="name and a dict"):
        pending(lambda _: ["get_loan"], Seen())


def test_data_of_another_shape_gives_no_read():
    assert at({"a": [1]}, "a", "b") is at("text", "a") is at({"a": None}, "a") is MISSING
    assert each("text", "a") == each({"a": 1}, "a") == keys([1]) == []
    assert each({"a": [{"b": [1, 2]}, {}, {"b": {"k": 3}}]}, "a", ..., "b") == [1, 2, 3]
    assert pending(lambda _: [("t", {"id": MISSING}), ("t", {"ids": [1, MISSING]})], Seen()) == []


def test_words_are_whole_and_errors_are_no_results():
    assert words("AB-12, 12.50, 34@shop and 56.", r"\d+") == ["56"]
    assert words('{"Service": "cart"} is down', "[a-z]+", after="service") == ["cart"]
    texts = ["Error: no such id", "KeyError: 3", '{"error": "gone"}', '{"error": null}', '{"errors": 0}', "errors: 0"]
    assert [Call("t", {}, text).ok for text in texts] == [False, False, False, True, True, True]
