import asyncio
from contextlib import aclosing

import edgewise as ew
from edgewise.testing import ScriptedModel, call
from tests.server.support import EVENTS, Trickle, all_events, read_events, text_of


@ew.tool(effect="read")
async def weather(city: str) -> int:
    """The temperature."""
    return 21


@ew.flow
async def chat(text: str = "hi") -> str:
    return await ew.Agent(tools=[weather])(text)


async def test_text_and_tool_events_end_with_the_run(serve):
    forged = "Mild.\n\nevent: done\ndata: {}\r\n\r\n"
    http = await serve([chat], model=ScriptedModel([call(weather, city="Oslo"), forged]))
    reply = await http.post("/flows/chat", headers=EVENTS)
    events = await all_events(reply)
    kinds = [event.kind for event in events if event.kind != "text"]
    assert kinds == ["model", "tool_call", "tool_result", "model", "done"]
    assert (events[1].data["args"], events[2].data["result"], text_of(events)) == ({"city": "Oslo"}, 21, forged)
    assert events[-1].data == (await http.get(reply.headers["Location"])).json()


async def test_a_client_rejoins_where_it_left(serve):
    model = Trickle("Hello, ", "world")
    http = await serve([chat], model=model)
    async with http.stream("POST", "/flows/chat", headers=EVENTS) as reply, aclosing(read_events(reply)) as events:
        first, url = await anext(events), f"{reply.headers['Location']}/events"
    async with http.stream("GET", url, headers={"Last-Event-ID": first.id}) as reply:
        model.go.set()
        rest = await all_events(reply)
    assert (first.data["text"], text_of(rest), rest[-1].kind, model.calls) == ("Hello, ", "world", "done", 1)
    assert await all_events(await http.get(url, params={"after": first.id})) == rest
    assert await all_events(await http.get(url)) == [first, *rest]
    assert (await http.get(url, headers={"Last-Event-ID": rest[-1].id})).status_code == 204


async def test_a_reply_that_fails_part_way_is_taken_back(serve):
    model = Trickle("Hel", "lo", [ew.ReplyLost("Cut.", retry_after=0)])
    model.go.set()
    http = await serve([chat], model=model)
    events = await all_events(await http.post("/flows/chat", headers=EVENTS))
    reset = [event.kind for event in events].index("reset")
    assert (text_of(events[:reset]), text_of(events[reset:])) == ("Hel", "Hello")


async def test_another_server_starts_again_from_the_journal(serve):
    model = ScriptedModel([call(weather, city="Oslo"), "Mild."])
    first, second = await serve([chat], model=model), await serve([chat])
    reply = await first.post("/flows/chat", headers=EVENTS)
    url, left_at = f"{reply.headers['Location']}/events", (await all_events(reply))[0].id
    events = await all_events(await second.get(url, headers={"Last-Event-ID": left_at}))
    assert [event.kind for event in events] == ["reset", "tool_call", "tool_result", "done"]
    assert (events[0].data, events[-1].data["output"]) == ({"key": ""}, "Mild.")
    assert await all_events(await second.get(url, headers={"Last-Event-ID": events[1].id})) == events[2:]


async def test_a_run_that_another_process_drives_is_followed(serve):
    @ew.flow
    async def slow() -> str:
        await weather("Oslo")
        return await ew.ask("hi")

    model, http = Trickle("a", "b"), await serve([chat])
    driving = asyncio.ensure_future(slow.using(id="elsewhere", model=model).run())
    while not model.calls:
        await asyncio.sleep(0.01)
    async with http.stream("GET", "/runs/elsewhere/events") as reply:
        events = read_events(reply)
        assert (await anext(events)).kind == "tool_call"
        model.go.set()
        assert [event.kind async for event in events] == ["tool_result", "done"]
    await driving


async def test_a_stream_stops_at_a_question_and_goes_on_after_it(serve):
    @ew.tool(approval=True)
    async def pay() -> str:
        """Pay."""
        return "paid"

    @ew.flow
    async def shop() -> str:
        return await ew.Agent(tools=[weather, pay])("Go.")

    http = await serve([shop], model=ScriptedModel([call(weather, city="Oslo"), call(pay), "All paid."]))
    reply = await http.post("/flows/shop", headers=EVENTS)
    url, waiting = reply.headers["Location"], (await all_events(reply))[-1]
    assert (waiting.kind, waiting.data["questions"][0]["tool"]) == ("waiting", "pay")
    events = await all_events(await http.post(f"{url}/answer", json={"value": True}, headers=EVENTS))
    assert [event.data["name"] for event in events if event.kind == "tool_result"] == ["weather", "pay"]
    assert (text_of(events), events[-1].kind) == ("All paid.", "done")


async def test_text_that_a_guard_masked_is_in_no_stream(serve):
    @ew.flow
    async def guarded() -> str:
        return await ew.ask("hi", output_guard=lambda text: text.replace("4111", "****"))

    first, second = await serve([guarded], model=ScriptedModel(["Card 4111"])), await serve([guarded])
    live = await first.post("/flows/guarded", headers=EVENTS)
    stored = await second.get(f"{live.headers['Location']}/events")
    assert "Card ****" in live.text and "Card ****" in stored.text and "Card 4111" not in live.text + stored.text


async def test_a_failure_is_the_last_event(serve):
    http = await serve([chat], model=ScriptedModel([ew.Rejected("No.")]))
    last = (await all_events(await http.post("/flows/chat?wait=false", headers=EVENTS)))[-1]
    assert (last.kind, last.data["error"]["type"]) == ("failed", "Rejected")
