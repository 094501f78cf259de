import re
from contextlib import suppress
from typing import Annotated

import httpx2
import pytest
from fastapi import Header
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

import edgewise as ew
from edgewise.server import App, Tokens
from edgewise.server.access import Access
from edgewise.testing import FunctionModel, ScriptedModel
from tests.server.support import EVENTS, TOKENS, all_events, bearer, text_of


@ew.flow
async def whoami() -> list[str]:
    principal = ew.context().principal
    return [principal, *sorted(principal.roles)] if principal else []


@ew.flow
async def confirm() -> bool:
    return await ew.review("Sure?", output=bool)


@ew.flow
async def remember(text: str) -> str:
    return await ew.ask(text, conversation="shared-name")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "api.test"}, 200),
        ({"Host": "rebound.test"}, 403),
        ({"Host": "localhost.rebound.test"}, 403),
        ({"Host": "127.0.0.1.rebound.test"}, 403),
        ({"Host": "localhost@rebound.test"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Origin": "https://app.test"}, 200),
        ({"Origin": "https://other.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"X-Forwarded-For": "192.0.2.1"}, 403),
    ],
)
async def test_host_and_origin(headers, status):
    app = App([whoami], hosts=["api.test"], origins=["https://app.test"])
    transport = httpx2.ASGITransport(ProxyHeadersMiddleware(app))
    async with app.lifespan(), httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1") as http:
        assert (await http.post("/flows/whoami", headers=headers)).status_code == status
    assert len(await ew.runs()) == (status == 200)


async def test_an_allowed_origin_gets_cors(serve):
    http = await serve([whoami], origins=["https://app.test"], auth=TOKENS)
    asking = {"Origin": "https://app.test", "Access-Control-Request-Method": "POST"}
    reply = await http.options("/flows/whoami", headers=asking | {"Access-Control-Request-Headers": "authorization"})
    assert (reply.status_code, reply.headers["Access-Control-Allow-Origin"]) == (200, "https://app.test")


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "example.test"])
def test_only_loopback_is_bound_without_auth(host):
    with pytest.raises(ew.UsageError, match="no auth"):
        Access().check_bind(host)
    Access(TOKENS).check_bind(host)


@pytest.mark.parametrize(
    "settings",
    [{"auth": {"a": "b"}}, {"hosts": "a.test"}, {"hosts": ["*"]}, {"hosts": ["http://a.test"]}, {"origins": ["*"]}],
)
def test_settings_that_would_not_do_what_they_say_are_refused(settings):
    with pytest.raises(ew.UsageError):
        Access(**settings)


async def test_every_route_but_health_needs_a_token(serve):
    app = App([whoami], auth=TOKENS)
    app.get("/added-later")(lambda: "hello")
    http = await serve(app)
    paths = (await http.get("/openapi.json", headers=bearer("ana"))).json()["paths"]
    requests = [(method, path) for path, methods in paths.items() for method in methods if path != "/health"]
    assert {("get", "/added-later"), ("post", "/flows/whoami")} <= set(requests)
    for method, path in [*requests, ("get", "/openapi.json"), ("get", "/docs")]:
        for headers in ({}, bearer("nobody"), {"Authorization": "Basic !"}):
            assert (await http.request(method, path, headers=headers)).status_code == 401, path
    assert (await http.get("/health")).json() == {"status": "ok"}


async def test_a_browser_gives_the_token_as_a_password(serve):
    http = await serve([whoami], auth=TOKENS)
    assert (await http.get("/docs", headers={"Accept": "text/html"})).headers["WWW-Authenticate"].startswith("Basic")
    reply = await http.post("/flows/whoami", auth=("anything", "rita-0123456789abcdef"))
    assert reply.json()["output"] == ["rita", "reviewer"]


async def test_a_users_own_dependency_gives_the_principal(serve):
    def signed_in(x_user: Annotated[str | None, Header()] = None):
        return x_user and ew.Principal(x_user, ["staff"])

    http = await serve([whoami], auth=signed_in)
    assert (await http.post("/flows/whoami", headers={"X-User": "ana"})).json()["output"] == ["ana", "staff"]
    assert (await http.post("/flows/whoami")).status_code == 401


