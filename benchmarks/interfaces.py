"""The same jobs through each interface, wire format and store, at a usual size and at ten times that.

    python -m benchmarks.interfaces [interfaces] [mcp] [formats] [stores]

A cell is the mean CPU ms that edgewise's process spends on one job, with the ms that the caller waits in brackets. The
model is a mock in a process of its own, which sends each stream in one burst. Unless the table varies them, the format
is Chat Completions and the store is SQLite. `stores` needs Postgres's `initdb` on the PATH.
"""

import argparse
import asyncio
import gc
import json
import multiprocessing
import os
import re
import secrets
import shutil
import socket
import sys
import tempfile
import time
from asyncio.subprocess import PIPE
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import aiohttp
import psutil
from aiohttp import web

import edgewise as ew
from benchmarks import interface_jobs as app
from edgewise import mcp
from edgewise.cluster.local import LocalPostgres, free_port
from edgewise.journal import close_stores

EDGEWISE = (sys.executable, "-m", "edgewise")
WORD = "word "  # one chunk of a stream
TOKEN = secrets.token_urlsafe()


class Task(NamedTuple):
    flow: ew.Flow | ew.Agent
    text: str
    output: str


class Job(NamedTuple):
    title: str
    size: int
    task: Callable[[int], Task]


class Way(NamedTuple):
    call: Callable[[Task], Awaitable[str]]
    cpu: Callable[[], float] = time.process_time


def conversation(flow=app.talk, *, turns=0, words=20, note=0):
    """The mock calls `look` `turns` times, with a note of `note` chunks, and then answers in `words` chunks."""
    return Task(flow, f"turns={turns} words={words} note={note}", WORD * words)


TURNS = Job("An agent of {} turns", 10, lambda n: conversation(turns=n))
TEXT = Job("A reply of {} chunks", 1000, lambda n: conversation(words=n))
ARGUMENTS = Job("Tool arguments of {} chunks", 1000, lambda n: conversation(turns=1, note=n))
TOOLS = Job("{} tools, 10 turns", 100, lambda n: conversation(app.agent_with(n), turns=10))
VARIED = Job("{} tools, new instructions, one call", 100, lambda n: conversation(app.agent_with(n, varied=True)))
READS = Job("A flow of {} reads", 100, lambda n: Task(app.reads, str(n), str(n)))
WRITES = Job("A flow of {} writes", 10, lambda n: Task(app.writes, str(n), str(n)))
REVIEWED = Job("{} reads, a review and the resume", 100, lambda n: Task(app.reviewed, str(n), str(n)))
BYTES = Job("{} bytes in and out", 10_000, lambda n: Task(app.echo, "x" * n, "x" * n))


def serve_model(listener):
    from tests.models.sdk import Say  # here, since the SDKs that it loads would slow the others' garbage collection
    from tests.models.server import sse

    @cache
    def render(path, stream, turn, words, note):
        calls = [(f"call_{turn}", "look", json.dumps({"n": turn, "note": WORD * note}))]
        said = (Say(WORD * words) if turn is None else Say(calls=calls)).render(path, stream)
        return b"".join(map(sse, said)) if stream else json.dumps(said).encode()

    async def reply(request):
        body = await request.read()
        turns, words, note = map(int, re.search(rb"turns=(\d+) words=(\d+) note=(\d+)", body).groups())
        turn, stream = body.count(app.MARK.encode()), b'"stream":true' in body[-100:]
        data = render(request.url.name, stream, turn if turn < turns else None, words, note)
        return web.Response(body=data, content_type="text/event-stream" if stream else "application/json")

    server = web.Application(client_max_size=2**26)
    server.router.add_post("/{path:.*}", reply)
    web.run_app(server, sock=listener, access_log=None, print=None)


