"""Our client, against a server that is not ours."""

import asyncio
import json
import os
import signal
import sys
import traceback
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from mcp import types
from pydantic import BaseModel, SecretStr
from starlette.responses import PlainTextResponse

import edgewise as ew
from edgewise import mcp
from edgewise.mcp import http
from edgewise.testing import ScriptedModel, call
from tests.mcp.peer import NAMES, Peer

TOKEN = "tok-0123456789abcdef"
COMMAND = [sys.executable, Path(__file__).with_name("peer.py")]


@asynccontextmanager
async def hosted(peer, port=0, legacy=False):
    """Behind a gateway that wants `peer.token`, and answers `peer.status` if that is set."""
    app = peer.server.streamable_http_app()
    peer.token, peer.status = TOKEN, None

    async def gateway(scope, receive, send):
        if scope["type"] == "http":
            headers = dict(scope["headers"])
            sent = headers.get(b"authorization", b"").decode()
            status = peer.status or (sent != f"Bearer {peer.token}" and 401)
            if legacy and headers.get(b"mcp-method") == b"server/discover":
                status = 400
            if status:
                return await PlainTextResponse(f"No: {sent}", status)(scope, receive, send)
        return await app(scope, receive, send)

    async with http.listening(gateway, "127.0.0.1", port) as address:
        peer.url, peer.port = f"{address}/mcp", int(address.rpartition(":")[2])
        yield peer


@pytest.fixture
async def peer():
    async with hosted(Peer()) as peer:
        yield peer


@pytest.fixture
async def client(peer):
    client = mcp.Client(peer.url, token=TOKEN)
    yield client
    await client.close()


def told(model):
    return [message.text for message in model.requests[-1].messages if message.role == "tool"]


async def test_every_page_is_listed_once_however_many_ask(peer, client):
    listings = await asyncio.gather(*(client.load() for _ in range(5)))
    assert ([tool.name for tool in listings[0]], peer.pages) == (NAMES, 3)


async def test_only_the_allow_list_is_offered_or_called(peer):
    async with mcp.Client(peer.url, token=SecretStr(TOKEN), only=["charges"], prefix="pay_") as client:
        model = ScriptedModel([call("pid"), call("pay_charges"), "Done."])
        await ew.Agent(tools=[client], model=model)("Go.")
        with pytest.raises(ew.UsageError, match="pid is not in only="):
            client.tool("pid")
    assert [tool.name for tool in model.requests[0].setup.tools] == ["pay_charges"]
    assert peer.calls == [("charges", {})]


async def test_a_misspelt_name_is_an_error_not_a_tool_without_its_approval(peer, client):
    client.tool("uber.rid", approval=True)
    with pytest.raises(ew.UsageError, match=r"no tool called uber.rid\. It has: uber.ride"):
        await ew.Agent(tools=[client], model=ScriptedModel([]))("Go.")


async def test_settings_that_disagree_are_not_guessed_between(client):
    strict, _ = client.tool("pid", approval=True), client.tool("pid", effect="read")
    with pytest.raises(ew.UsageError, match="more than one way"):
        await client.load()
    assert (await strict.run()).status == "waiting"


async def test_a_dotted_name_and_a_loose_schema(peer, client):
    calls = [call("uber_ride", to="A", fare="x"), call("uber_ride", to="A", note=None, extras=["bag"], anything=1)]
    model = ScriptedModel([*calls, "Done."])
    await ew.Agent(tools=[client.tool("uber.ride")], model=model)("Go.")
    assert "fare: 'x' is not of type 'number'" in told(model)[0]
    assert peer.calls == [("uber.ride", {"to": "A", "extras": ["bag"], "anything": 1})]


