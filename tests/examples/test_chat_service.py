import chat_service
import pytest

import edgewise as ew
from edgewise.cli.served import app_for
from edgewise.testing import FunctionModel, ScriptedModel, call
from tests.server.support import serve  # noqa: F401

ROUTES = ["/chat/no-memory", "/chat", "/chat/agent/weather", "/chat/agent/log-triage"]
GOAL = {"topic": "SQL", "level": "beginner", "weeks": 2, "hours_per_week": 4}


@pytest.fixture
def service(serve):  # noqa: F811
    return lambda model: serve(app_for([chat_service.__file__], {"model": model}))


def echo():
    return FunctionModel(lambda asked: "+".join(each.text for each in asked.messages if each.role == "user"))


@pytest.mark.parametrize("route", ROUTES[1:])
async def test_a_session_remembers_and_a_new_one_does_not(service, route):
    http = await service(echo())
    first = (await http.post(route, json={"content": "a"})).json()
    second = (await http.post(route, json=first | {"content": "b"})).json()
    other = (await http.post(route, json={"content": "c"})).json()
    assert second == {"content": "a+b", "session_id": first["session_id"]}
    assert other["content"] == "c" and other["session_id"] != first["session_id"]


async def test_the_stateless_route_keeps_nothing(service):
    http = await service(echo())
    for text in "ab":
        reply = await http.post("/chat/no-memory", json={"content": text, "session_id": "same"})
        assert reply.json() == {"content": text, "session_id": None}


async def test_a_retry_with_the_same_key_is_one_turn(service):
    http = await service(model := echo())
    replies = [await http.post("/chat", json={"content": "a"}, headers={"Idempotency-Key": "k"}) for _ in range(2)]
    assert replies[0].json() == replies[1].json() and len(model.requests) == 1


async def test_bad_input_is_a_400_before_any_run(service):
    http = await service(ScriptedModel([]))
    bodies = [{"content": ""}, {"content": " \n\t"}, {}, {"content": 3}, {"content": "a", "session_id": "a\0"}]
    requests = [(route, body) for route in ROUTES for body in bodies] + [("/study-plan", GOAL | {"weeks": 0})]
    for route, body in requests:
        reply = await http.post(route, json=body)
        assert reply.status_code == 400 and reply.json()["error"]["fields"]
    assert not await ew.runs()


async def test_the_agents_have_their_tools(service):
    script = [call("get_weather", city="Oslo"), "Snow.", call("read_logs", service="payment")]
    script += [
        [call("read_metrics", service="payment"), call("search_runbooks", symptom="DB connection pool")],
        "Pool.",
    ]
    http = await service(model := ScriptedModel(script))
    assert (await http.post(ROUTES[2], json={"content": "Oslo?"})).json()["content"] == "Snow."
    assert (await http.post(ROUTES[3], json={"content": "Why is checkout slow?"})).json()["content"] == "Pool."
    weather, triage = model.requests[1], model.requests[-1]
    assert (len(weather.setup.tools), len(triage.setup.tools)) == (1, 3) and "snow" in weather.messages[-1].text
    logs, metrics, runbooks = (each.text for each in triage.messages if each.role == "tool")
    assert "max_pool_size 20 -> 5" in logs and "db_pool" in metrics and runbooks.startswith('[{"id":"pool-exhaustion"')


async def test_a_study_plan_has_the_weeks_that_were_asked_for(service):
    week = {"focus": "Joins", "tasks": ["Read"]}
    http = await service(ScriptedModel([[week], [week, week], [week, week]]))
    for calls in (2, 1):  # the first plan is a week short, and is repaired
        plan = (await http.post("/study-plan", json=GOAL)).json()
        assert plan["weeks"] == [week | {"week": n, "hours": 4} for n in (1, 2)]
        assert (await ew.runs())[0].usage.calls == calls


async def test_a_providers_fault_is_a_502(service):
    reply = await (await service(ScriptedModel([ew.Rejected("No.")]))).post("/chat", json={"content": "a"})
    assert (reply.status_code, reply.json()["error"]["type"]) == (502, "Rejected")
