"""Our server, as the official client sees it."""

import asyncio
import json
import signal
import sys
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import httpx2
import mcp as official
import pytest
from mcp.client.streamable_http import streamable_http_client
from pydantic import BaseModel, computed_field, field_serializer

import edgewise as ew
from edgewise import mcp
from edgewise.cli.served import server_for
from edgewise.testing import ScriptedModel

ANA, BOB = "ana-0123456789abcdef", "bob-0123456789abcdef"
TOKENS = {ANA: ew.Principal("ana", roles=["staff"]), BOB: "bob"}


class Charge(BaseModel):
    id: str
    cents: int


@ew.tool(effect="read")
def charges(order: str) -> list[Charge]:
    """List an order's charges."""
    return [Charge(id=f"{order}/{ew.context().principal}", cents=5)]


@asynccontextmanager
async def connected(url, token=ANA, mode="auto"):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}) as http,
        official.Client(streamable_http_client(url, http_client=http), mode=mode) as client,
    ):
        yield client


@asynccontextmanager
async def serving(*tools, mode="auto"):
    async with mcp.Server(tools).listening(tokens=TOKENS) as url, connected(url, mode=mode) as client:
        yield client


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_flows_agents_and_tools_are_listed_and_called(mode):
    @ew.flow
    async def first(order: str) -> Charge:
        return (await charges(order))[0]

    def untyped(n=1):
        return {"n": n}

    agent = ew.Agent(name="desk", description="Answers questions.", model=ScriptedModel(["Hello."]))
    async with serving(charges, first, agent, untyped, mode=mode) as client:
        listed = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert {name: tool.annotations.read_only_hint for name, tool in listed.items()} == {
            "charges": True, "first": False, "desk": False, "untyped": False
        }  # fmt: skip
        assert listed["charges"].description == "List an order's charges."
        charge = {"id": "o1/ana", "cents": 5}
        assert (await client.call_tool("charges", {"order": "o1"})).structured_content == {"result": [charge]}
        assert (await client.call_tool("desk", {"prompt": "Hi"})).content[0].text == "Hello."
        assert (await client.call_tool("untyped")).structured_content == {"n": 1}
        result = await client.call_tool("first", {"order": "o1"})
        assert result.structured_content == json.loads(result.content[0].text) == charge
    assert (await ew.get_run(result.meta["edgewise/run"]["id"])).output == charge


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer wrong", f"Basic {ANA}", ANA])
async def test_a_request_without_a_known_token_is_refused(header):
    async with mcp.Server([charges]).listening(tokens=TOKENS) as url, httpx2.AsyncClient() as http:
        response = await http.post(url, headers={"Authorization": header}, json={})
    assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")


async def test_a_function_can_name_the_principal():
    async def identify(token):
        return {"t": "cy"}.get(token)

    async with mcp.Server([charges]).listening(tokens=identify) as url, connected(url, "t") as client:
        assert "o/cy" in (await client.call_tool("charges", {"order": "o"})).content[0].text


async def test_failures_tell_the_caller_only_what_is_theirs_to_know():
    @ew.tool(effect="read", allow=lambda principal, how: how != "denied")
    def fail(how: str) -> None:
        raise ew.ToolError("No such order.") if how == "politely" else KeyError("postgres://inside")

    async with serving(fail) as client:
        results = [await client.call_tool("fail", {"how": how}) for how in ("politely", "denied", "bug", 3)]
        with pytest.raises(official.MCPError, match="no tool called 'other'"):
            await client.call_tool("other")
    polite, denied, bug, invalid = (result.content[0].text for result in results)
    assert all(result.is_error for result in results)
    assert "No such order." in polite and "not allowed" in denied and "how: Input should be" in invalid
    run = await ew.get_run(results[2].meta["edgewise/run"]["id"])
    assert "inside" not in bug and run.id in bug and "inside" in str(run.error)


async def test_an_approval_waits_and_the_same_key_collects_the_result():
    voided = []

    @ew.tool(approval=True)
    def void(id: str) -> str:
        voided.append(id)
        return "voided"

    async with mcp.Server([void]).listening(tokens=TOKENS) as url, connected(url) as ana, connected(url, BOB) as bob:
        key = {"edgewise/key": "k1"}
        waiting = await ana.call_tool("void", {"id": "c1"}, meta=key)
        assert waiting.is_error and "waits for a person" in waiting.content[0].text and not voided
        await ew.answer(waiting.meta["edgewise/run"]["questions"][0], True)
        assert (await ana.call_tool("void", {"id": "c1"}, meta=key)).content[0].text == "voided"
        assert (await ana.call_tool("void", {"id": "c2"}, meta=key)).is_error
        assert (await bob.call_tool("void", {"id": "c1"}, meta=key)).meta["edgewise/run"]["status"] == "waiting"
    assert voided == ["c1"]


