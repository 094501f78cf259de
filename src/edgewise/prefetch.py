"""What a prefetch function is written with: it looks at an agent's conversation, and names the reads to make next.

    def prefetch(seen: Seen) -> Iterator[Read]:
        for call in seen.calls("list_orders"):
            for item in each(call.result, "orders")[:5]:
                yield "get_order", {"id": at(item, "id")}

`edgewise shrink` writes such functions, and `ew.Agent(prefetch=)` runs one before each model call.
Data of another shape than expected is no error here: it gives no read, and the model decides as it did before.
"""

import ast
import re
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from types import EllipsisType
from typing import Any

from msgspec import DecodeError, json

from edgewise.journal.transcript import EMPTY, show
from edgewise.types.errors import UsageError

__all__ = [
    "MISSING",
    "Call",
    "Prefetch",
    "Read",
    "Seen",
    "as_int",
    "as_text",
    "at",
    "each",
    "keys",
    "pending",
    "words",
]

Read = tuple[str, dict[str, Any]]
Prefetch = Callable[["Seen"], Iterable[Read]]
Key = tuple[str, bytes]

MISSING: Any = type("Missing", (), {"__repr__": lambda _: "MISSING"})()  # a read with such an argument is not made
MAX_READS = 32  # between two model calls

_SHOWN_EMPTY = {show(data): json.decode(data) for data in EMPTY}
_ERROR = re.compile(r"\s*[\"<(]?(?:\w*error|\w*exception|traceback)\b", re.IGNORECASE)
_ABOUT_AN_ERROR = re.compile(r"error|status|code|message|reason|detail|hint|type|success|^ok$|request|time|retry", re.I)
_PRINTED = re.compile(r"\[?\{'|\['")  # how str() of a dict or a list starts
_MAX_PRINTED = 200_000  # characters; Python's parser takes far more memory than the text
_encode = json.Encoder(order="sorted").encode


def key_of(name: str, args: Any) -> Key:
    """What makes two calls the same call."""
    return name, _encode(args)


class Call:
    """A tool call, and its result as the model read it."""

    def __init__(self, name: str, args: dict[str, Any], text: str, failed: bool = False) -> None:
        self.name, self.args, self.text, self._failed = name, args, text, failed
        self.key = key_of(name, args)

    @cached_property
    def result(self) -> Any:
        """The object, list or string that the text holds, as JSON or as Python prints it, or else the text."""
        if self.text in _SHOWN_EMPTY:
            return _SHOWN_EMPTY[self.text]
        try:
            data = _decoded(self.text)
        except RecursionError:
            data = None
        return data if isinstance(data, dict | list | str) else self.text.strip()

    @cached_property
    def ok(self) -> bool:
        """False if the call failed, or if its result reports an error as most frameworks do."""
        if self._failed or _ERROR.match(self.text[:80]):
            return False
        has_field = '"error"' in self.text or "'error'" in self.text
        if not (has_field and isinstance(self.result, dict) and self.result.get("error")):
            return True
        # Beside data of its own, the error is part of a record: that of a failed job, say.
        asked = self.args.values()
        return any(
            value and value not in asked and not _ABOUT_AN_ERROR.search(name) for name, value in self.result.items()
        )


def _decoded(text: str) -> Any:
    """None if the text holds no data."""
    try:
        data = json.decode(text)
    except DecodeError:
        if not _PRINTED.match(text) or len(text) > _MAX_PRINTED:
            return None
        try:
            return json.decode(json.encode(ast.literal_eval(text)))
        except (ValueError, SyntaxError, TypeError, MemoryError):
            return None
    return _opened(data) if '"{' in text or '"[' in text else data


def _opened(data: Any) -> Any:
    """With the data in place of each string that holds some, as the body of an HTTP or MCP reply does."""
    if isinstance(data, dict):
        return {name: _opened(value) for name, value in data.items()}
    if isinstance(data, list):
        return [_opened(item) for item in data]
    return (_decoded(data) or data) if isinstance(data, str) and data.startswith(("{", "[")) else data


