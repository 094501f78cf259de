import asyncio
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field

import edgewise as ew
from edgewise.testing import FunctionModel, ScriptedModel
from tests.server.support import TOKENS, Trickle, bearer, reaches


class Order(BaseModel):
    item: str
    count: int = Field(gt=0)


@ew.flow
async def quote(order: Order, note: str = "none") -> str:
    """Price an order."""
    return await ew.ask([order, note])


@ew.flow
async def say(text: str) -> str:
    return await ew.ask(text)


@ew.flow
async def confirm(text: str = "ok?") -> int:
    return await ew.review(text, output=int)


async def test_the_reply_is_the_run(serve):
    http = await serve([quote], model=ScriptedModel(["$4"]))
    reply = await http.post("/flows/quote", json={"order": {"item": "tea", "count": 2}})
    run = reply.json()
    assert (reply.status_code, run["output"], run["usage"]["calls"]) == (200, "$4", 1)
    assert run == (await ew.get_run(run["id"])).to_json() == (await http.get(reply.headers["Location"])).json()


@pytest.mark.parametrize(
    ("body", "fields"),
    [
        (b'{"order": {"item": 1, "count": 0}}', {"order.item", "order.count"}),
        (b'{"order": {"item": "a", "count": 1}, "principal": "root"}', {"principal"}),
        (b"", {"order"}),
        (b"[1]", {""}),
        (b"{not json", {""}),
        (b"\xff{}", {""}),
        (b'{"note": "\\ud800"}', {""}),
        (b"[" * 100_000, {""}),
    ],
    ids=range(8),
)
async def test_bad_input_is_a_400_before_any_run(serve, body, fields):
    model = ScriptedModel([])
    http = await serve([quote], model=model)
    reply = await http.post("/flows/quote", content=body)
    assert (reply.status_code, set(reply.json()["error"]["fields"])) == (400, fields)
    assert not model.requests and not await ew.runs()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_body_from_a_file_as_people_save_it(serve, encoding):
    http = await serve([say], model=FunctionModel(lambda asked: asked.messages[-1].text))
    reply = await http.post("/flows/say", content='{\r\n"text": "Zoë"}\r\n'.encode(encoding))
    assert reply.json()["output"] == "Zoë"


async def test_an_empty_prompt_is_the_clients_mistake(serve):
    http = await serve([say], model=ScriptedModel([]))
    reply = await http.post("/flows/say", json={"text": " "})
    assert (reply.status_code, reply.json()["error"]["fields"]) == (400, {"prompt": "is empty"})


async def test_every_error_has_one_form(serve):
    http = await serve([say], max_body=100)

    async def endless():
        for _ in range(100):
            yield b" " * 50

    for status, request in [
        (404, http.post("/flows/other")),
        (404, http.get("/runs/nothing")),
        (404, http.get("/runs/a%00b")),
        (404, http.get("/nowhere")),
        (405, http.get("/flows/say")),
        (400, http.get("/runs?limit=0")),
        (400, http.post("/flows/say?wait=maybe", json={"text": "a"})),
        (413, http.post("/flows/say", json={"text": "a" * 100})),
        (413, http.post("/flows/say", content=endless())),
    ]:
        reply = await request
        assert reply.status_code == status and reply.json()["error"].keys() >= {"type", "message"}
    assert not await ew.runs()


async def test_each_kind_of_failure_has_its_status(serve):
    @ew.tool(effect="read")
    async def look(kind: str) -> str:
        raise ew.ToolError("No such order.") if kind == "tool" else KeyError("postgres://secret")

    @ew.flow(limits=ew.Limits(calls=1))
    async def fail(kind: str) -> str:
        if kind == "bug":
            raise KeyError("postgres://secret")
        if kind.startswith("tool"):
            return await look(kind)
        return await ew.ask(kind) + await ew.ask(kind)

    model = FunctionModel(lambda asked: ew.Rejected("No.") if asked.messages[-1].text == "provider" else "yes")
    http = await serve([fail], model=model, auth=TOKENS)
    for kind, status in {"limit": 422, "provider": 502, "bug": 500, "tool": 424, "tool bug": 500}.items():
        reply = await http.post("/flows/fail", json={"kind": kind}, headers=bearer("ana"))
        assert (reply.status_code, reply.json()["status"]) == (status, "failed")
        again = await http.get(reply.headers["Location"], headers=bearer("ana"))
        assert again.json() == reply.json() and "secret" not in reply.text
    assert "secret" in (await http.get(reply.headers["Location"], headers=bearer("root"))).text


