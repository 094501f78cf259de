"""What an app serves, how it is mounted, and what it does unasked."""

import asyncio
from contextlib import aclosing
from datetime import timedelta

import pytest
from fastapi import APIRouter, FastAPI
from pydantic import SecretStr

import edgewise as ew
from edgewise.cli.served import app_for
from edgewise.server import App, Client, upkeep
from edgewise.testing import FunctionModel
from tests.server.support import TOKENS, Trickle, bearer, reaches, until


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(upkeep, "PERIOD", 0.02)


@ew.flow
async def confirm(n: int = 0) -> int:
    return n or await ew.review("How many?", output=int)


@ew.flow
async def say() -> str:
    return await ew.ask("hi")


@pytest.mark.parametrize("pass_lifespan", [True, False])
async def test_mounted_in_another_app(serve, pass_lifespan):
    flows = App([confirm])
    outer = FastAPI(lifespan=flows.lifespan if pass_lifespan else None)
    outer.mount("/ai", flows)
    http = await serve(outer)
    url = (await http.post("/ai/flows/confirm")).headers["Location"]
    await ew.answer(url.removeprefix("/ai/runs/"), 4, resume=False)
    assert (await reaches(http, url, "done"))["output"] == 4
    assert (await http.get("/ai/openapi.json")).json()["servers"] == [{"url": "/ai"}]
    await flows.drain()


async def test_a_route_of_ones_own_calls_flows(serve):
    router = APIRouter()

    @router.post("/double")
    async def double(n: int, client: Client) -> dict[str, int | str]:
        return {"twice": 2 * await client.call(confirm, n), "for": client.caller.principal}

    http = await serve([confirm], routers=[router], auth=TOKENS)
    assert (await http.post("/double?n=2")).status_code == 401
    assert (await http.post("/double?n=2", headers=bearer("ana"))).json() == {"twice": 4, "for": "ana"}
    waiting = await http.post("/double?n=0", headers=bearer("ana"))
    assert (waiting.status_code, waiting.headers["Location"]) == (202, f"/runs/{waiting.json()['id']}")


async def test_an_expired_question_gets_its_default(serve):
    @ew.flow
    async def hurry() -> int:
        return await ew.review("How many?", output=int, expires=0.1, default=7)

    http = await serve([hurry])
    assert (await reaches(http, (await http.post("/flows/hurry")).headers["Location"], "done"))["output"] == 7


async def test_a_paused_run_goes_on_with_the_variant_that_began_it(serve):
    flows = {"slow": say.using(model=(model := Trickle("a", "b"))), "quick": say.using(model=FunctionModel(repr))}
    first = await serve(flows, drain=0)
    url = (await first.post("/flows/slow?wait=false")).headers["Location"]
    await first.app.drain()
    assert (await first.get(url)).json()["status"] == "paused"
    model.go.set()
    assert (await reaches(await serve(flows), url, "done"))["output"] == "ab"


async def test_a_run_that_its_user_stopped_stays_stopped(serve):
    model = Trickle("a", "b")
    async with aclosing(say.using(id="mine", model=model).stream()) as events:
        await anext(events)
    model.go.set()
    http = await serve([say], model=model)
    await asyncio.sleep(0.2)
    assert (await http.get("/runs/mine")).json()["status"] == "paused"
    assert (await http.post("/runs/mine/resume")).json()["output"] == "ab"


async def test_a_flow_that_exits_stops_only_itself(serve):
    tries = []

    @ew.flow
    async def leave() -> None:
        tries.append(1)
        raise SystemExit(1)

    http = await serve([leave])
    assert (await http.post("/flows/leave")).status_code == 500
    await asyncio.sleep(0.3)
    assert len(tries) <= 2 and [run.status for run in await ew.runs()] == ["paused"]


async def test_old_runs_are_pruned_but_not_waiting_ones(serve, monkeypatch):
    monkeypatch.setattr(upkeep, "PRUNE_PERIOD", 0)
    http = await serve([confirm], keep=timedelta(seconds=0.2))
    await http.post("/flows/confirm")
    done = await http.post("/flows/confirm", json={"n": 1})

    async def gone():
        return (await http.get(done.headers["Location"])).status_code == 404

    await until(gone)
    assert [run.status for run in await ew.runs()] == ["waiting"]


FLOW = "@ew.flow\nasync def {}() -> int:\n    return 1\n"


@pytest.fixture
def app_of(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "served_library.py").write_text(f"import edgewise as ew\n{FLOW.format('refund')}")

    def load(source, **settings):
        (tmp_path / "served.py").write_text(f"import edgewise as ew\nfrom served_library import refund\n{source}")
        return app_for([str(tmp_path / "served.py")], settings)

    return load


@pytest.mark.parametrize(
    ("source", "names"),
    [
        (FLOW.format("own") + FLOW.format("_inner") + "agent = ew.Agent()\ntool = ew.tool(lambda: 1)", ["own"]),
        (FLOW.format("own") + "cheap = refund.using(model='x:y')", ["own", "cheap"]),
        (FLOW.format("own") + "__all__ = ['refund']", ["refund"]),
        ("", ["refund"]),
    ],
)
def test_which_of_a_files_flows_are_served(app_of, source, names):
    assert list(app_of(source).service.catalog.flows) == names


def test_a_files_own_app_is_never_replaced(app_of):
    source = "from edgewise.server import App\napp = App([refund], auth=lambda: 'ana')"
    assert app_of(source).access.auth
    with pytest.raises(ew.UsageError, match="its own App"):
        app_of(source, max_runs=3)


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("del refund", "no flow to serve"),
        ("import socket\n@ew.flow\nasync def bad(s: socket.socket) -> int: ...", "cannot be stored as JSON"),
    ],
)
def test_a_file_that_cannot_be_served_says_why(app_of, source, complaint):
    with pytest.raises(ew.UsageError, match=complaint):
        app_of(source)


async def test_an_answer_to_a_run_with_a_secret_is_kept_until_the_secret_comes_again(serve):
    @ew.flow
    async def sign(key: SecretStr) -> int:
        return len(key.get_secret_value()) + await ew.review("How many?", output=int)

    http, request = await serve([sign]), {"json": {"key": "abc"}, "headers": {"Idempotency-Key": "k"}}
    url = (await http.post("/flows/sign", **request)).headers["Location"]
    answered, resumed = await http.post(f"{url}/answer", json={"value": 1}), await http.post(f"{url}/resume")
    assert (answered.status_code, answered.json()["status"]) == (202, "paused")
    assert (resumed.status_code, "Idempotency-Key" in resumed.text) == (409, True)
    assert (await http.post("/flows/sign", **request)).json()["output"] == 4


async def test_health_says_promptly_that_postgres_is_down(serve, postgres_server, postgres_url, monkeypatch):
    monkeypatch.setenv("EDGEWISE_STORE", postgres_url)
    http = await serve([confirm])
    assert (await http.get("/health")).status_code == 200
    await asyncio.to_thread(postgres_server.stop)
    down = await http.get("/health")
    assert (down.status_code, down.json()["error"]["message"]) == (503, "The store does not answer.")
    await asyncio.to_thread(postgres_server.start)
    assert (await http.get("/health")).status_code == 200
