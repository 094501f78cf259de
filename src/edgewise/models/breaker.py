"""Stops calling an endpoint that keeps failing, for a while."""

from time import monotonic

from edgewise.types.errors import ModelError, ReplyLost, Unavailable

FAILURES = 8  # in a row; more than one turn's attempts, so that one bad request cannot open the breaker
FIRST_REST = 2.0  # seconds
LONGEST_REST = 30.0


class Breaker:
    """Opens after `FAILURES` faults in a row. After a rest, a success closes it and a fault doubles the rest."""

    def __init__(self) -> None:
        self.failures = 0
        self._rest = self._until = 0.0
        self._cause = ""

    def check(self, *, patient: bool) -> None:
        """Raise while it is open. A `patient` caller, which has no fallback, is told when to come back."""
        if self.failures >= FAILURES and (left := self._until - monotonic()) > 0:
            message = f"not called for {left:.0f} s, after {self.failures} failures in a row. The last: {self._cause}"
            raise Unavailable(message, retryable=patient, retry_after=left)

    def record(self, error: ModelError) -> None:
        if not isinstance(error, Unavailable | ReplyLost):
            self.failures = 0
            return
        self.failures += 1
        self._cause = str(error)
        if self.failures == FAILURES:
            self._open(FIRST_REST)
        elif self.failures > FAILURES and monotonic() >= self._until:
            self._open(min(2 * self._rest, LONGEST_REST))

    def _open(self, rest: float) -> None:
        self._rest, self._until = rest, monotonic() + rest