async def test_a_failed_run_resumes_without_paying_again(serve):
    @ew.flow
    async def twice() -> str:
        return await ew.ask("one") + await ew.ask("two")

    model = ScriptedModel(["a", ew.Rejected("No."), "b"])
    http = await serve([twice], model=model)
    failed = await http.post("/flows/twice")
    resumed = await http.post(f"{failed.headers['Location']}/resume")
    assert (failed.status_code, resumed.status_code, resumed.json()["output"]) == (502, 200, "ab")
    assert len(model.requests) == 3


async def test_a_question_is_answered_once(serve):
    http = await serve([confirm])
    waiting = await http.post("/flows/confirm")
    url, [question] = waiting.headers["Location"], waiting.json()["questions"]
    assert (waiting.status_code, url) == (202, f"/runs/{waiting.json()['id']}")
    for body in ({"value": "three"}, {}, {"value": 3, "by": "someone"}):
        assert (await http.post(f"{url}/answer", json=body)).status_code == 400
    assert (await http.post(f"{url}/answer", json={"value": 3, "question": f"{question['id']}0"})).status_code == 404
    replies = await asyncio.gather(*(http.post(f"{url}/answer", json={"value": n}) for n in range(8)))
    assert sorted(reply.status_code for reply in replies) == [200] + [409] * 7
    assert (await http.get(url)).json()["output"] == [reply.status_code for reply in replies].index(200)


async def test_several_questions_must_be_named_and_can_be_answered_together(serve):
    @ew.flow
    async def both() -> int:
        return sum(await ew.gather(*(ew.review(n, output=int) for n in range(6))))

    http = await serve([both, confirm])
    run, other = (await http.post("/flows/both")).json(), (await http.post("/flows/confirm")).json()
    url = f"/runs/{run['id']}/answer"
    assert (await http.post(url, json={"value": 1})).status_code == 409
    assert (await http.post(url, json={"value": 1, "question": other["questions"][0]["id"]})).status_code == 404
    replies = await asyncio.gather(*(http.post(url, json={"value": 2, "question": q["id"]}) for q in run["questions"]))
    assert {reply.status_code for reply in replies} <= {200, 202}
    assert (await reaches(http, f"/runs/{run['id']}", "done"))["output"] == 12


async def test_an_answer_that_the_types_validator_refuses_leaves_the_question_open(serve):
    def even(number):
        if number % 2:
            raise ValueError("must be even")
        return number

    @ew.flow
    async def pick() -> int:
        return await ew.review("Pick.", output=Annotated[int, AfterValidator(even)])

    http = await serve([pick])
    url = (await http.post("/flows/pick")).headers["Location"]
    refused = await http.post(f"{url}/answer", json={"value": 3})
    assert refused.status_code == 400 and "must be even" in refused.text
    assert (await http.post(f"{url}/answer", json={"value": 4})).json()["output"] == 4


@pytest.mark.parametrize(
    "asking", [{"params": {"wait": "false"}}, *({"headers": {"Prefer": p}} for p in ("respond-async", "wait=1"))]
)
async def test_a_client_need_not_wait(serve, asking):
    model = Trickle("a", "b")
    http = await serve([say], model=model)
    reply = await http.post("/flows/say", json={"text": "hi"}, **asking)
    assert (reply.status_code, reply.json()["status"]) == (202, "running")
    asyncio.get_running_loop().call_later(0.05, model.go.set)
    assert (await http.get(reply.headers["Location"], headers={"Prefer": "wait=20"})).json()["output"] == "ab"


