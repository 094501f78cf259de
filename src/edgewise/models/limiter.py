"""Keeps all the runs in a process under one model's rate limits, whether stated or learned from its replies."""

import asyncio
import math
import threading
from collections.abc import Mapping
from time import monotonic
from typing import ClassVar, Protocol

from msgspec import Struct
from msgspec.json import encode

from edgewise._loop import PerLoop
from edgewise.models.headers import seconds_until
from edgewise.models.provider import Request
from edgewise.models.retry import LONGEST_WAIT
from edgewise.types.errors import ModelError, RateLimited
from edgewise.types.messages import Tokens

MARGIN = 0.03  # of a limit is left unused, since requests reach a server out of order
DOUBT = 0.5  # of the tokens in flight is also left unused, since they are only estimates
THAW = 2.0  # seconds in which a window is taken to fill, once its reset time has come
COLD_BURST, COLD_RATE = 8, 100.0  # requests at once, then per second, until a first reply shows the limits
FRAME, MEDIA = 64, 5000  # bytes that stand for the wrapping of a message, and for an image
CROWD = 4  # with this many callers, a 429 that names no limit slows them all

# What a bucket counts, as weights on (requests, input tokens, output tokens).
Weights = tuple[int, int, int]
REQUESTS, TOKENS, INPUT, OUTPUT = (1, 0, 0), (0, 1, 1), (0, 1, 0), (0, 0, 1)

_HEADERS = [
    (weights, pattern.format("remaining"), pattern.format("limit"), pattern.format("reset"))
    for pattern, weights in {
        "x-ratelimit-{}-requests": REQUESTS,
        "x-ratelimit-{}-tokens": TOKENS,
        "anthropic-ratelimit-requests-{}": REQUESTS,
        "anthropic-ratelimit-input-tokens-{}": INPUT,
        "anthropic-ratelimit-output-tokens-{}": OUTPUT,
    }.items()
]


class Ticket(Struct):
    """One admitted request. The transport sets `headers` when they arrive."""

    at: float
    input: float  # tokens, as estimated
    output: float
    totals: tuple[int, float, float]  # all that was admitted up to and including this request
    headers: Mapping[str, str] | None = None


class SharedBuckets(Protocol):
    async def take(self, name: str, cost: float, owed: float, size: float) -> float:
        """Take `cost` from a bucket of all processes, or give the time until it fits. `owed` is taken either way.

        Each amount is in the seconds that the bucket needs to refill it.
        """


class Bucket:
    """Holds up to `size`, and refills at `rate` a second."""

    def __init__(self, weights: Weights, size: float, rate: float) -> None:
        self.weights, self.size, self.rate = weights, size, rate
        self.level, self.at = size, monotonic()
        self.owed = 0.0  # by how much the estimates were short, since the shared bucket was last told
        self.synced = 0  # the number of the request whose headers last set the level
        self.windowed = -math.inf  # when the server last showed that it refills all at once, not evenly
        self.frozen = False  # nothing comes back until `at`

    def weigh(self, requests: float, input: float, output: float) -> float:
        return self.weights[0] * requests + self.weights[1] * input + self.weights[2] * output

    def delay(self, now: float, input: float, output: float) -> float:
        rate = self.size / THAW if self.frozen else self.rate
        if now > self.at:
            self.level, self.at = min(self.size, self.level + (now - self.at) * rate), now
        short = min(self.weigh(1, input, output) + MARGIN * self.size, self.size) - self.level
        return short / rate + self.at - now if short > 0 else 0

    def sync(self, at: float, size: int, left: int, reset: float | None) -> None:
        """Take the state that a server reported at the time `at`. It would be full again `reset` seconds later."""
        self.size, self.rate, self.level, self.at, self.frozen = size, size / 60, left, at, False
        if reset is None:
            return
        if reset > LONGEST_WAIT:  # a limit by the day
            self.rate = (size - left) / reset if left < size / 2 else self.rate
            return
        if reset > (size - left) / self.rate + 2:  # resets are often rounded up to a second
            self.windowed = at
        if at < self.windowed + 600:
            self.at, self.frozen = at + reset, True


