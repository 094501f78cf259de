"""Stores an exception as JSON, without secrets, and brings it back."""

from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

from edgewise.journal.records import Failure
from edgewise.runtime.typed.shapes import explain
from edgewise.types import errors

MASK = "**********"  # what pydantic writes in place of a secret
_QUOTED_MASK = f'"{MASK}"'.encode()
_DETAILS = (
    *("limit", "scope", "tool", "reason", "rule", "status", "failures", "fields", "recorded", "current", "branch"),
    *("retryable", "retry_after"),  # a worker's caller has only the stored error to go by
)


def secrets_in(value: Any, depth: int = 6, seen: set[int] | None = None) -> Iterator[str]:
    """The values of the `SecretStr`s and their kin within `value`."""
    seen = set() if seen is None else seen
    if depth < 0 or id(value) in seen or isinstance(value, str | bytes | int | float | type | ModuleType):
        return
    seen.add(id(value))
    if hasattr(type(value), "get_secret_value"):
        secret = value.get_secret_value()
        yield secret.decode(errors="replace") if isinstance(secret, bytes) else str(secret)
        return
    if isinstance(value, Mapping):
        parts = list(value.values())
    elif isinstance(value, list | tuple | set | frozenset):
        parts = list(value)
    else:
        slots = [getattr(value, name, None) for name in getattr(type(value), "__slots__", ())]
        parts = [*getattr(value, "__dict__", {}).values(), *slots]
    for part in parts:
        yield from secrets_in(part, depth - 1, seen)


def is_masked(data: bytes, value: Any) -> bool:
    """Whether `data`, the JSON of `value`, has lost a secret."""
    return _QUOTED_MASK in data and any(secrets_in(value))


def describe(error: BaseException, *near: Any) -> str:
    """One line about an exception: no traceback, and none of the secrets that are found in `near`."""
    from pydantic import ValidationError

    text = explain(error) if isinstance(error, ValidationError) else str(error)
    if not isinstance(error, errors.EdgewiseError):
        text = f"{type(error).__name__}: {text}" if text else type(error).__name__
    for secret in filter(None, secrets_in(near)):
        text = text.replace(secret, MASK)
    return text[:4000].encode(errors="replace").decode()


def to_failure(error: BaseException, *near: Any) -> Failure:
    ours = vars(error) if isinstance(error, errors.EdgewiseError) else {}
    return Failure(
        type(error).__name__, describe(error, *near), {name: ours[name] for name in _DETAILS if name in ours}
    )


def from_failure(failure: Failure) -> errors.EdgewiseError:
    kind = getattr(errors, failure.type, None)
    known = isinstance(kind, type) and issubclass(kind, errors.EdgewiseError)
    error: errors.EdgewiseError = (kind if kind and known else errors.EdgewiseError)(failure.message, **failure.details)
    return error