async def test_a_run_outlives_its_connection(serve):
    model = Trickle("a", "b")
    http = await serve([say], model=model)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(http.post("/flows/say", json={"text": "hi"}), 0.3)
    model.go.set()
    [row] = (await http.get("/runs")).json()["runs"]
    assert (await reaches(http, f"/runs/{row['id']}", "done"))["output"] == "ab"


async def test_one_key_is_one_run(serve):
    model = Trickle("a", "b")
    http = await serve([say, confirm], model=model, auth=TOKENS)

    def send(who="ana", text="hi", path="/flows/say"):
        return http.post(path, json={"text": text}, headers=bearer(who) | {"Idempotency-Key": "k"})

    async def others_conflict():
        for request in (send(text="other"), send(path="/flows/confirm"), send(text="x", path="/flows/say?wait=false")):
            assert (await request).status_code == 409

    together = asyncio.gather(*(send() for _ in range(10)))
    first = (await send(path="/flows/say?wait=false")).json()
    await others_conflict()
    model.go.set()
    replies = [*await together, await send()]
    assert {(reply.json()["id"], reply.json()["output"]) for reply in replies} == {(first["id"], "ab")}
    await others_conflict()
    assert model.calls == 1
    assert (await send("ben")).json()["id"] != first["id"]


async def test_cancel_undoes_and_ends_the_waiting_request(serve):
    booked = []

    async def unbook(result: str) -> None:
        booked.remove(result)

    @ew.tool(undo=unbook)
    async def book() -> str:
        booked.append("seat")
        return "seat"

    @ew.flow
    async def trip() -> str:
        await book()
        return await ew.ask("Confirm.")

    model = Trickle("a", "b")
    http = await serve([trip], model=model)
    request = asyncio.ensure_future(http.post("/flows/trip"))
    while not model.calls:
        await asyncio.sleep(0.01)
    [row] = (await http.get("/runs?status=running")).json()["runs"]
    assert (await http.post(f"/runs/{row['id']}/cancel")).json()["status"] == "cancelled"
    assert ((await request).status_code, booked) == (409, [])
    model.go.set()
    done = await http.post("/flows/trip")
    assert (await http.post(f"{done.headers['Location']}/cancel")).status_code == 409


async def test_the_listing_is_paged(serve):
    http = await serve([say, confirm], model=FunctionModel(lambda _: "ok"))
    ids = [(await http.post("/flows/say", json={"text": "a"})).json()["id"] for _ in range(6)]
    await http.post("/flows/confirm")
    pages = [(await http.get("/runs", params={"limit": 3, "flow": "say"})).json()]
    while cursor := pages[-1]["next"]:
        pages.append((await http.get("/runs", params={"limit": 3, "flow": "say", "before": cursor})).json())
    assert [[row["id"] for row in page["runs"]] for page in pages] == [ids[:2:-1], ids[2::-1]]


async def test_overload_is_refused_with_retry_after(serve):
    model = Trickle("a", "b")
    http = await serve([say], model=model, auth=TOKENS, max_runs=3, max_runs_each=2)

    async def send(who):
        reply = await http.post("/flows/say?wait=false", json={"text": "a"}, headers=bearer(who))
        return reply.status_code, reply.headers.get("Retry-After")

    replies = [await send(who) for who in ("ana", "ana", "ana", "ben", "ben")]
    assert replies == [(202, None), (202, None), (429, "1"), (202, None), (503, "1")]
    assert (await http.get("/health")).status_code == 200
    model.go.set()
    for info in await ew.runs():
        await reaches(http, f"/runs/{info.id}", "done", headers=bearer("root"))
    assert await send("ana") == (202, None)


async def test_only_loaded_flows_are_driven(serve):
    http = await serve([say])
    await confirm.using(id="by/hand").run()
    assert (await http.get("/runs/by/hand")).json()["status"] == "waiting"
    for action in ("answer", "resume", "cancel"):
        reply = await http.post(f"/runs/by/hand/{action}", json={"value": 1})
        assert reply.status_code == 409 and "has not loaded" in reply.text
    assert (await ew.get_run("by/hand")).questions