class Limiter:
    """Admits requests in order of arrival, as fast as every bucket allows."""

    shared: ClassVar[SharedBuckets | None] = None  # set in a worker

    def __init__(self, *, cold: bool) -> None:
        self.name = ""  # under which other processes know it
        self._stated: dict[Weights, Bucket] = {}
        self._learned: dict[str, Bucket] = {}
        self._pace = Bucket(REQUESTS, COLD_BURST, COLD_RATE) if cold else None
        self._cold = cold
        self._totals = (0, 0.0, 0.0)
        self._flying = self._waiting = self._measured = 0
        self._afloat = 0.0, 0.0  # the input and output tokens of the requests in flight
        self._paused_until = -math.inf
        self._strikes = 0  # pauses since the last success
        self._proven = 0.0  # requests a second that were being served when the last spell of 429s began
        self._since, self._served = monotonic(), 0  # requests that were not refused, in the recent past
        self._density = 0.3  # input tokens for each byte of a request
        self._typical: float | None = None  # output tokens
        self._charges_cap: bool | None = None  # whether the server counts the output cap, as OpenAI does
        self._queue = PerLoop(asyncio.Lock)
        self._lock = threading.Lock()  # loops in several threads share one limiter

    def state(self, rpm: float | None, tpm: float | None) -> None:
        for weights, limit in ((REQUESTS, rpm), (TOKENS, tpm)):
            if limit and (weights not in self._stated or self._stated[weights].size != limit):
                self._stated[weights] = Bucket(weights, limit, limit / 60)

    def admit(self, request: Request) -> Ticket | None:
        """A ticket, if the request need not wait."""
        found = None if self._waiting or (self.shared and (self._stated or self._learned)) else self._take(request)
        return found if isinstance(found, Ticket) else None

    async def wait(self, request: Request) -> Ticket:
        self._waiting += 1
        try:
            async with self._queue.get():
                if self.shared:
                    await self._wait_with_others(self.shared, request)
                while not isinstance(found := self._take(request), Ticket):
                    await asyncio.sleep(min(found, 0.05))  # a reply may make room sooner
                return found
        finally:
            self._waiting -= 1

    async def _wait_with_others(self, shared: SharedBuckets, request: Request) -> None:
        for bucket in [*self._stated.values(), *self._learned.values()]:
            name = f"{self.name} {bucket.weights} {bucket.size} {bucket in self._stated.values()}"
            room = bucket.size * (1 - MARGIN) / bucket.rate
            while room < LONGEST_WAIT:  # a limit by the day is left to the server
                cost, owed, bucket.owed = bucket.weigh(1, *self._estimate(request)), bucket.owed, 0
                if not (delay := await shared.take(name, min(cost / bucket.rate, room), owed / bucket.rate, room)):
                    break
                await asyncio.sleep(min(delay, 0.25))

    def _estimate(self, request: Request) -> tuple[float, float]:
        typical = request.max_tokens if self._typical is None or self._charges_cap else self._typical
        return _size(request) * self._density, min(request.max_tokens, typical)

    def settle(self, ticket: Ticket, request: Request, outcome: Tokens | ModelError | None) -> None:
        """Learn from how a request ended. `outcome` is None where that, or its usage, is unknown."""
        with self._lock:
            self._flying -= 1
            self._afloat = self._afloat[0] - ticket.input, self._afloat[1] - ticket.output
            if ticket.headers is not None:
                if self._cold:
                    self._cold, self._pace = False, None
                self._learn(ticket, ticket.headers)
            if isinstance(outcome, RateLimited):
                self._slow_down(ticket, outcome.retry_after)
            elif isinstance(outcome, ModelError):
                if not outcome.billable:
                    self._refund(ticket.input, ticket.output)
            else:
                self._speed_up(ticket)
                if outcome is not None and (self._stated or self._learned):
                    self._calibrate(ticket, request, outcome)

    def _take(self, request: Request) -> Ticket | float:
        """A ticket, or the seconds until there may be one."""
        with self._lock:
            now = monotonic()
            if now < self._paused_until:
                return self._paused_until - now
            input, output = self._estimate(request)
            if self._stated or self._learned or self._pace:
                buckets = [*self._stated.values(), *self._learned.values(), *filter(None, [self._pace])]
                for bucket in buckets:
                    delay = bucket.delay(now, input + DOUBT * self._afloat[0], output + DOUBT * self._afloat[1])
                    # A limit by the day is not waited out: the server's refusal says more than a hang would.
                    if delay > 0 and not (bucket.synced and delay > LONGEST_WAIT and not self._flying):
                        return delay
                for bucket in buckets:
                    bucket.level -= bucket.weigh(1, input, output)
            self._flying, self._served = self._flying + 1, self._served + 1
            self._afloat = self._afloat[0] + input, self._afloat[1] + output
            totals = self._totals
            self._totals = totals = (totals[0] + 1, totals[1] + input, totals[2] + output)
            return Ticket(now, input, output, totals)

    def _learn(self, ticket: Ticket, headers: Mapping[str, str]) -> None:
        for weights, remaining, limit, reset in _HEADERS:
            if remaining not in headers:
                continue
            try:
                left, size = int(headers[remaining]), int(headers.get(limit, ""))
            except ValueError:
                continue
            if not 0 <= left <= size < 1e15 or not size:
                continue
            bucket = self._learned.get(limit) or self._learned.setdefault(limit, Bucket(weights, size, size / 60))
            if ticket.totals[0] < bucket.synced:
                continue
            bucket.sync(ticket.at, size, left, seconds_until(headers.get(reset, ""), headers.get("date")))
            # The headers describe the moment when this request arrived, so later requests come off.
            later = bucket.weigh(*(now - then for now, then in zip(self._totals, ticket.totals, strict=True)))
            bucket.level, bucket.synced = left - later, ticket.totals[0]
            if weights is TOKENS and ticket.totals[0] <= COLD_BURST and self._charges_cap is not False:
                self._charges_cap = size - left >= ticket.output

    def _calibrate(self, ticket: Ticket, request: Request, tokens: Tokens) -> None:
        self._measured += 1
        weight = max(0.1, 1 / self._measured)
        self._typical = (1 - weight) * (self._typical or 0) + weight * tokens.output
        self._density += weight * (tokens.input / _size(request) - self._density)
        self._refund(ticket.input - tokens.input, 0 if self._charges_cap else ticket.output - tokens.output)

    def _refund(self, input: float, output: float) -> None:
        for bucket in self._stated.values():
            bucket.level += bucket.weigh(0, input, output)
        for bucket in (*self._stated.values(), *self._learned.values()) if self.shared else ():
            bucket.owed -= bucket.weigh(0, input, output)

    def _speed_up(self, ticket: Ticket) -> None:
        if calm := ticket.at > self._since + 60:  # a minute with no 429
            self._since, self._served = ticket.at, 0
        self._strikes = 0
        if self._pace and not self._cold:
            self._pace.rate *= 2 if calm else 1.01 if self._served > 100 else 1.003
            if self._pace.rate < self._proven:  # a spell in which all was refused says little about the usual limit
                self._pace.rate = min(self._pace.rate * 1.3, self._proven)
            if self._pace.rate > 10 * COLD_RATE:
                self._pace = None

    def _slow_down(self, ticket: Ticket, asked: float | None) -> None:
        now = monotonic()
        self._refund(ticket.input, ticket.output)
        crowded = self._flying + self._waiting >= CROWD or self._pace is not None
        if (asked or 0) > LONGEST_WAIT or (asked is None and not crowded):
            return
        if first := now >= self._paused_until:
            self._strikes += 1
            # A stated limit sets the pace, unless it has been passed twice in a minute and so must be wrong.
            trusted = self._learned or (self._stated and now > self._paused_until + 60)
            if crowded and not trusted:
                self._pace = Bucket(REQUESTS, 1, max(0.5, 0.95 * (self._served - 1) / max(1.0, now - self._since)))
                self._proven = self._pace.rate if self._strikes == 1 else self._proven
        pause = min(0.25 * 2.0 ** min(self._strikes, 8), 8.0) if asked is None else asked
        self._paused_until = max(self._paused_until, now + pause)
        if first:
            self._since, self._served = now, 0
        for bucket in self._stated.values() if crowded else ():
            bucket.level, bucket.at = 0, self._paused_until  # saving up in the pause would end it with a burst


def _size(request: Request) -> int:
    """About the bytes that a request is sent as. Its `input_bound` is no guide: that is tighter on later turns."""
    setup, messages = request.setup, request.messages
    if (known := vars(setup).get("bytes")) is None:
        known = vars(setup)["bytes"] = len(encode([setup.tools, setup.output])) + len(setup.instructions) + FRAME
    seen, size = request.memo.get("bytes", (0, 0))
    for message in messages[seen:]:
        size += FRAME + len(message.text) + MEDIA * len(message.media)
        for call in message.calls:
            size += FRAME + len(call.arguments)
    request.memo["bytes"] = len(messages), size
    return int(known + size)