class Seen:
    """A conversation so far. `texts` are the user's messages, oldest first."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.made: set[Key] = set()
        self._calls: dict[str, list[Call]] = {}
        self._said: dict[tuple[str, str], tuple[int, list[str]]] = {}

    def add(self, event: str | Call) -> None:
        """Take in a message of the user's, or a finished call."""
        if isinstance(event, str):
            self.texts.append(event)
            return
        self.made.add(event.key)
        if event.ok:
            self._calls.setdefault(event.name, []).append(event)

    def calls(self, tool: str) -> list[Call]:
        """The calls of `tool` that succeeded, oldest first."""
        return self._calls.get(tool, [])

    def said(self, pattern: str, after: str = "") -> list[str]:
        """The `words` of the user's messages, those of the latest message first."""
        read, found = self._said.get((pattern, after), (0, []))
        if read < len(self.texts):
            new = [word for text in reversed(self.texts[read:]) for word in words(text, pattern, after)]
            found = list(dict.fromkeys(new + found))
            self._said[pattern, after] = len(self.texts), found
        return found


def words(text: str, pattern: str, after: str = "") -> list[str]:
    """Each distinct match of `pattern` that is not part of a longer word, and that follows the word `after`."""
    return list(dict.fromkeys(found[1] for found in _whole(pattern, after).finditer(text)))


@lru_cache(maxsize=1024)
def _whole(pattern: str, after: str) -> re.Pattern[str]:
    lead = rf"\b(?i:{re.escape(after)})\W{{1,4}}?" if after else ""
    # "12" is no word of "AB-12", "12.50" or "12@shop", but it is one of "Refund 12."
    # A very long word is passed over, because a pattern could backtrack in it for minutes.
    return re.compile(rf"{lead}(?<!\w)(?<!\w[-.@/])(?!\w{{200}})({pattern})(?![-.@/]?\w)")


def at(data: Any, *path: str) -> Any:
    """The value under these keys, or `MISSING` if there is none or it is null."""
    for name in path:
        data = data.get(name) if isinstance(data, dict) else None
    return MISSING if data is None else data


def each(data: Any, *path: str | EllipsisType) -> list[Any]:
    """The items of the list, or the values of the object, at `path`. In a path, `...` stands for every item."""
    return [item for part in _reach(data, path) for item in _items(part)]


def keys(data: Any, *path: str | EllipsisType) -> list[str]:
    """The keys of the object at `path`."""
    return [name for part in _reach(data, path) if isinstance(part, dict) for name in part]


def _reach(data: Any, path: Iterable[str | EllipsisType]) -> list[Any]:
    parts = [data]
    for step in path:
        parts = [at(p, step) for p in parts] if isinstance(step, str) else [item for p in parts for item in _items(p)]
    return parts


def _items(data: Any) -> Iterable[Any]:
    return data if isinstance(data, list) else data.values() if isinstance(data, dict) else ()


def as_int(value: Any) -> Any:
    return int(value) if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,30}", value) else MISSING


def as_text(value: Any) -> Any:
    return str(value) if type(value) is int else MISSING


def pending(prefetch: Prefetch, seen: Seen) -> list[Read]:
    """The reads that `prefetch` names and that have not been made. Make them, add them to `seen`, and ask again."""
    found: dict[Key, Read] = {}
    for read in prefetch(seen):
        if not (isinstance(read, tuple) and len(read) == 2 and isinstance(read[0], str) and isinstance(read[1], dict)):
            raise UsageError(f"A prefetch function yields a tool's name and a dict of arguments, not {read!r}.")
        if is_whole(read[1]) and (key := key_of(*read)) not in seen.made:
            found[key] = read
    return list(found.values())


def is_whole(args: dict[str, Any] | list[Any]) -> bool:
    for value in _items(args):  # noqa: SIM110 (hot: a generator is slower)
        if value is MISSING or (type(value) in (list, dict) and not is_whole(value)):
            return False
    return True
