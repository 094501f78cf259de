"""With EDGEWISE_TEMPORAL set, the server takes requests and workers drive the runs."""

import os

import edgewise as ew
from tests.cluster.conftest import cluster, temporal_server  # noqa: F401
from tests.server import typed_flows
from tests.server.support import EVENTS, all_events, reaches, text_of


@ew.flow
async def where() -> list[int]:
    return [await ew.review("Go?", output=int), os.getpid()]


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