async def measure(way, task):
    async def once():
        if (output := await way.call(task)).strip() != task.output.strip():
            raise SystemExit(f"{task.flow.name}({task.text[:40]!r}) gave {output[:200]!r}")

    await once()
    gc.collect()
    gc.freeze()  # or one cell pays for a pass over the objects that all the earlier ones left
    enough = 0.1 if way.cpu is time.process_time else 0.2  # seconds; another process's clock ticks in hundredths
    count, cpu, began = 0, way.cpu(), time.perf_counter()
    while (spent := way.cpu() - cpu) < enough:
        await once()
        count += 1
    figures = (1000 * seconds / count for seconds in (spent, time.perf_counter() - began))
    return "{} ({})".format(*(f"{ms:,.{int(ms < 20)}f}" for ms in figures))


async def table(title, ways, jobs):
    print(f"\n| {title} | {' | '.join(ways)} |\n{'|---' * (len(ways) + 1)}|")
    for job in jobs:
        for size in (job.size, 10 * job.size):
            cells = [await measure(way, job.task(size)) for way in ways.values()]
            print(f"| {job.title.format(f'{size:,}')} | {' | '.join(cells)} |", flush=True)


async def whole(task, model=None):
    return await task.flow.using(model=model)(task.text)


async def streamed(task, model=None):
    events = [event async for event in task.flow.using(model=model).stream(task.text)]
    return "".join(event.text for event in events if event.kind == "text") or events[-1].output


async def command(task):
    flow = f"{app.__name__}:{task.flow.name}"
    process = await asyncio.create_subprocess_exec(*EDGEWISE, "run", flow, task.text, stdout=PIPE, stderr=PIPE)
    output, errors = await process.communicate()
    return (errors if process.returncode else output).decode()


def cpu_of(pid):
    process = psutil.Process(pid)
    return lambda: sum(process.cpu_times()[:2])


@asynccontextmanager
async def listening(*arguments):
    """A command that serves on a free port: its URL and its clock."""
    process = await asyncio.create_subprocess_exec(*EDGEWISE, *arguments, "--port", "0", stderr=PIPE)
    try:
        line = (await process.stderr.readline()).decode()
        if not (url := re.search(r"http://[^\s,]+", line)):
            raise SystemExit(f"edgewise {arguments[0]} did not start: {line}")
        yield url[0], cpu_of(process.pid)
    finally:
        if process.returncode is None:
            process.terminate()
        await process.communicate()


async def http_ways(stack):
    url, cpu = await stack.enter_async_context(listening("serve", app.__name__))
    http = await stack.enter_async_context(aiohttp.ClientSession(url, raise_for_status=True))

    async def post(path, body, **headers):
        async with http.post(path, json=body, headers=headers) as reply:
            return await reply.text()

    async def flow(task, accept):
        reply = await post(f"/flows/{task.flow.name}", {"text": task.text}, Accept=accept)
        return json.loads(reply.rpartition("data: ")[2])["output"]

    async def chat(task, stream):
        body = {"model": task.flow.name, "messages": [{"role": "user", "content": task.text}], "stream": stream}
        return "".join(re.findall(r'"content":"([^"]*)"', await post("/v1/chat/completions", body)))

    return {
        "HTTP": Way(partial(flow, accept="application/json"), cpu),
        "HTTP, events": Way(partial(flow, accept="text/event-stream"), cpu),
        "Chat": Way(partial(chat, stream=False), cpu),
        "Chat, streamed": Way(partial(chat, stream=True), cpu),
    }


async def mcp_clients(stack, folder, *names):
    """A client on each transport, with the clock of its server."""
    served, tokens = [f"{app.__name__}:{name}" for name in names], folder / "tokens.json"
    tokens.write_text(json.dumps({"bench": {"token": TOKEN}}))
    url, cpu = await stack.enter_async_context(listening("mcp", *served, "--tokens", tokens))
    over_http = await stack.enter_async_context(mcp.Client(url, token=TOKEN, reads=names))
    before = psutil.Process().children()
    settings = {name: value for name, value in os.environ.items() if name.startswith("EDGEWISE_")}
    over_stdio = await stack.enter_async_context(mcp.Client([*EDGEWISE, "mcp", *served], env=settings, reads=names))
    await over_stdio.load()
    (child,) = set(psutil.Process().children()) - set(before)
    return {"stdio": (over_stdio, cpu_of(child.pid)), "HTTP": (over_http, cpu)}


