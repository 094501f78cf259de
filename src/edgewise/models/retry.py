"""Whether to try a model again, and when."""

import random

from edgewise.types.errors import ModelError, RateLimited

LONGEST_WAIT = 65.0  # seconds: a provider's one-minute window, and its rounding

_jitter = random.Random()  # its own, so that retries do not disturb a program that seeds `random`


def backoff(error: ModelError, tries: int) -> float | None:
    """The seconds to wait after `tries` failures, of which `error` is the last, or None to give up."""
    asked = error.retry_after
    if isinstance(error, RateLimited):
        most = 7 if asked is None else 10
    else:
        most = 4 if error.billable or error.status else 3
    if not error.retryable or tries >= most or (asked or 0) > LONGEST_WAIT:
        return None
    if asked is not None:
        return asked + _jitter.uniform(0, min(1.0, 0.1 * asked + 0.05 * tries))
    return 0.25 * 2.0**tries * _jitter.uniform(0.6, 1.2)
