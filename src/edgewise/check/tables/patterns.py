"""The two kinds of entry in `check`'s tables of names."""

import re
from collections.abc import Callable
from functools import cached_property, lru_cache

Matcher = Callable[[str], re.Match[str] | None]


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


class Pattern:
    """For short text that comes up again and again. It is compiled at first use, and remembers its answers."""

    def __init__(self, pattern: str, flags: int = 0) -> None:
        self.pattern, self._flags = pattern, flags

    @cached_property
    def search(self) -> Matcher:
        return lru_cache(4096)(re.compile(self.pattern, self._flags).search)

    @cached_property
    def match(self) -> Matcher:
        return lru_cache(4096)(re.compile(self.pattern, self._flags).match)