async def test_a_retry_that_overtakes_its_call_shares_the_result():
    done = []

    @ew.tool
    async def write() -> int:
        await asyncio.sleep(0.2)
        done.append("write")
        return len(done)

    async with serving(write) as client:
        results = await asyncio.gather(*(client.call_tool("write", meta={"edgewise/key": "k"}) for _ in range(3)))
    assert [result.structured_content for result in results] == [{"result": 1}] * 3


async def test_a_caller_who_gives_up_cuts_no_write_short_and_starts_no_other():
    began, done = asyncio.Event(), []

    @ew.tool
    async def write(n: int) -> None:
        began.set()
        await asyncio.sleep(0.5)
        done.append(n)

    @ew.flow
    async def twice() -> None:
        await write(1)
        await write(2)

    async with serving(twice) as client:
        calling = asyncio.create_task(client.call_tool("twice"))
        await began.wait()
        calling.cancel()
        await asyncio.wait([calling])
    assert (done, [run.status for run in await ew.runs()]) == ([1], ["paused"])


FILE = """
import edgewise as ew
print("a stray line")

@ew.tool
def shout(text: str) -> str:
    print("another")
    return f"{text.upper()} for {ew.context().principal}"

@ew.flow
async def greet(name: str) -> str:
    return await shout(f"hello {name}")
"""


async def test_the_command_serves_a_file_over_stdio(tmp_path):
    (tmp_path / "app.py").write_text(FILE)
    args = ["-m", "edgewise", "mcp", "app.py", "--principal", "ana"]
    async with official.Client(official.StdioServerParameters(command=sys.executable, args=args, cwd=tmp_path)) as c:
        assert [tool.name for tool in (await c.list_tools()).tools] == ["greet"]
        assert (await c.call_tool("greet", {"name": "é"})).content[0].text == "HELLO É for ana"


async def test_the_command_serves_http_until_it_is_stopped(tmp_path):
    (tmp_path / "app.py").write_text(FILE)
    (tmp_path / "tokens.json").write_text(json.dumps({"ana": {"token": ANA}}))
    args = ["-m", "edgewise", "mcp", "app.py:shout", "--port", "0", "--tokens", "tokens.json"]
    process = await asyncio.create_subprocess_exec(sys.executable, *args, cwd=tmp_path, stderr=asyncio.subprocess.PIPE)
    try:
        while not (line := await process.stderr.readline()).startswith(b"Serving"):
            assert line
        async with connected(line.split()[-1].decode()) as client:
            assert (await client.call_tool("shout", {"text": "a"})).content[0].text == "A for ana"
    finally:
        process.send_signal(signal.SIGTERM)
    assert await process.wait() == 0


def test_wrong_use_is_named(tmp_path):
    (tmp_path / "nothing_served.py").write_text("")
    with pytest.raises(ew.UsageError, match="nothing to serve"):
        server_for([str(tmp_path / "nothing_served.py")])
    with pytest.raises(ew.UsageError, match="no flow, agent or tool called x"):
        server_for([f"{tmp_path}/nothing_served.py:x"])
    with pytest.raises(ew.UsageError, match="Two of the served tools"):
        mcp.Server([charges, charges])
    with pytest.raises(ew.UsageError, match="no tokens"):
        mcp.Server([charges]).app(tokens={})


async def test_a_result_fits_the_schema_that_was_listed_for_it():
    class Receipt(BaseModel):
        at: datetime

        @field_serializer("at")
        def as_seconds(self, at: datetime) -> int:
            return int(at.timestamp())

        @computed_field
        def year(self) -> int:
            return self.at.year

    def pay() -> Receipt:
        return Receipt(at=datetime.fromtimestamp(60, UTC))

    async with serving(pay) as client:
        assert (await client.call_tool("pay", {})).structured_content == {"at": 60}


async def test_a_flow_that_exits_leaves_the_server_up():
    @ew.flow
    async def leave() -> None:
        sys.exit(3)

    async with serving(leave, charges) as client:
        with pytest.raises(official.MCPError, match=r"sys\.exit"):
            await client.call_tool("leave", {})
        assert not (await client.call_tool("charges", {"order": "A1"})).is_error


async def test_a_file_serves_only_its_all_and_prints_nothing_to_the_client(tmp_path):
    flows = "".join(f"@ew.flow\nasync def {name}() -> None:\n    print('stray')\n" for name in ("shown", "kept"))
    (tmp_path / "app.py").write_text(f"import edgewise as ew\n__all__ = ['shown']\n{flows}")
    command = official.StdioServerParameters(
        command=sys.executable, args=["-m", "edgewise", "mcp", "app.py"], cwd=tmp_path
    )
    with open(tmp_path / "stderr", "w") as stderr:
        async with official.Client(official.stdio_client(command, stderr)) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == ["shown"]
            await client.call_tool("shown", {})
    assert "stray" in (tmp_path / "stderr").read_text()
