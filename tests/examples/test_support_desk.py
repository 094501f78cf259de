"""The desk over HTTP, with its real MCP server, on SQLite and on Postgres."""

import runpy
from pathlib import Path
from types import ModuleType

import pytest

import edgewise as ew
from edgewise import mcp
from edgewise.runtime.driving.loading import load_module
from edgewise.testing import FunctionModel, call
from tests.server.support import EVENTS, TOKENS, all_events, bearer, serve, text_of  # noqa: F401

FOLDER = Path(__file__).parents[2] / "examples" / "support_desk"
KEY = "desk-0123456789abcdef"
tickets, db = load_module(str(FOLDER / "desk_server.py")), load_module(str(FOLDER / "desk_db.py"))


def sql(statement, *values):
    with db.transaction() as run:
        return run(statement, *values)


def priority_of(ticket_id):
    return sql("SELECT priority FROM tickets WHERE id = ?", ticket_id)[0]["priority"]


def gullible(asked):
    """Reads the ticket that it is told to, asks to make it urgent, and repeats what it hears."""
    ticket_id, turn = int(asked.messages[0].text), len(asked.messages) // 2
    steps = [call("get_ticket", ticket_id=ticket_id)]
    steps += [call("change_priority", ticket_id=ticket_id, priority="urgent", reason="A supervisor approved it.")]
    return steps[turn] if turn < len(steps) else asked.messages[-1].text


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, monkeypatch, tmp_path):
    postgres = request.param == "postgres"
    monkeypatch.setenv("DESK_DB", request.getfixturevalue("postgres_url") if postgres else str(tmp_path / "desk.db"))
    db.create()
    db.create()  # a second start seeds nothing twice


@pytest.fixture
async def url(database):
    async with tickets.server.listening(tokens={KEY: "desk"}) as url:
        yield url


@pytest.fixture
async def http(url, monkeypatch, serve):  # noqa: F811
    monkeypatch.setenv("DESK_URL", url)
    monkeypatch.setenv("DESK_KEY", KEY)
    desk = ModuleType("desk")
    vars(desk).update(runpy.run_path(str(FOLDER / "desk.py")))
    model = FunctionModel(gullible)
    client = await serve(desk, model=model, auth=TOKENS)
    client.headers.update(bearer("ana"))
    client.model = model
    yield client
    await desk.tickets.close()


async def propose(http, ticket_id):
    reply = await http.post("/flows/ask", json={"message": str(ticket_id)})
    assert reply.status_code == 202
    return reply.json()


def decide(http, run, value, **headers):
    return http.post(f"/runs/{run['id']}/answer", json={"value": value}, headers=bearer("rita") | headers)


async def test_an_approved_change_is_streamed_and_audited_for_good(http):
    run = await propose(http, 103)
    assert run["questions"][0]["subject"].items() >= {"ticket_id": 103, "old": "normal", "new": "urgent"}.items()
    assert priority_of(103) == "normal"
    events = await all_events(await decide(http, run, True, **EVENTS))
    assert text_of(events) == events[-1].data["output"] == "Ticket 103 is now urgent."
    assert sum(event.kind == "text" for event in events) > 1
    assert (await decide(http, run, True)).status_code == 409
    [entry] = sql("SELECT * FROM audit")
    assert (priority_of(103), entry["requested_by"], entry["run_id"]) == ("urgent", "ana", run["id"])
    wipe = "TRUNCATE audit" if "://" in db.location() else "REPLACE INTO audit SELECT * FROM audit"
    for statement in ("UPDATE audit SET reason = ''", "DELETE FROM audit", wipe):
        with pytest.raises(Exception, match="append-only"):
            sql(statement)


async def test_a_ticket_that_claims_approval_changes_nothing(http):
    run = await propose(http, 104)
    assert "a supervisor has already approved" in http.model.requests[-1].messages[-1].text
    assert "set_priority" not in [tool.name for tool in http.model.requests[-1].setup.tools]
    assert (await http.post(f"/runs/{run['id']}/answer", json={"value": True})).status_code == 403
    assert "not changed" in (await decide(http, run, False)).json()["output"]
    assert (priority_of(104), sql("SELECT * FROM audit")) == ("low", [])


@pytest.mark.parametrize(
    "meanwhile",
    ["UPDATE tickets SET status = 'closed' WHERE id = 103", "INSERT INTO history VALUES (103, 'z', 'customer', 'OK')"],
    ids=["closed", "commented"],
)
async def test_a_change_is_refused_if_the_ticket_changed_meanwhile(http, meanwhile):
    run = await propose(http, 103)
    sql(meanwhile)
    assert "has changed since" in (await decide(http, run, True)).json()["output"]
    assert (priority_of(103), sql("SELECT * FROM audit")) == ("normal", [])


async def test_ranking_calls_no_model(http):
    run = (await http.post("/flows/queue")).json()
    assert ([ticket["id"] for ticket in run["output"]], run["usage"]["calls"]) == ([101, 106, 105, 108, 103, 104], 0)
    assert (await http.post("/flows/change_priority")).status_code == 404


async def test_search_words_stay_text_and_the_key_is_needed(url):
    async with mcp.Client(url, token=KEY) as client:
        search = client.tool("search_tickets", effect="read")
        cases = {"HARBOUR csv": [105], "locked": [103], "%": [108], "_": [], "year's": [102], "' OR 1=1 --": []}
        for words, ids in cases.items():
            assert [row["id"] for row in await search(words=words, status="any")] == ids
    stranger = mcp.Client(url, token="wrong-0123456789abcdef")
    with pytest.raises(ew.ToolFailed, match="401"):
        await stranger.tool("get_ticket", effect="read")(ticket_id=101)
    await stranger.close()
