import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from edgewise.cluster.local import LocalTemporal, free_port
from tests.postgres import require_program

FLOWS = Path(__file__).with_name("flows.py")


class Cluster:
    def __init__(self, folder, postgres, temporal):
        self.folder, self.postgres, self.temporal, self.workers = folder, postgres, temporal, []
        (folder / "world").touch()

    def worker(self, *options, file=FLOWS):
        with (self.folder / "workers.log").open("a") as log:
            command = [sys.executable, "-m", "edgewise", "worker", file, *options]
            self.workers.append(subprocess.Popen(command, stderr=log))
        return self.workers[-1]

    async def ready(self):
        await self.until(lambda: self.log.count("Working on queue") == len(self.workers))

    @property
    def log(self):
        return (self.folder / "workers.log").read_text()

    def open(self):
        (self.folder / "go").touch()

    def effects(self, starting="", pid=None):
        lines = [line.split(" ", 1) for line in (self.folder / "world").read_text().splitlines()]
        return [what for by, what in lines if what.startswith(starting) and pid in (None, int(by))]

    async def until(self, condition):
        while not (await met if asyncio.iscoroutine(met := condition()) else met):
            await asyncio.sleep(0.1)


@pytest.fixture(scope="session")
def temporal_server(tmp_path_factory):
    require_program("temporal", "temporalio-cli")
    server = LocalTemporal(tmp_path_factory.mktemp("temporal"), free_port())
    server.start()
    yield server
    server.stop(crash=True)


@pytest.fixture
def cluster(isolated, tmp_path, monkeypatch, postgres_server, postgres_url, temporal_server):
    monkeypatch.setenv("EDGEWISE_STORE", postgres_url)
    monkeypatch.setenv("EDGEWISE_TEMPORAL", temporal_server.address)
    monkeypatch.setenv("WORLD", str(tmp_path / "world"))
    made = Cluster(tmp_path, postgres_server, temporal_server)
    yield made
    for worker in made.workers:
        worker.kill()
        worker.wait()
    if made.workers:
        print(made.log[-5000:])
