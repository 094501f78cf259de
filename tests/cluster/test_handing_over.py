import asyncio
import json
import os
import signal
import ssl
import subprocess
import sys

import pytest
import trustme

import edgewise as ew
from edgewise.cluster.local import free_port
from edgewise.cluster.temporal import Temporal
from edgewise.journal import open_store
from edgewise.runtime.limits import Meter
from tests.cluster import flows
from tests.postgres import require_program


def edgewise(*args, **settings):
    done = subprocess.run([sys.executable, "-m", "edgewise", *args], capture_output=True, text=True, **settings)
    return done.returncode, json.loads(done.stdout) if "--json" in args else done.stderr


async def test_the_python_api_works_as_in_process(cluster):
    worker = cluster.worker()
    cluster.open()
    waiting = await flows.fulfil.run("a1")
    assert (waiting.status, waiting.questions[0].subject) == ("waiting", "a1")
    assert (await ew.answer(waiting.id, True)).output == flows.Receipt(order="a1", shipped=True)
    assert await flows.fulfil.using(id=waiting.id)("a1") == flows.Receipt(order="a1", shipped=True)

    assert (await ew.cancel((await flows.fulfil.run("b1")).id)).status == "cancelled"
    assert (await ew.undo(waiting.id)).status == "cancelled"
    expected = ["reserve a1", "look a1", "ship a1", "reserve b1", "look b1", "release b1", "release a1"]
    assert cluster.effects(pid=worker.pid) == expected

    events = [event async for event in flows.turns.stream(2)]
    assert [event.kind for event in events if event.kind != "text"] == [
        "model",
        "tool_call",
        "tool_result",
        "model",
        "done",
    ]
    assert "".join(event.text for event in events if event.kind == "text") == events[-1].output

    with pytest.raises(ew.LimitExceeded, match="calls=2"):
        await flows.turns.using(id="t", limits=ew.Limits(calls=2))(3)
    assert (await flows.turns.resume("t")).status == "failed"
    assert (await flows.turns.using(limits=ew.Limits(calls=3)).resume("t")).usage.calls == 3

    assert (await flows.turns.run(150)).usage.calls == 150
    assert await flows.echo("abc", 1_000_000) == "abc" * 1_000_000
    assert await flows.blocking.using(deps=object)(0) == os.getpid()  # its deps cannot travel


async def test_the_command_line_hands_over_even_without_the_code(cluster, tmp_path):
    cluster.open()
    copy = tmp_path / "project" / "flows.py"
    copy.parent.mkdir()
    copy.write_bytes(open(flows.__file__, "rb").read())  # noqa: SIM115
    worker = cluster.worker()
    status, run = edgewise("run", "flows.py:fulfil", "c1", "--json", cwd=copy.parent)
    copy.unlink()
    assert (status, run["status"]) == (3, "waiting")
    status, run = edgewise("answer", run["id"], "true", "--json", cwd=tmp_path)
    assert (status, run["output"]) == (0, {"order": "c1", "shipped": True})
    assert cluster.effects("ship", worker.pid) == ["ship c1"]


async def test_only_ids_cross_temporal(cluster):
    cluster.worker()
    with pytest.raises(ew.EdgewiseError, match="RuntimeError: cannot handle swordfish"):
        await flows.broken.using(id="failed")("swordfish")
    await flows.echo.using(id="done")("swordfish")
    link = await Temporal.connect(open_store(), cluster.temporal.address)
    for id in ("failed", "done"):
        handle = link.client.get_workflow_handle(f"{link.queue.partition('-')[2]}:{id}")
        await handle.result()
        history = b"".join(event.SerializeToString() for event in (await handle.fetch_history()).events)
        assert id.encode() in history
        assert b"swordfish" not in history


async def test_a_lost_signal_and_an_expiry_are_found(cluster):
    cluster.worker()
    cluster.open()
    answered, lapsing = await flows.fulfil.run("a1"), await flows.lapse.run()
    await ew.answer(answered.id, True, resume=False)  # as if its process had died before it could signal

    async def both_done():
        return len(await ew.runs(status="done")) == 2

    await cluster.until(both_done)
    assert (await ew.get_run(lapsing.id)).output == "nobody came"
    assert cluster.effects("ship") == ["ship a1"]


