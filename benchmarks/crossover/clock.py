"""The embedded model, timed by its CPU seconds, so that other work on the machine does not pass for latency."""

import hashlib
import os
import time
from pathlib import Path

from msgspec import json

import edgewise as ew
from edgewise.models.local import LocalProvider
from edgewise.models.local.engine import engine_for
from edgewise.models.local.prompt import chat, reply_schema
from edgewise.models.model import LOCAL_TIMEOUT


class Clock:
    """A provider that generates each distinct request once, and counts its tokens and time every time.

    At temperature 0, an agent with rules says what the same agent says without them, up to the first refusal.
    Sharing those turns saves a third of the study, and takes the engine's rounding noise out of that comparison.
    """

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder, self.seconds = name.removeprefix("local:"), folder, 0.0
        self.provider = LocalProvider(self.name)
        self.model = ew.Model(name, provider=self, price=ew.Price(input=0, output=0), timeout=LOCAL_TIMEOUT)
        folder.mkdir(parents=True, exist_ok=True)

    def now(self) -> float:
        return self.seconds + time.process_time()

    async def complete(self, request: ew.Request) -> ew.Reply:
        asked = json.encode([self.name, chat(request), reply_schema(request), request.max_tokens])
        file = self.folder / hashlib.sha256(asked).hexdigest()
        if not file.exists():
            await self.provider.load()
            before = self._engine_seconds()
            reply = await self.provider.complete(request)
            file.with_suffix(".part").write_bytes(json.encode([reply, self._engine_seconds() - before]))
            file.with_suffix(".part").replace(file)
        reply, seconds = json.decode(file.read_bytes(), type=tuple[ew.Reply, float])
        self.seconds += seconds
        return reply

    def _engine_seconds(self) -> float:
        engine = engine_for(self.name)
        stat = Path(f"/proc/{engine.process.pid}/stat")
        if not stat.exists():  # only Linux has it
            return time.perf_counter()
        user, system = stat.read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK") / engine.threads
