"""Reading the times that providers put in headers and error messages."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d{1,15}(?:\.\d+)?) ?(ms|millisec|[smhd])[a-z]*"
_ADVICE = re.compile(rf'(?:try again in|retry (?:in|after)|"retrydelay": ?") ?((?:{_PART})+)')


def seconds_until(value: str, sent: str | None = None) -> float | None:
    """Read seconds, a duration such as "6m0s", a Unix time, an HTTP date or an RFC 3339 time.

    `sent` is the reply's Date header. Dates are counted from it, since the two clocks may differ.
    """
    value = value.strip()
    if re.fullmatch(r"\d+(\.\d+)?", value):
        number = float(value)
        return number if number < 1e9 else max(0.0, (number / 1000 if number > 1e12 else number) - time.time())
    if re.fullmatch(f"(?:{_PART})+", value):
        return sum(float(number) * _UNITS.get(unit, 0.001) for number, unit in re.findall(_PART, value))
    if (moment := _timestamp(value)) is None:
        return None
    return max(0.0, moment - (_timestamp(sent or "") or time.time()))


def retry_after(headers: Mapping[str, str], body: str) -> float | None:
    """The seconds that a refusal asks us to wait, in whichever way it says so."""
    for name in ("retry-after-ms", "x-ms-retry-after-ms"):
        if (wait := seconds_until(f"{headers.get(name, '')}ms")) is not None:
            return wait
    if (wait := seconds_until(headers.get("retry-after", ""), headers.get("date"))) is not None:
        return wait
    if advice := _ADVICE.search(body.lower()):
        return seconds_until(advice[1])
    resets = [
        seconds_until(headers.get(f"x-ratelimit-reset{unit}", ""))
        for unit in ("", "-requests", "-tokens")
        if headers.get(f"x-ratelimit-remaining{unit}") == "0"
    ]
    return max((wait for wait in resets if wait is not None), default=None)


def _timestamp(value: str) -> float | None:
    from email.utils import parsedate_to_datetime  # here, to keep 4 ms out of `import edgewise`

    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError, OverflowError):
            moment = parse(value)
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return None
