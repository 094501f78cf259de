"""A durable workflow of 100 trivial steps in each framework, and what each stores for one agent run."""

import asyncio
import json
import sqlite3
import uuid
from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import Any, TypedDict

from agents_under_test import AGENTS, langchain_graph
from workload import BY_NAME, MAX_CALLS, MODEL, SCHEMAS, WORD, opening, prompt

STEPS = 100
Workflow = Callable[[], Awaitable[int]]  # returns STEPS


def new_id() -> str:
    return uuid.uuid4().hex


async def edgewise(path: str) -> Workflow:
    """An idempotent write is synced to disk before it starts: one sync a step, as in the durable peers."""
    import edgewise as ew

    @ew.tool(effect="idempotent")
    async def step(n: int) -> int:
        return n + 1

    @ew.flow(limits=ew.Limits(tool_calls=STEPS))
    async def run() -> int:
        n = 0
        for _ in range(STEPS):
            n = await step(n)
        return n

    return run


async def langgraph_saver(path: str) -> Any:
    import aiosqlite
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    saver = AsyncSqliteSaver(await aiosqlite.connect(path))
    await saver.setup()
    return saver


async def langgraph(path: str) -> Workflow:
    from langgraph.graph import END, START, StateGraph

    class State(TypedDict):
        n: int

    async def step(state: State) -> State:
        return {"n": state["n"] + 1}

    async def route(state: State) -> str:
        return "step" if state["n"] < STEPS else END

    builder = StateGraph(State).add_node(step).add_edge(START, "step").add_conditional_edges("step", route)
    graph = builder.compile(checkpointer=await langgraph_saver(path))

    async def run() -> int:
        config = {"recursion_limit": STEPS + 5, "configurable": {"thread_id": new_id()}}
        return (await graph.ainvoke({"n": 0}, config, durability="sync"))["n"]

    return run


async def burr(path: str) -> Workflow:
    from burr.core import ApplicationBuilder, GraphBuilder, State, action, default, when
    from burr.core.persistence import SQLitePersister

    @action(reads=["n"], writes=["n"])
    async def step(state: State) -> State:
        return state.update(n=state["n"] + 1)

    @action(reads=["n"], writes=["n"])
    async def last(state: State) -> State:
        return state.update(n=state["n"] + 1)

    edges = [("step", "last", when(n=STEPS - 1)), ("step", "step", default)]
    graph = GraphBuilder().with_actions(step=step, last=last).with_transitions(*edges).build()
    persister = SQLitePersister(db_path=path)  # it blocks, so concurrent runs take turns
    persister.initialize()

    async def run() -> int:
        builder = ApplicationBuilder().with_graph(graph).with_state(n=0).with_entrypoint("step")
        builder = builder.with_state_persister(persister).with_identifiers(app_id=new_id(), partition_key="p")
        return (await builder.build().arun(halt_after=["last"]))[2]["n"]

    return run


def dbos_configure(path: str) -> Any:
    from dbos import DBOS

    if "://" not in path:
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA journal_mode=WAL")  # not its default, but faster
        path = f"sqlite:///{path}"
    # With no Conductor key and no OTLP, nothing leaves the process.
    DBOS(config={"name": "bench", "system_database_url": path, "enable_otlp": False, "log_level": "ERROR"})
    return DBOS


async def dbos(path: str) -> Workflow:
    DBOS = dbos_configure(path)

    @DBOS.step()
    async def step(n: int) -> int:
        return n + 1

    @DBOS.workflow()
    async def run() -> int:
        n = 0
        for _ in range(STEPS):
            n = await step(n)
        return n

    DBOS.launch()
    return run


async def floor(path: str) -> Workflow:
    """One row a step in SQLite, synced, with one commit for each pass of the event loop."""
    db = sqlite3.connect(path)
    db.execute("PRAGMA journal_mode=WAL")
    db.execute("PRAGMA synchronous=FULL")
    db.execute("CREATE TABLE steps (run TEXT, seq INTEGER, result TEXT, PRIMARY KEY (run, seq)) WITHOUT ROWID")
    loop, waiting = asyncio.get_running_loop(), {}

    def commit() -> None:
        with db:
            db.executemany("INSERT INTO steps VALUES (?, ?, ?)", waiting.values())
        while waiting:
            waiting.popitem()[0].set_result(None)

    async def run() -> int:
        id = new_id()
        for n in range(1, STEPS + 1):
            if not waiting:
                loop.call_soon(commit)
            waiting[committed := loop.create_future()] = id, n, json.dumps({"n": n})
            await committed
        return n

    return run


WORKFLOWS = {"edgewise": edgewise, "LangGraph": langgraph, "Burr": burr, "DBOS": dbos, "floor": floor}


async def store_edgewise(path: str, url: str, turns: int) -> None:
    assert (await AGENTS["edgewise"](url).run(prompt(turns))).startswith(WORD)


async def store_langgraph(path: str, url: str, turns: int) -> None:
    agent = langchain_graph(url, checkpointer=await langgraph_saver(path))
    config = {"recursion_limit": 2 * MAX_CALLS, "configurable": {"thread_id": new_id()}}
    state = await agent.ainvoke({"messages": [("user", prompt(turns))]}, config, durability="sync")
    assert len(state["messages"]) == 2 * turns + 2


async def store_dbos(path: str, url: str, turns: int) -> None:
    from urllib.request import Request, urlopen

    DBOS = dbos_configure(path)

    @DBOS.step()
    async def ask(messages: list[Any]) -> dict[str, Any]:
        body = json.dumps({"model": MODEL, "messages": messages, "tools": SCHEMAS}).encode()
        with urlopen(Request(f"{url}/chat/completions", body), timeout=10) as response:
            return json.load(response)

    @DBOS.step()
    async def use(name: str, arguments: str) -> str:
        return await BY_NAME[name](**json.loads(arguments))

    @DBOS.workflow()
    async def agent(text: str) -> str:
        messages = opening(text)
        for _ in range(MAX_CALLS):
            message = (await ask(messages))["choices"][0]["message"]
            if not message.get("tool_calls"):
                return message["content"]
            messages.append(message)
            for call in message["tool_calls"]:
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": await use(**call["function"])})
        raise RuntimeError("call limit reached")

    DBOS.launch()
    assert (await agent(prompt(turns))).startswith(WORD)


def stored_bytes(path: str) -> int:
    """The sum of all column values."""
    with closing(sqlite3.connect(path)) as db:
        tables = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type='table'")]
        cells = (cell for table in tables for row in db.execute(f'SELECT * FROM "{table}"') for cell in row)
        return sum(len(c if isinstance(c, bytes) else str(c).encode()) for c in cells if c is not None)


STORES = {"edgewise": store_edgewise, "LangGraph": store_langgraph, "DBOS": store_dbos}
