"""Notices an agent that has stopped learning, long before its turns run out."""

from edgewise.journal.transcript import EMPTY

WARN_AFTER = 2  # turns in a row that brought nothing new
STOP_AFTER = 4
WARNING = (
    "Your recent tool calls brought nothing new: they failed, or repeated earlier results, or found nothing. "
    "Try a different approach or answer with what you have. If this goes on, you will be stopped."
)


class Progress:
    def __init__(self) -> None:
        self.stale = 0
        self.last = ""  # what the model was last told about a call that did not work
        self._seen: set[tuple[str, int]] = set()
        self._learned = False

    def observe(self, name: str, args: bytes, result: bytes, wrote: bool) -> None:
        """A read is news if its result is. A write is news if its arguments are, unless it came back empty-handed."""
        if result in EMPTY and not (wrote and result == b"null"):
            return
        fact = name, hash((args, result) if wrote else result)
        if fact not in self._seen:
            self._seen.add(fact)
            self._learned = True

    def end_turn(self) -> None:
        self.stale, self.last = (0, "") if self._learned else (self.stale + 1, self.last)
        self._learned = False
