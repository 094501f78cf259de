"""The process that holds one model. It reads jobs from stdin and writes events to stdout, as JSON Lines.

llama.cpp cannot share a process with an application: it holds the GIL while it loads, takes over SIGINT and SIGTERM,
and aborts on some bad input.

In:  {"id", "body"} starts a job, and {"id"} cancels it. A null body only waits for the model to load.
Out: {"id", "chunk"} for each streamed chunk, then {"id"}. {"failed", "retryable"} if the model cannot load.
"""

import json
import os
import queue
import secrets
import signal
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

import xllamacpp

from edgewise.models.local.weights import locate
from edgewise.types.errors import AccessDenied, ModelError


class Worker:
    def __init__(self) -> None:
        self._events = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # nothing that a library prints may land among the events
        self._jobs: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._wanted: set[int] = set()

    def serve(self, name: str, threads: int, context: int) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        try:
            server = _load(locate(name), threads, context)
        except ModelError as error:
            self._send(failed=str(error), retryable=error.retryable)
            return
        while True:
            self._run(server, self._jobs.get())

    def _listen(self) -> None:
        for line in os.fdopen(os.dup(0), "rb"):
            if not line.endswith(b"\n"):
                break
            job = json.loads(line)
            if "body" in job:
                self._wanted.add(job["id"])
                self._jobs.put(job)
            else:
                self._wanted.discard(job["id"])
        os._exit(0)  # the application has ended, however it ended

    def _run(self, server: Any, job: dict[str, Any]) -> None:
        def forward(chunk: Any) -> bool:
            for part in chunk if isinstance(chunk, list) else [chunk]:
                self._send(id=job["id"], chunk=part)
            return job["id"] not in self._wanted  # True stops the generation

        if job["body"] and job["id"] in self._wanted:
            try:
                server.handle_chat_completions(job["body"], forward)
            except (RuntimeError, ValueError) as error:
                forward({"error": {"message": str(error)}})
        self._wanted.discard(job["id"])
        self._send(id=job["id"])

    def _send(self, **event: Any) -> None:
        print(json.dumps(event), file=self._events, flush=True)


def _load(path: Path, threads: int, context: int) -> Any:
    params = xllamacpp.CommonParams()
    params.model.path = str(path)
    params.n_ctx = context
    params.n_batch = params.n_ubatch = 128  # a cancelled prompt stops at the end of a batch
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
    params.cache_ram_mib = 1024  # for the prefixes of conversations that take turns
    params.warmup = params.fit_params = params.prefill_assistant = False
    params.verbosity = 1  # errors only
    # The library opens a loopback port that we never use, so lock it with a key that nobody has.
    params.api_keys = [secrets.token_hex(32)]
    params.ui = params.endpoint_slots = False
    params.n_threads_http = 1

    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 2)  # errors reach the application as events, so its terminal need not show them too
        try:
            server = xllamacpp.Server(params)
        except RuntimeError as error:
            log.seek(0)
            cause = log.readline().decode(errors="replace").strip() or str(error)
            raise AccessDenied(f"Cannot load {path}: {cause}. If it is damaged, delete it or fetch it anew.") from error
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    return server


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches us too, but what it means is for the application
    Worker().serve(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
