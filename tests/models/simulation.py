"""A limiter against a provider with a token limit, on a clock that skips ahead, so that minutes take a moment."""

import asyncio
import math
import random
import selectors
from collections import deque

from edgewise.models import limiter, retry
from edgewise.models.provider import Request, Setup
from edgewise.types.errors import RateLimited
from edgewise.types.messages import Message, Tokens


class SkippingLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        loop = self

        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                loop.now += (timeout or 0) + 1e-6  # so that a tiny wait is not lost to rounding
                return super().select(0)

        loop.now = 1000.0
        super().__init__(Selector())

    def time(self):
        return self.now


class Allowance:
    """`window` is "bucket" (refills evenly), "fixed" (refills each period) or "sliding" (counts the last period)."""

    def __init__(self, limit, window, period=60):
        self.limit, self.window, self.period = limit, window, period
        self.first = self.now = None
        self.level, self.spent = float(limit), deque()

    def advance(self, now):
        if self.first is None:
            self.first = self.now = now
        if self.window == "bucket":
            self.level = min(self.limit, self.level + (now - self.now) * self.limit / self.period)
        while self.spent and self.spent[0][0] <= now:
            self.level += self.spent.popleft()[1]
        self.now = now

    def take(self, cost):
        if cost > self.level:
            return False
        self.level -= cost
        if self.window != "bucket":
            elapsed = (self.now - self.first) % self.period if self.window == "fixed" else 0
            self.spent.append((self.now + self.period - elapsed, cost))
        return True

    def seconds_until(self, level):
        if self.window == "bucket":
            return (level - self.level) * self.period / self.limit
        freed = self.level
        for when, cost in self.spent:
            if (freed := freed + cost) >= level:
                return when - self.now
        return 0

    def headers(self):
        reset = f"{self.seconds_until(self.limit):.3f}s"
        values = {"limit": self.limit, "remaining": int(self.level), "reset": reset}
        return {f"x-ratelimit-{name}-tokens": str(value) for name, value in values.items()}

    def share(self, charged, last):
        """`charged` as a share of the most that any client could have been charged by the time `last`."""
        periods = (last - self.first) / self.period
        if self.window == "bucket":
            return charged / (self.limit * (1 + periods))
        return charged / max(charged, self.limit * periods)  # the last period ran out of work, not of tokens


def simulate(monkeypatch, allowance, told, charge="usage", turns=3, seed=0):
    """200 runs at once. Gives how many finished, the share of the limit used, and the share of requests rejected."""
    rng, loop, log = random.Random(seed), SkippingLoop(), []
    monkeypatch.setattr(limiter, "monotonic", loop.time)
    monkeypatch.setattr(retry, "_jitter", rng)
    gate = limiter.Limiter(cold=True)
    gate.state(None, allowance.limit if told == "tpm" else None)

    async def attempt(request):
        ticket = gate.admit(request) or await gate.wait(request)
        await asyncio.sleep(rng.uniform(0.002, 0.02))
        allowance.advance(loop.time())
        tokens = Tokens(60 + sum(15 + len(message.text) // 4 for message in request.messages), rng.randint(20, 120))
        cost = tokens.input + (request.max_tokens if charge == "cap" else tokens.output)
        taken = allowance.take(cost)
        log.append((loop.time(), cost * taken))
        ticket.headers = allowance.headers() if told == "headers" else {}
        outcome = tokens if taken else RateLimited(retry_after=math.ceil(allowance.seconds_until(cost)))
        await asyncio.sleep(rng.uniform(0.2, 1.0) if taken else 0.01)
        gate.settle(ticket, request, outcome)
        return outcome

    async def run():
        request = Request(Setup("Be brief."), [Message("user", "Sum up the report.")], max_tokens=4096)
        for _ in range(turns):
            tries = 0
            while isinstance(outcome := await attempt(request), RateLimited):
                if (wait := retry.backoff(outcome, tries := tries + 1)) is None:
                    return False
                await asyncio.sleep(wait)
            request.messages.append(Message("tool", "Sales rose. " * rng.randint(10, 70)))
        return True

    async def main():
        return await asyncio.gather(*(run() for _ in range(200)))

    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        finished = sum(runner.run(main()))
    used = allowance.share(sum(cost for _, cost in log), log[-1][0])
    return finished, used, sum(not cost for _, cost in log) / len(log)
