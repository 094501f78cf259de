"""`edgewise serve` as a process: crashes, signals and wrong use."""

import asyncio
import signal
import socket
from collections import Counter
from pathlib import Path

import httpx2
import pytest

import edgewise as ew
from edgewise.cluster.takeover import MOST_LOST
from tests.server.support import bearer, reaches, until

FLOWS = Path(__file__).with_name("durable_flows.py")


def connect(process):
    return httpx2.AsyncClient(base_url=process.url, trust_env=False, verify=False, timeout=60)


def logged(folder):
    return Counter((folder / "log").read_text().splitlines() if (folder / "log").exists() else ())


async def has_logged(folder, lines):
    async def there():
        return logged(folder).keys() >= set(lines)

    await until(there)


async def is_draining(http):
    async def refusing():
        return (await http.get("/health")).status_code == 503

    await until(refusing)


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_kill_9_with_100_runs_in_flight_and_10_waiting(command, tmp_path, monkeypatch, request, store):
    if store == "postgres":
        monkeypatch.setenv("EDGEWISE_STORE", request.getfixturevalue("postgres_url"))
    (tmp_path / "hold").touch()
    server = command(FLOWS)
    async with connect(server) as http:
        flying = [await http.post("/flows/order?wait=false", json={"n": n}) for n in range(100)]
        waiting = [await http.post("/flows/approve", json={"n": n}) for n in range(100, 110)]
    await has_logged(tmp_path, (f"second {n}" for n in range(100)))
    server.kill()
    server.wait()
    (tmp_path / "hold").unlink()
    async with connect(command(FLOWS)) as http:
        for n, reply in enumerate(flying):
            assert (await reaches(http, reply.headers["Location"], "done"))["output"] == f"second {n}"
        for n, reply in enumerate(waiting, 100):
            assert (await http.post(f"{reply.headers['Location']}/answer", json={"value": n})).json()["output"] == n
    once = [*(f"first {n}" for n in range(100)), *(f"charge {n}" for n in range(110))]
    assert logged(tmp_path) == dict.fromkeys(once, 1) | {f"second {n}": 2 for n in range(100)}


async def test_a_run_that_kills_its_servers_fails_in_the_end_and_takes_no_other_with_it(command, tmp_path):
    (tmp_path / "hold").touch()
    server = command(FLOWS)
    async with connect(server) as http:
        fatal = (await http.post("/flows/fatal?wait=false")).headers["Location"]
        bystander = (await http.post("/flows/order?wait=false", json={"n": 1})).headers["Location"]
    (tmp_path / "die").touch()
    assert [server.wait(30), *(command(FLOWS).wait(30) for _ in range(MOST_LOST))] == [9] * (1 + MOST_LOST)
    (tmp_path / "hold").unlink()
    async with connect(command(FLOWS)) as http:
        assert f"lost {MOST_LOST} servers" in (await reaches(http, fatal, "failed"))["error"]["message"]
        assert (await reaches(http, bystander, "done"))["output"] == "second 1"


async def test_shutdown_lets_runs_finish_and_refuses_new_ones(command, tmp_path):
    (tmp_path / "hold").touch()
    server = command(FLOWS)
    async with connect(server) as http:
        request = asyncio.ensure_future(http.post("/flows/order", json={"n": 1}))
        await has_logged(tmp_path, ["second 1"])
        server.send_signal(signal.SIGTERM)
        await is_draining(http)
        refused = await http.post("/flows/order", json={"n": 2})
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        (tmp_path / "hold").unlink()
        assert (await request).json()["output"] == "second 1"
    assert (server.wait(30), server.stdout.read()) == (0, b"")  # what a tool prints does not follow the JSON


async def test_after_the_drain_runs_pause_but_no_write_is_cut(command, tmp_path):
    (tmp_path / "hold").touch()
    server = command(FLOWS, "--drain", "0")
    async with connect(server) as http:
        asking = asyncio.ensure_future(http.post("/flows/order", json={"n": 1}))
        writing = asyncio.ensure_future(http.post("/flows/write"))
        await has_logged(tmp_path, ["second 1", "slow"])
        server.send_signal(signal.SIGINT)
        paused = await asking
        assert (paused.status_code, paused.json()["status"], writing.done()) == (202, "paused", False)
        (tmp_path / "hold").unlink()
        urls = [paused.headers["Location"], (await writing).headers["Location"]]
    assert server.wait(30) == 0
    async with connect(command(FLOWS)) as http:
        assert [(await reaches(http, url, "done"))["output"] for url in urls] == ["second 1", -1]
    assert logged(tmp_path)["slow"] == logged(tmp_path)["charge -1"] == 1


async def test_a_second_interrupt_stops_at_once_and_a_cut_write_waits_for_a_person(command, tmp_path):
    (tmp_path / "hold").touch()
    server = command(FLOWS, "--drain", "600")
    async with connect(server) as http:
        url = (await http.post("/flows/write?wait=false")).headers["Location"]
        await has_logged(tmp_path, ["slow"])
        server.send_signal(signal.SIGINT)
        await is_draining(http)
        server.send_signal(signal.SIGINT)
    assert server.wait(30) == 130
    async with connect(command(FLOWS)) as http:
        assert (await reaches(http, url, "waiting"))["questions"][0]["kind"] == "unknown"
    assert logged(tmp_path) == {"slow": 1}


async def test_tokens_and_one_flow_by_name(command, tmp_path):
    (tmp_path / "tokens.json").write_text('{"ana": {"token": "ana-0123456789abcdef"}}')
    server = command(f"{FLOWS}:approve", "--tokens", "tokens.json")
    async with connect(server) as http:
        assert (await http.post("/flows/approve", json={"n": 1})).status_code == 401
        assert (await http.post("/flows/approve", json={"n": 1}, headers=bearer("ana"))).status_code == 202
    assert server.said["flows"] == ["approve"] and [run.principal for run in await ew.runs()] == ["ana"]


def test_a_port_in_use_is_wrong_use(command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        server = command(FLOWS, "--port", taken.getsockname()[1])
        assert server.wait(30) == 2 and "Pick another with --port" in server.said["error"]["message"]


def test_another_address_is_refused_without_auth(command):
    server = command(FLOWS, "--host", "0.0.0.0")
    assert server.wait(30) == 2 and "no auth is configured" in server.said["error"]["message"]
