"""With EDGEWISE_TEMPORAL set, the server takes requests and workers drive the runs."""

import asyncio
import os

import httpx2

import edgewise as ew
from edgewise.cluster.takeover import lost
from edgewise.server import upkeep
from edgewise.testing import FunctionModel
from tests.cluster import flows
from tests.cluster.conftest import cluster, temporal_server  # noqa: F401
from tests.server import typed_flows
from tests.server.support import EVENTS, TOKENS, all_events, bearer, reaches, text_of


@ew.flow
async def where() -> list[int]:
    return [await ew.review("Go?", output=int), os.getpid()]


@ew.flow(model=FunctionModel(lambda asked: "+".join(each.text for each in asked.messages if each.role == "user")))
async def recall(text: str) -> list[str]:
    heard = await ew.ask(text, conversation="shared-name")
    if text == "?":
        await ew.review(heard, output=bool)
    return [heard, ew.context().principal, *ew.context().principal.roles]


talk = typed_flows.talk


async def test_workers_drive_the_servers_runs(serve, cluster):  # noqa: F811
    http = await serve([where, talk])
    queued = await http.post("/flows/where?wait=false")
    assert (queued.status_code, queued.json()["status"]) == (202, "running")
    worker, url = cluster.worker(file=__file__), queued.headers["Location"]
    await cluster.ready()
    await reaches(http, url, "waiting")
    assert (await http.post(f"{url}/answer", json={"value": 1})).json()["output"] == [1, worker.pid]
    events = await all_events(await http.post("/flows/talk", json={"message": "Hi"}, headers=EVENTS))
    assert (text_of(events), events[-1].kind) == ("Fine.", "done")


async def test_workers_keep_principals_apart(serve, cluster):  # noqa: F811
    cluster.worker(file=__file__)
    http = await serve([recall], auth=TOKENS)

    async def say(who, text):
        return await http.post("/flows/recall", json={"text": text}, headers=bearer(who) | {"Idempotency-Key": text})

    assert (await say("ana", "1")).json()["output"] == ["1", "ana"]
    assert (await say("rita", "1")).json()["output"] == ["1", "rita", "reviewer"]
    url = (await say("ana", "?")).headers["Location"]
    assert (await http.get(url, headers=bearer("ben"))).status_code == 404
    assert (await http.post(f"{url}/answer", json={"value": True}, headers=bearer("ben"))).status_code == 403
    answered = await http.post(f"{url}/answer", json={"value": True}, headers=bearer("rita"))
    assert answered.json()["output"] == ["1+?", "ana"]
    assert cluster.log.count(" done") >= 2


async def test_a_server_leaves_a_dead_workers_run_to_the_workers(serve, cluster, monkeypatch):  # noqa: F811
    """Handing it over again would hide from them how many it has killed."""
    monkeypatch.setattr(upkeep, "PERIOD", 0.02)
    worker, first = cluster.worker(), await serve([flows.poison], drain=0)
    id = (await first.post("/flows/poison?wait=false")).json()["id"]
    await cluster.until(lambda: worker.poll() is not None)
    await first.app.drain()
    await serve([flows.poison])
    await asyncio.sleep(1)
    assert lost((await ew.get_run(id)).records) == 1


async def test_a_run_outlives_the_server_that_took_it(command, cluster):  # noqa: F811
    worker, first = cluster.worker(), command(f"{flows.__file__}:fulfil")
    async with httpx2.AsyncClient(trust_env=False, timeout=60) as http:
        taken = await http.post(f"{first.url}/flows/fulfil?wait=false", json={"order": "a0"})
        await cluster.until(cluster.effects)  # the worker is inside a write
        first.kill()
        url = command(f"{flows.__file__}:fulfil").url + taken.headers["Location"]
        cluster.open()
        assert (await reaches(http, url, "waiting"))["questions"][0]["kind"] == "review"
        assert (await http.post(f"{url}/answer", json={"value": True})).json()["output"]["shipped"]
    assert cluster.effects() == cluster.effects(pid=worker.pid) == ["reserve a0", "look a0", "ship a0"]
