"""The command line, a model's server and an OTLP receiver, all over loopback."""

import asyncio
import os
import sys

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider

import edgewise as ew
from edgewise import otel
from tests.cluster import flows
from tests.cluster.conftest import cluster, temporal_server

__all__ = ["cluster", "temporal_server"]

FLOW = """
import edgewise as ew

@ew.tool(effect="read")
async def lookup(order: str) -> str:
    return order

@ew.flow(model="chat:small")
async def handle(order: str) -> str:
    return await ew.ask(await lookup(order))
"""


class Peers:
    def __init__(self):
        self.bodies, self.port = [], 0

    async def traces(self, request):
        self.bodies.append(await request.read())
        return web.Response(content_type="application/x-protobuf")

    async def chat(self, request):
        choice = {"message": {"role": "assistant", "content": "shipped"}, "finish_reason": "stop"}
        return web.json_response({"choices": [choice], "usage": {"prompt_tokens": 11, "completion_tokens": 3}})

    def spans(self):
        batches = [each for body in self.bodies for each in ExportTraceServiceRequest.FromString(body).resource_spans]
        return {span.name: span for batch in batches for scope in batch.scope_spans for span in scope.spans}


@pytest.fixture
async def peers():
    found, app = Peers(), web.Application()
    app.add_routes([web.post("/v1/traces", found.traces), web.post("/v1/chat/completions", found.chat)])
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    found.port = runner.addresses[0][1]
    yield found
    await runner.cleanup()


async def run_command(peers, folder, **settings):
    (folder / "app.py").write_text(FLOW)
    url = f"http://127.0.0.1:{peers.port}"
    env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "EDGEWISE_BASE_URL": f"{url}/v1", "NO_PROXY": "127.0.0.1", **settings}
    command = sys.executable, "-m", "edgewise", "run", "app.py:handle", "ORDER-77"
    process = await asyncio.create_subprocess_exec(*command, cwd=folder, env=env, stderr=asyncio.subprocess.PIPE)
    _, errors = await process.communicate()
    assert process.returncode == 0, errors
    return errors.decode()


async def test_spans_reach_an_otlp_receiver(peers, tmp_path):
    await run_command(peers, tmp_path)
    spans = peers.spans()
    assert set(spans) == {"invoke_workflow handle", "execute_tool lookup", "chat small"}
    chat = spans["chat small"]
    assert chat.parent_span_id == spans["execute_tool lookup"].parent_span_id == spans["invoke_workflow handle"].span_id
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "chat",
        "gen_ai.request.model": "small",
        "gen_ai.usage.input_tokens": 11,
        "gen_ai.usage.output_tokens": 3,
        "server.address": "127.0.0.1",
        "server.port": peers.port,
    }
    assert {a.key: a.value.string_value or a.value.int_value for a in chat.attributes}.items() >= expected.items()
    assert not any(word in body for body in peers.bodies for word in (b"ORDER-77", b"shipped"))


async def test_a_protocol_that_is_not_spoken_is_reported_and_the_run_goes_on(peers, tmp_path):
    assert "For gRPC" in await run_command(peers, tmp_path, OTEL_EXPORTER_OTLP_PROTOCOL="grpc")
    assert peers.bodies == []


async def test_a_workers_run_nests_under_whoever_handed_it_over(peers, cluster, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{peers.port}")
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "50")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    cluster.worker()
    cluster.open()
    provider = TracerProvider()
    otel.instrument(provider)
    try:
        for resumed in (False, True):
            peers.bodies.clear()
            with provider.get_tracer("shop").start_as_current_span("request") as caller:
                await (ew.answer("order", True) if resumed else flows.fulfil.using(id="order").run("a1"))
            await cluster.until(lambda: "invoke_workflow fulfil" in peers.spans())
            span = peers.spans()["invoke_workflow fulfil"]
            assert int.from_bytes(span.trace_id) == caller.context.trace_id
            assert int.from_bytes(span.parent_span_id) == caller.context.span_id
            assert {a.key: a.value.bool_value for a in span.attributes}["edgewise.run.resumed"] is resumed
    finally:
        otel.uninstrument()