async def interfaces(folder):
    async def call(client, task):
        return await client.tool(task.flow.name)(text=task.text)

    ways = {"Python": Way(whole), "Python, streamed": Way(streamed), "CLI": Way(command, lambda: sum(os.times()[2:4]))}
    async with AsyncExitStack() as stack:
        ways |= await http_ways(stack)
        for name, (client, cpu) in (await mcp_clients(stack, folder, "talk", "reads", "echo")).items():
            ways[f"MCP, {name}"] = Way(partial(call, client), cpu)
        await table("Interface", ways, [TURNS, TEXT, READS, BYTES])


async def mcp_tools(folder):
    """The other end of MCP: the flow runs here, and a server has its tools."""

    def calling(look, same):
        agent = ew.Agent(tools=[look], limits=app.ROOMY)

        @ew.flow(limits=app.ROOMY)
        async def reads(text: str) -> str:
            for n in range(int(text)):
                await look(n=n)
            return text

        flows = {app.talk: agent, app.reads: reads, app.echo: lambda text: same(text=text)}
        return Way(lambda task: flows[task.flow](task.text))

    async with AsyncExitStack() as stack:
        ways = {"Local": calling(app.look, app.same)}
        for name, (client, _) in (await mcp_clients(stack, folder, "look", "same")).items():
            ways[f"MCP client, {name}"] = calling(client.tool("look"), client.tool("same"))
        await table("Tools", ways, [TURNS, READS._replace(size=10), BYTES])

    async with AsyncExitStack() as stack:
        urls = {}
        for size in (TOOLS.size, 10 * TOOLS.size):
            server = mcp.Server(app.tools(size), name="many")
            urls[app.agent_with(size)] = await stack.enter_async_context(server.listening(tokens={TOKEN: "bench"}))

        async def connect(task):
            async with mcp.Client(urls[task.flow], token=TOKEN, reads=["look"]) as client:
                return await ew.Agent(tools=[client], limits=app.ROOMY)(task.text)

        await table("A new connection", {"MCP over HTTP, both ends": Way(connect)}, [TOOLS])


async def formats(folder):
    ways = {}
    for name, prefix in {"Chat": "chat", "Responses": "openai", "Anthropic": "anthropic"}.items():
        model = ew.Model(f"{prefix}:mock", base_url=os.environ["EDGEWISE_BASE_URL"], api_key="none")
        ways |= {name: Way(partial(whole, model=model)), f"{name}, streamed": Way(partial(streamed, model=model))}
    await table("Wire format", ways, [TURNS, TOOLS, VARIED, TEXT, ARGUMENTS])


async def stores(folder):
    async def call(store, task):
        os.environ["EDGEWISE_STORE"] = store
        run = await task.flow.run(task.text)
        return (await ew.answer(run.id, task.output) if run.status == "waiting" else run).output

    sqlite, postgres = os.environ["EDGEWISE_STORE"], LocalPostgres(folder / "postgres", free_port())
    postgres.start()
    try:
        places = {"Memory": "memory", "SQLite": sqlite, "Postgres": postgres.url()}
        ways = {name: Way(partial(call, store)) for name, store in places.items()}
        await table("Store", ways, [TURNS, READS, WRITES, REVIEWED, BYTES])
    finally:
        os.environ["EDGEWISE_STORE"] = sqlite
        close_stores()
        postgres.stop()
        shutil.rmtree(postgres.folder)


PARTS = {"interfaces": interfaces, "mcp": mcp_tools, "formats": formats, "stores": stores}


def main(parts):
    with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryDirectory() as folder:
        model = multiprocessing.Process(target=serve_model, args=(listener,), daemon=True)
        model.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        os.environ.update(EDGEWISE_MODEL="chat:mock", EDGEWISE_BASE_URL=url, EDGEWISE_STORE=f"{folder}/runs.db")
        try:
            for part in parts:
                asyncio.run(PARTS[part](Path(folder)))
        finally:
            close_stores()
            model.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    if not PARTS.keys() >= set(chosen := parser.parse_args().parts):
        parser.error(f"the parts are {', '.join(PARTS)}")
    main(chosen or PARTS)