async def test_a_principal_sees_only_its_own(serve):
    http = await serve([whoami, confirm], auth=TOKENS)
    done = (await http.post("/flows/whoami", headers=bearer("ana"))).json()["id"]
    waiting = (await http.post("/flows/confirm", headers=bearer("ana"))).json()["id"]

    async def listed(who, **params):
        return [row["id"] for row in (await http.get("/runs", params=params, headers=bearer(who))).json()["runs"]]

    assert await listed("ana") == await listed("root") == [waiting, done]
    assert await listed("ben") == await listed("ben", status="waiting") == await listed("rita") == []
    assert await listed("rita", status="waiting") == [waiting]
    for who, id in (("ben", done), ("ben", waiting), ("rita", done)):
        for method, action in (("GET", ""), ("GET", "/events"), ("POST", "/cancel"), ("POST", "/resume")):
            theirs = await http.request(method, f"/runs/{id}{action}", headers=bearer(who))
            nobodys = await http.request(method, f"/runs/none{action}", headers=bearer(who))
            assert (theirs.status_code, theirs.text.replace(id, "none")) == (404, nobodys.text)
    assert (await http.post(f"/runs/{waiting}/cancel", headers=bearer("rita"))).status_code == 403
    assert (await http.post(f"/runs/{waiting}/cancel", headers=bearer("ana"))).json()["status"] == "cancelled"


async def test_only_a_reviewer_answers(serve):
    http = await serve([confirm], auth=TOKENS)
    url = (await http.post("/flows/confirm", headers=bearer("ana"))).headers["Location"]
    for who, status in {"ana": 403, "ben": 403, "root": 403, "rita": 200}.items():
        assert (await http.post(f"{url}/answer", json={"value": True}, headers=bearer(who))).status_code == status
    run = await ew.get_run(url.removeprefix("/runs/"))
    assert [step.by for step in run.trace if step.kind == "question"] == ["rita"]


async def test_conversations_belong_to_their_principal(serve):
    model = FunctionModel(lambda asked: "+".join(each.text for each in asked.messages if each.role == "user"))
    http = await serve([remember], auth=TOKENS, model=model)
    heard = [
        (await http.post("/flows/remember", json={"text": text}, headers=bearer(who))).json()["output"]
        for who, text in (("ana", "1"), ("ben", "2"), ("ana", "3"))
    ]
    assert heard == ["1", "2", "1+3"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_tokens_file_as_people_save_it(serve, tmp_path, encoding):
    text = '{\r\n"zoë": {"token": "zoe-0123456789abcdef", "roles": ["reviewer"]}\r\n}\r\n'
    (tmp_path / "tokens.json").write_bytes(text.encode(encoding))
    http = await serve([whoami], auth=Tokens.from_file(tmp_path / "tokens.json"))
    assert (await http.post("/flows/whoami", headers=bearer("zoe"))).json()["output"] == ["zoë", "reviewer"]


async def test_only_an_admin_reads_what_a_tool_raised(serve):
    @ew.tool(effect="read")
    async def look() -> None:
        raise KeyError("db://read-host")

    @ew.tool
    async def pay() -> None:
        raise ConnectionError("db://write-host")

    @ew.flow
    async def order() -> None:
        with suppress(ew.ToolFailed):
            await look()
        await pay()

    first, second = await serve([order], auth=TOKENS), await serve([order], auth=TOKENS)
    url = (await first.post("/flows/order", headers=bearer("ana") | EVENTS)).headers["Location"]
    for who, hosts in {"ana": set(), "rita": set(), "root": {"read", "write"}}.items():
        for http in (first, second):  # from the feed, and from the journal
            seen = [(await http.get(path, headers=bearer(who))).text for path in (url, f"{url}/events")]
            assert "outcome unknown" in seen[0] and "tool_result" in seen[1]
            assert set(re.findall(r"db://(\w+)", "".join(seen))) == hosts


async def test_only_staff_read_why_a_reply_was_sent_back(serve):
    @ew.flow
    async def discreet() -> str:
        return await ew.ask("PIN?", check=lambda text: f"Do not say {text}." if "4711" in text else None)

    for who, quoted in {"ana": False, "rita": True}.items():
        http = await serve([discreet], auth=TOKENS, model=ScriptedModel(["4711", "No."]))
        events = await all_events(await http.post("/flows/discreet", headers=bearer(who) | EVENTS))
        assert ["4711" in event.data["text"] for event in events if event.kind == "note"] == [quoted]
        assert text_of(events) == "No."
