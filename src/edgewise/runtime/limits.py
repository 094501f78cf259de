"""Limits, and the meters that count spend and reservations against them."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Protocol

from edgewise.types.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The most that a scope may use. Where scopes nest, every limit holds.

    `turns` is per agent call and the token limits are per model call. The rest cover the scope and all that it
    encloses. `seconds` does not count time spent waiting for a person.
    """

    usd: float | None = None
    calls: int | None = None
    turns: int | None = None
    tool_calls: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        for name, value in self.stated().items():
            kind = (int, float) if name in ("usd", "seconds") else int
            least = 1 if name.endswith("tokens") else 0
            if isinstance(value, bool) or not isinstance(value, kind) or not least <= value < math.inf:
                wanted = "a whole number" if kind is int else "a finite number"
                raise UsageError(f"Limits({name}={value!r}) must be {wanted} of at least {least}.")

    def stated(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if value is not None}

    @classmethod
    def of(cls, stated: dict[str, float]) -> "Limits":
        """The limits that `stated` gave, in which whole numbers may have become floats."""
        typed = {name: value if name in ("usd", "seconds") else int(value) for name, value in stated.items()}
        return cls(**typed)  # type: ignore[arg-type]

    def __and__(self, other: "Limits | None") -> "Limits":
        """The tighter of each pair."""
        if other is None:
            return self
        mine, theirs = self.stated(), other.stated()
        tighter = mine | theirs | {name: min(mine[name], theirs[name]) for name in mine.keys() & theirs.keys()}
        return Limits.of(tighter)


NO_LIMITS = Limits()


def as_limits(given: object) -> Limits:
    if not isinstance(given, Limits | None):
        raise UsageError(f"limits= takes an ew.Limits, such as ew.Limits(usd=0.05), not {given!r}.")
    return given or NO_LIMITS


def to_seconds(duration: float | timedelta) -> float:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not (isinstance(seconds, int | float) and math.isfinite(seconds)):
        raise UsageError(f"A duration is a finite number of seconds or a timedelta, not {duration!r}.")
    return seconds


class Pool(Protocol):
    """A dollar limit that several processes draw on."""

    async def hold(self, usd: float) -> "Callable[[float], None] | Meter":
        """Reserve `usd`, waiting for calls in flight if need be, and return what settles it at the amount used.

        If it cannot fit, return a meter of what is left instead.
        """


class Meter:
    """Counts one limit. `held` is reserved by the `flying` calls, and `used` is settled."""

    __slots__ = ("_waiters", "flying", "held", "limit", "name", "owner", "pool", "scope", "used")

    def __init__(self, name: str, limit: float, owner: str, scope: str = "", used: float = 0) -> None:
        self.name, self.limit, self.owner, self.scope, self.used = name, limit, owner, scope, used
        self.held: float = 0
        self.flying = 0
        self.pool: Pool | None = None
        self._waiters: list[asyncio.Future[None]] = []

    @property
    def room(self) -> float:
        return self.limit - self.used - self.held

    def hold(self, amount: float) -> None:
        self.held += amount
        self.flying += 1

    def settle(self, held: float, used: float) -> None:
        self.flying -= 1
        self.held = self.held - held if self.flying else 0
        self.used = round(self.used + used, 12)
        if self._waiters:
            waiters, self._waiters = self._waiters, []
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)

    async def settled(self) -> None:
        """Wait for the next call in flight to settle, if there is one."""
        if self.flying:
            self._waiters.append(asyncio.get_running_loop().create_future())
            await self._waiters[-1]
