"""The application's side of a worker process: one for each model, shared by every thread and event loop."""

import asyncio
import atexit
import itertools
import json
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from edgewise.types import extras
from edgewise.types.errors import AccessDenied, ModelError, Unavailable, UsageError

CONTEXT = 8192  # tokens; SmolLM3-3B needs 72 KB of memory for each

_Event = dict[str, Any] | ModelError
_engines: dict[tuple[int, str], "Engine"] = {}
_starting = threading.Lock()


def engine_for(name: str) -> "Engine":
    """The live engine for a model. One that failed is replaced, and a forked child gets its own."""
    key = os.getpid(), name
    with _starting:
        if key not in _engines or _engines[key].failure:
            _engines[key] = Engine(name)
        return _engines[key]


class Engine:
    """Runs jobs one at a time, in order. Only its own thread and a reader touch the worker, so no loop waits."""

    def __init__(self, name: str) -> None:
        if missing := [module for module in ("xllamacpp", "gguf", "huggingface_hub") if not find_spec(module)]:
            raise extras.missing("local", missing[0])
        self.name = name
        self.context = _setting("EDGEWISE_LOCAL_CONTEXT", CONTEXT)
        self.threads = _setting("EDGEWISE_LOCAL_THREADS", _default_threads())
        self.failure: ModelError | None = None
        self._ids = itertools.count()
        self._listeners: dict[int, Callable[[_Event], object]] = {}
        self._outbox: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        threading.Thread(target=self._supervise, name=f"edgewise local:{name}", daemon=True).start()

    async def run(self, body: dict[str, Any] | None, on_chunk: Callable[[dict[str, Any]], None]) -> None:
        """Stream one chat completion to `on_chunk`. Cancelling this, or an error in `on_chunk`, stops the model."""
        loop, job = asyncio.get_running_loop(), next(self._ids)
        events: asyncio.Queue[_Event] = asyncio.Queue()
        self._listeners[job] = lambda event: loop.call_soon_threadsafe(events.put_nowait, event)
        self._outbox.put({"id": job, "body": body})
        try:
            event = self.failure or await events.get()
            while isinstance(event, dict) and "chunk" in event:
                on_chunk(event["chunk"])
                event = await events.get()
            if isinstance(event, ModelError):
                raise type(event)(str(event))  # a copy, because each run marks the error as its own
        finally:
            del self._listeners[job]
            self._outbox.put({"id": job})

    def _supervise(self) -> None:
        failure: ModelError = Unavailable(
            f"The engine for local:{self.name} stopped, perhaps for lack of memory. The next call starts it again."
        )
        try:
            failure = self._relay() or failure
        except OSError as error:
            failure = Unavailable(f"Could not start the engine for local:{self.name}: {error}")
        finally:
            self.failure = failure
            for job in list(self._listeners):
                self._deliver(job, failure)

    def _relay(self) -> ModelError | None:
        """Start the worker and pass on its events until it ends. Returns the reason, if it gave one."""
        command = [sys.executable, "-P", "-m", f"{__package__}.worker", self.name, str(self.threads), str(self.context)]
        env = {
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "OMP_WAIT_POLICY": "passive",  # threads that spin starve each other on a busy machine
            **os.environ,
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        self.process = process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env)
        atexit.register(self._stop, os.getpid())
        threading.Thread(target=self._feed, daemon=True).start()
        assert process.stdout
        try:
            for line in process.stdout:
                if not line.endswith(b"\n"):
                    break
                event = json.loads(line)
                if "failed" in event:
                    return (Unavailable if event["retryable"] else AccessDenied)(event["failed"])
                self._deliver(event["id"], event)
            return None
        finally:
            self._stop(os.getpid())
            process.stdout.close()

    def _feed(self) -> None:
        assert self.process.stdin
        with suppress(OSError), self.process.stdin as pipe:  # the reader reports a worker that has died
            while job := self._outbox.get():
                pipe.write(json.dumps(job).encode() + b"\n")
                pipe.flush()

    def _deliver(self, job: int, event: _Event) -> None:
        if listener := self._listeners.get(job):
            with suppress(RuntimeError):  # its loop has closed
                listener(event)

    def _stop(self, owner: int) -> None:
        if owner == os.getpid():  # a forked child inherits the exit hooks
            self._outbox.put(None)
            self.process.kill()
            self.process.wait()


def _default_threads() -> int:
    """Generation is bound by memory, so more than eight threads gain little."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # On a larger machine, half of the count is usually hyperthreads or efficiency cores.
    return cores if cores <= 2 else min(max(cores // 2, 2), 8)


def _setting(variable: str, default: int) -> int:
    text = os.environ.get(variable) or str(default)
    if not text.isdecimal() or int(text) < 1:
        raise UsageError(f"{variable} is {text!r}. Set it to a whole number above 0, or unset it.")
    return int(text)
