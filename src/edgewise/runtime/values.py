"""Clocks and chance, recorded so that a resumed flow sees what it saw before."""

import asyncio
import random as chance
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from msgspec import Raw, json

from edgewise.journal import records as r
from edgewise.runtime.gate.branch import CURRENT
from edgewise.runtime.limits import to_seconds


async def _recorded(name: str, draw: Callable[[], float]) -> float:
    branch = CURRENT.get()
    if branch is None:
        return draw()
    key, step = branch.take("value", name, b"null")
    if step and isinstance(step.outcome, r.Returned):
        return json.decode(step.outcome.value, type=float)
    branch.admit()
    value = draw()
    branch.run.log(r.Returned(key, r.now(), Raw(r.encode(value)), name, kind="value"))
    await branch.run.commit()
    return value


async def now() -> datetime:
    """The time in UTC."""
    return datetime.fromtimestamp(await _recorded("now", time.time), UTC)


async def random() -> float:
    """A number from 0 up to 1. Use it to seed `random.Random` for anything more."""
    return await _recorded("random", chance.random)


async def sleep(duration: float | timedelta) -> None:
    """Wait. A resumed run waits only for what is left. The time counts toward `Limits(seconds=)`."""
    left = await _recorded("sleep", lambda: time.time() + to_seconds(duration)) - time.time()
    if left > 0:
        if branch := CURRENT.get():
            branch.admit()
        await asyncio.sleep(left)
        if branch:
            await branch.run.commit()  # fails if another process has taken the run over meanwhile
