"""Runs a saga again and again, each time in a process that is killed at the next commit point.

Prints one line of JSON for each trial. Run by test_crashes.py.
"""

import asyncio
import itertools
import json
import os
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import edgewise as ew
from edgewise.journal.sqlite.store import SqliteStore
from edgewise.testing import FunctionModel, call

fuse = None


def point():
    global fuse
    if fuse is not None and (fuse := fuse - 1) < 0:
        os.kill(os.getpid(), signal.SIGKILL)


def arm(points):
    global fuse
    fuse = points
    write, transaction = SqliteStore.write, SqliteStore.transaction

    def fused_write(self, leases):
        point()
        write(self, leases)
        point()

    @contextmanager
    def fused_transaction(self):
        with transaction(self) as db:
            yield db
            point()
        point()

    SqliteStore.write, SqliteStore.transaction = fused_write, fused_transaction


def world():
    return Path(os.environ["EDGEWISE_STORE"] + ".world")


def happen(what):
    point()
    with world().open("a") as file:
        print(what, file=file)
    point()


async def release(item: str) -> None:
    happen(f"release {item}")


@ew.tool(undo=release)
async def reserve(item: str) -> None:
    happen(f"reserve {item}")


@ew.tool(approval=True)
async def charge(item: str) -> None:
    happen(f"charge {item}")


model = FunctionModel(lambda request: "charged" if len(request.messages) > 1 else call(charge, item="card"))


@ew.flow
async def saga() -> None:
    await ew.gather(reserve("seat"), reserve("meal"))
    await ew.Agent(tools=[charge], model=model)("charge the card")
    raise RuntimeError("the printer is on fire")


async def see_it_through():
    """Play the person too: approve, and look at the world to settle a write of unknown outcome."""
    run = await saga.using(id="saga").run()
    while run.status == "waiting":
        question = run.questions[0]
        happened = f"{question.tool} {question.subject['item']}" in world().read_text()
        verdict = True if question.kind == "approval" else {"result": None} if happened else "retry"
        await ew.answer(question.id, verdict, resume=False)
        with world().open("a") as file:
            print(f"answered {question.id}", file=file)
        run = await ew.resume("saga")
    approvals = sum(step.text == "approval" for step in run.trace if step.kind == "question")
    return {"status": run.status, "error": str(run.error), "approvals": approvals, "calls": run.usage.calls}


def in_a_child(points):
    if pid := os.fork():
        return os.waitpid(pid, 0)[1]
    arm(points)
    outcome = asyncio.run(see_it_through())
    print(json.dumps(outcome | {"world": world().read_text().splitlines()}), flush=True)
    return os._exit(0)


if __name__ == "__main__":
    for target in (saga, reserve, charge, reserve.undo):
        assert target.parameters  # built once here, so that the children start fast
    import jsonschema  # noqa: F401

    for points in itertools.count():
        os.environ["EDGEWISE_STORE"] = f"{sys.argv[1]}/{points}.db"
        world().touch()
        if in_a_child(points) != signal.SIGKILL:
            break
        assert in_a_child(None) == 0