async def test_a_worker_without_the_flow_says_so(cluster, tmp_path):
    (other := tmp_path / "other.py").write_text("import edgewise as ew\n@ew.flow\nasync def other(): ...\n")
    cluster.worker(file=other)
    with pytest.raises(ew.UsageError, match="has not loaded echo"):
        await flows.echo("x")


async def test_a_dollar_cap_and_a_rate_limit_hold_across_workers(cluster):
    workers = [cluster.worker("--concurrency", "3") for _ in range(2)]
    await cluster.ready()
    cap = Meter("usd", 0.105, "the job's")
    running = asyncio.gather(*(flows.one_cent.with_options(budget=cap).run() for _ in range(20)))
    await cluster.until(lambda: all(cluster.effects("model", worker.pid) for worker in workers))
    cluster.open()
    runs = await running
    assert sorted(type(run.error).__name__ for run in runs) == ["LimitExceeded"] * 10 + ["NoneType"] * 10
    assert len(cluster.effects("model")) == 10

    started = [asyncio.create_task(flows.rationed()) for _ in range(20)]
    await cluster.until(lambda: len(cluster.effects("model")) >= 22)
    for task in started:
        task.cancel()
    times = [float(effect.split()[1]) for effect in cluster.effects("model")[10:]]
    assert all(count <= 12 + (at - times[0]) / 5 for count, at in enumerate(sorted(times), 1))


async def test_a_cap_counts_what_was_spent_before_the_workers_drew_on_it(cluster):
    cluster.worker()
    cluster.open()
    job = flows.one_cent.with_options(budget=Meter("usd", 0.105, "a resumed job's", used=0.09))
    assert [type(run.error).__name__ for run in (await job.run(), await job.run())] == ["NoneType", "LimitExceeded"]


async def test_tls_and_an_api_key_come_from_temporals_variables(cluster, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    context.set_alpn_protocols(["h2"])

    async def pipe(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def terminate(reader, writer):
        back_reader, back_writer = await asyncio.open_connection(*cluster.temporal.address.split(":"))
        await asyncio.gather(pipe(reader, back_writer), pipe(back_reader, writer), return_exceptions=True)

    proxy = await asyncio.start_server(terminate, "127.0.0.1", 0, ssl=context)
    address = f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
    monkeypatch.setenv("TEMPORAL_API_KEY", "key-123")
    with pytest.raises(ew.StoreError, match="Cannot connect to Temporal") as refused:
        await Temporal.connect(open_store(), address)
    assert "key-123" not in str(refused.value)
    monkeypatch.setenv("TEMPORAL_TLS_SERVER_CA_CERT_PATH", str(tmp_path / "ca.pem"))
    link = await Temporal.connect(open_store(), address)
    await link.signal("some-run")
    assert link.client.api_key == "key-123"
    proxy.close()


async def test_wrong_settings_are_named_before_a_run_is_made(cluster, monkeypatch):
    monkeypatch.setenv("EDGEWISE_TEMPORAL", f"127.0.0.1:{free_port()}")
    with pytest.raises(ew.StoreError, match="Check EDGEWISE_TEMPORAL"):
        await flows.echo("x")
    assert await ew.runs() == []
    monkeypatch.setenv("EDGEWISE_STORE", "memory")
    with pytest.raises(ew.UsageError, match="postgresql://"):
        await flows.echo("x")


def test_one_command_starts_a_cluster_that_keeps_its_runs(tmp_path):
    require_program("initdb", "postgresql")
    require_program("temporal", "temporalio-cli")
    ports = ["--postgres-port", str(free_port()), "--temporal-port", str(free_port())]
    command = [sys.executable, "-m", "edgewise"]
    for first in (True, False):
        with subprocess.Popen([*command, "cluster", *ports], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as up:
            try:
                env = os.environ | dict(up.stdout.readline().split()[1].split("=", 1) for _ in range(2))
                if first:
                    with subprocess.Popen([*command, "worker", flows.__file__], env=env) as worker:
                        outcome = edgewise("run", f"{flows.__file__}:echo", "hi", "--json", env=env)
                        worker.terminate()
                    assert (outcome[1]["output"], worker.returncode) == ("hi", 0)
                else:
                    assert len(edgewise("runs", "--json", env=env)[1]["runs"]) == 1
            finally:
                up.send_signal(signal.SIGTERM)
        assert up.returncode == 0
