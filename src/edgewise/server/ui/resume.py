"""How `edgewise ui` answers: it records the answer, and has `edgewise resume` drive the run in a process of its own.

That process loads the code as it is now, and outlives the viewer, so that stopping the viewer cuts no write short.
"""

import asyncio
import getpass
import subprocess
import sys
import tempfile
import threading
from typing import Any

from msgspec import DecodeError, json

from edgewise.journal import open_store
from edgewise.journal.records import Resumed, Started
from edgewise.runtime import control
from edgewise.server.access import Caller
from edgewise.types.errors import EdgewiseError

PATIENCE = 15.0  # seconds for the code to load; after that the page follows the run without waiting


class NotResumed(EdgewiseError):
    """The answer is recorded, but nothing drives the run."""


async def answer(caller: Caller, id: str, value: Any, *, question: str, note: str = "") -> None:
    run = await control.answer_with(None, question, value, caller.principal or getpass.getuser(), note)
    started = run.records[0]
    if run.status == "running":  # its owner sees the answer
        return
    if not (isinstance(started, Started) and started.portable):
        raise NotResumed(
            "It was started with objects that only its own program has, such as deps, a closure or a bare agent, "
            f"so that program must resume it: await ew.resume({id!r})."
        )
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "edgewise", "resume", "--json", "--", id],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        threading.Thread(target=process.wait, daemon=True).start()
        for _ in range(round(PATIENCE / control.POLL)):
            exited = process.returncode is not None
            if any(isinstance(each, Resumed) for each in await open_store().records(id, skip=len(run.records))):
                return
            if exited:
                output.seek(0)
                _explain(output.read(), id)
                return
            await asyncio.sleep(control.POLL)


def _explain(printed: bytes, id: str) -> None:
    try:
        error = json.decode(printed)["error"]
    except DecodeError:
        error = {"type": "", "message": "Its process ended without a word."}
    if error and error["type"] != "RunBusy":
        raise NotResumed(f"{error['message']} When that is mended, run `edgewise resume {id}`.")
