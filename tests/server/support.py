"""Servers for tests, on loopback ports: in the test's own event loop, or as `edgewise serve`."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from contextlib import AsyncExitStack
from typing import NamedTuple

import httpx2
import pytest
import uvicorn

import edgewise as ew
from edgewise.server import App, Tokens

ROLES = {"ana": [], "ben": [], "rita": ["reviewer"], "root": ["admin"]}
TOKENS = Tokens({f"{name}-0123456789abcdef": ew.Principal(name, roles) for name, roles in ROLES.items()})
EVENTS = {"Accept": "text/event-stream"}


def bearer(name):
    return {"Authorization": f"Bearer {name}-0123456789abcdef"}


class Event(NamedTuple):
    id: str | None
    kind: str
    data: dict


async def read_events(response):
    fields = {}
    async for line in response.aiter_lines():
        name, _, value = line.partition(": ")
        if line:
            fields[name] = value
        elif "data" in fields:
            yield Event(fields.get("id"), fields["event"], json.loads(fields["data"]))
            fields = {}


async def all_events(response):
    return [event async for event in read_events(response)]


def text_of(events):
    return "".join(event.data["text"] for event in events if event.kind == "text")


async def until(condition):
    async with asyncio.timeout(30):
        while not await condition():
            await asyncio.sleep(0.02)


async def reaches(http, url, status, **request):
    """The run at `url`, once it has `status`."""

    async def there():
        return (await http.get(url, **request)).json()["status"] == status

    await until(there)
    return (await http.get(url, **request)).json()


class Trickle(ew.Model):
    """Says `first`, waits for `go`, and says `rest`. Each of `faults` ends one reply after `first`."""

    def __init__(self, first, rest, faults=()):
        self.go, self.calls, faults = asyncio.Event(), 0, list(faults)

        class Provider:
            async def complete(_, request):
                self.calls += 1
                say = request.on_text or len
                say(first)
                await self.go.wait()
                if faults:
                    raise faults.pop(0)
                say(rest)
                return ew.Reply(ew.Message("assistant", first + rest), ew.Tokens(5, 2))

        super().__init__("test:trickle", provider=Provider(), price=ew.Price(input=0, output=0))


@pytest.fixture
async def serve():
    """Serves an app, or flows, and gives a client that has the app as `.app`."""
    async with AsyncExitStack() as stack:

        async def start(flows, **settings):
            app = flows if callable(flows) else App(flows, **{"drain": 0.2, **settings})
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            # Without uvicorn's main loop and shutdown, whose pauses would add up to half of the suite's time.
            server = uvicorn.Server(uvicorn.Config(app, log_config=None))
            server.config.load()
            server.lifespan = server.config.lifespan_class(server.config)
            await server.startup([listener])

            async def stop():
                server.servers[0].close()
                await server.lifespan.shutdown()
                for connection in list(server.server_state.connections):
                    connection.transport.abort()
                await asyncio.gather(*server.server_state.tasks)

            stack.push_async_callback(stop)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            client = httpx2.AsyncClient(base_url=url, trust_env=False, verify=False, timeout=30)
            client.app = app
            return await stack.enter_async_context(client)

        yield start


@pytest.fixture
def command(tmp_path):
    """Starts `edgewise serve` in `tmp_path`. The process has the server's `.url`, which is None if it did not start."""
    started = []

    def start(*arguments, **environment):
        words = [sys.executable, "-m", "edgewise", "serve", "--port", "0", "--json", *map(str, arguments)]
        process = subprocess.Popen(words, cwd=tmp_path, env=os.environ | environment, stdout=subprocess.PIPE)
        started.append(process)
        process.said = json.loads(process.stdout.readline())
        process.url = process.said.get("url")
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()