SCHEMAS = {  # each with arguments that it takes, and some that it does not
    "missing": (None, {"a": 1}, None),
    "php": ({"type": "object", "properties": [], "required": None}, {}, None),
    "dict": ({"type": "dict", "properties": {"a": "float"}}, {"a": 1.5}, {"a": "x"}),
    "nullable": ({"properties": {"a": {"type": "string", "nullable": True}}}, {"a": None}, {"a": 1}),
    "flag": ({"properties": {"a": {"minimum": 0, "exclusiveMinimum": True}}}, {"a": 0.5}, {"a": 0}),
    "tuple": ({"properties": {"a": {"type": "array", "items": [{"type": "int"}]}}}, {"a": [1]}, {"a": ["x"]}),
    "union": ({"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"b": 1}, {}),
    "dangling": ({"properties": {"a": {"$ref": "#/nowhere"}}}, {"a": 1}, None),
}


async def test_schemas_that_the_sdk_would_refuse(tmp_path):
    tools = [{"name": name, "inputSchema": case[0], "outputSchema": {"type": "dict"}} for name, case in SCHEMAS.items()]
    (tmp_path / "tools.json").write_text(json.dumps(tools))
    async with mcp.Client([sys.executable, COMMAND[1].with_name("bare_peer.py"), tmp_path / "tools.json"]) as client:
        for name, (_, good, bad) in SCHEMAS.items():
            assert await client.tool(name, output=dict)(**good) == good
            if bad is not None:
                with pytest.raises(ew.InvalidArguments):
                    await client.tool(name)(**bad)


async def test_bad_arguments_from_code_are_refused_before_a_person_is_asked(peer, client):
    ride = client.tool("uber.ride", approval=True)
    with pytest.raises(ew.InvalidArguments) as refused:
        await ride(extras=["pet"])
    assert refused.value.fields.keys() == {"to", "extras.0"}
    with pytest.raises(ew.InvalidArguments, match="by name"):
        await ride("A")
    with pytest.raises(ew.InvalidArguments, match="cannot be secret"):
        await ride(to=SecretStr("A"))
    assert not peer.calls


async def test_policies_see_defaults_and_limits_count(peer, client):
    ride = client.tool("uber.ride", approval=lambda fare: fare > 50, allow=lambda principal, to: to != "Mars")
    runs = [await ride.run(**given) for given in ({"to": "A"}, {"to": "A", "fare": 99}, {"to": "Mars"})]
    assert [run.status for run in runs] == ["done", "waiting", "failed"]

    @ew.flow(limits=ew.Limits(tool_calls=1))
    async def twice() -> None:
        await ride(to="B")
        await ride(to="C")

    with pytest.raises(ew.LimitExceeded):
        await twice()
    assert [arguments["to"] for _, arguments in peer.calls] == ["A", "B"]


class Charge(BaseModel):
    id: str


async def test_results(client):
    assert await client.tool("charges")() == '[{"id": "ch_1"}]'
    assert await client.tool("charges", output=list[Charge])() == [Charge(id="ch_1")]
    assert await client.tool("picture")() == "[image/png content, not shown]"
    assert (await client.tool("picture", output=types.CallToolResult)()).content[0].data == "AAAA"


async def test_a_provenance_rule_reads_a_typed_result(peer, client):
    charges, ride = client.tool("charges", output=list[Charge]), client.tool("uber.ride")
    model = ScriptedModel([call(charges), call(ride, to="ch_2"), call(ride, to="ch_1"), "Done."])
    rule = ew.rules.sourced(ride, "to", from_=charges, field="id")
    await ew.Agent(tools=[client, charges], rules=[rule], model=model)("Go.")
    assert peer.calls[1:] == [("uber.ride", {"to": "ch_1"})]


@pytest.mark.parametrize(
    ("name", "gateway", "outcome"),
    [
        ("refuse", None, "error"),
        ("reject", None, "error"),
        ("pid", 401, "unavailable"),
        ("pid", 429, "unavailable"),
        ("pid", 502, "unknown"),
        ("crash", None, "unknown"),
        ("hang", None, "unknown"),
    ],
)
async def test_a_write_waits_for_a_person_only_if_it_may_have_happened(peer, client, name, gateway, outcome):
    await client.load()
    peer.status = gateway
    run = await client.tool(name, timeout=0.3 if name == "hang" else 60).run()
    assert (run.questions[0].kind if run.status == "waiting" else run.error.reason) == outcome
    assert len(peer.calls) == (gateway is None)


@pytest.mark.parametrize("approval", [False, lambda fare: fare > 50])
async def test_a_server_that_is_down_undoes_nothing_and_the_run_resumes(approval):
    async with hosted(Peer()) as gone:
        pass
    log, client = [], mcp.Client(gone.url, token=TOKEN)
    reserve = ew.tool(undo=lambda: log.append("undone"), name="reserve")(lambda: log.append("reserved"))

    @ew.flow
    async def book() -> str:
        await reserve()
        return await client.tool("uber.ride", approval=approval)(to="A")

    run = await book.run()
    assert (run.status, run.error.reason) == ("failed", "unavailable")
    agent = ew.Agent(tools=[client], model=ScriptedModel(["Done."]))
    listing = await agent.run("Go.")
    assert isinstance(listing.error, ew.ToolUnavailable) and gone.url in str(listing.error)
    await asyncio.sleep(mcp.client.QUIET)
    async with hosted(Peer(), gone.port), client:
        assert ((await ew.resume(run.id)).output, log) == ("ok", ["reserved"])
        assert (await ew.resume(listing.id)).output == "Done."


async def test_recorded_calls_replay_with_no_server():
    def flow_on(client):
        @ew.flow
        async def book() -> str:
            return await client.tool("uber.ride")(to="A", note=None) + await ew.review("Fine?", output=str)

        return book

    async with hosted(Peer()) as peer, mcp.Client(peer.url, token=TOKEN) as client:
        run = await flow_on(client).run()
    await ew.answer(run.id, "!", resume=False)
    assert (await flow_on(mcp.Client(["no-such-program"])).resume(run.id)).output == "ok!"


@pytest.mark.parametrize("legacy", [False, True])
async def test_a_restarted_server_is_found_again(legacy, monkeypatch):
    monkeypatch.setattr(http, "GRACE", 0.1)  # a session's open stream would hold up the stop
    async with hosted(Peer(), legacy=legacy) as before:
        client = mcp.Client(before.url, token=TOKEN)
        assert await client.tool("charges")()
    async with hosted(Peer(), before.port, legacy=legacy) as after, client:
        assert await client.tool("uber.ride")(to="A") == "ok"
    assert len(after.calls) == 1


async def test_a_token_function_is_asked_again_when_its_token_is_refused(peer):
    async with mcp.Client(peer.url, token=lambda: peer.token) as client:
        peer.token = "tok-rotated-0123456789"
        assert await client.tool("uber.ride")(to="A") == "ok"


async def test_the_token_reaches_no_journal_error_log_or_model(peer, client, tmp_path, caplog):
    caplog.set_level("DEBUG", "mcp.client")
    model = ScriptedModel([call("quote"), call("quote_error"), call("crash"), "Done."])
    crash = client.tool("crash", effect="read")
    await ew.Agent(tools=[client], model=model)("Go.")
    assert all("Bearer **********" in text for text in told(model))
    seen = [repr(client), *told(model)]
    peer_error = await crash.run()
    peer.token = "another"
    stranger = mcp.Client(f"{peer.url}?key=query-secret", token=TOKEN)
    refused = await stranger.tool("pid").run()
    assert "HTTP 401, so check token=" in str(refused.error)
    for run in (peer_error, refused):
        seen += traceback.format_exception(run.error)
    seen += [file.read_bytes().decode("latin-1") for file in tmp_path.glob("runs.db*") if file.is_file()]
    assert "You sent Bearer" in "".join(seen[-3:])
    assert TOKEN not in "".join(seen) and "query-secret" not in "".join(seen)


async def test_a_command_gets_no_keys_and_is_started_again_if_it_exits(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-mine")
    async with mcp.Client(COMMAND, env={"GIVEN": "yes"}) as client:
        first, *variables = (await client.tool("pid")()).split()
        assert variables == ["None", "yes"]
        os.kill(int(first), signal.SIGKILL)
        await asyncio.sleep(0.5)
        second = (await client.tool("pid")()).split()[0]
        assert second != first
        assert (await client.tool("exit").run()).questions[0].kind == "unknown"


def test_a_command_ends_with_the_event_loop():
    pid = asyncio.run(mcp.Client(COMMAND).tool("pid")()).split()[0]
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("no-such-program --password hunter22", "there is no no-such-program"),
        (["true"], "it exited"),
        (["sleep", "30"], "did not answer within 0.5 s"),
    ],
)
async def test_a_command_that_is_no_server(command, problem):
    client = mcp.Client(command, timeout=0.5)
    with pytest.raises(ew.ToolUnavailable, match=problem) as failure:
        await client.load()
    await client.close()
    assert "hunter22" not in str(failure.value)


async def test_failures_pass_through_the_client_in_no_group(client):
    with pytest.raises(ew.Waiting):
        async with client:
            await client.tool("pid", approval=True)()


async def test_a_served_write_that_waits_is_not_taken_for_one_that_failed():
    done = []
    void = ew.tool(approval=True, name="void")(lambda: done.append("void") or "voided")
    async with mcp.Server([void]).listening(tokens={TOKEN: "ana"}) as url, mcp.Client(url, token=TOKEN) as client:
        ours = await client.tool("void").run()
        kinds = {question.kind: question.id for question in await ew.waiting()}
        await ew.answer(kinds["approval"], True)
        assert (await ew.answer(kinds["unknown"], "retry")).output == "voided"
    assert (ours.status, done) == ("waiting", ["void"])


async def test_a_server_can_offer_another_servers_tools_under_its_own_policy(peer, client):
    client.tool("pid", allow=lambda principal: principal == "root")
    async with mcp.Server([client]).listening(tokens={TOKEN: "ana"}) as url, mcp.Client(url, token=TOKEN) as outer:
        assert await outer.tool("uber.ride")(to="A") == "ok"
        with pytest.raises(ew.ToolFailed, match="not allowed"):
            await outer.tool("pid")()
    assert len(peer.calls) == 1


@pytest.mark.parametrize("token", ["", f"{TOKEN}\nX: 1"])
async def test_a_token_that_cannot_be_sent_is_named_but_not_shown(peer, token):
    with pytest.raises(ew.UsageError, match="The token for") as failure:
        await mcp.Client(peer.url, token=token).load()
    assert TOKEN not in str(failure.value)
