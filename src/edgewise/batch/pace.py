"""How many rows run at once. The model's limiter spaces the calls; this keeps a queue from building up behind it."""

import math
from time import monotonic

FIRST, MOST = 8, 128
SLOW = 10.0  # seconds; rows that take less are not worth slowing down for


class Pace:
    """Doubles with each round of rows. Halves when the provider pushes back, and falls while rows get slower."""

    def __init__(self, most: int | None) -> None:
        self._most = most or MOST
        self.width: float = most or FIRST
        self._cut = -math.inf
        self._typical: float | None = None  # seconds a row
        self._best = math.inf

    def finished(self, seconds: float) -> None:
        self._typical = seconds if self._typical is None else 0.8 * self._typical + 0.2 * seconds
        self._best = min(self._best, self._typical)
        if self._typical > max(SLOW, 3 * self._best):  # the server queues them, so more would only time out
            self.width = min(self.width, max(FIRST, self.width - 1))
        else:
            self.width = min(self._most, self.width + (1 if self._cut < 0 else 1 / math.sqrt(self.width)))

    def pushed_back(self) -> None:
        """One burst of refusals halves it only once."""
        if (now := monotonic()) - self._cut > max(1.0, self._typical or 0):
            self._cut, self.width = now, max(1.0, self.width / 2)
