"""A read that code could make, and where each of its arguments comes from."""

from typing import Literal

from msgspec import Struct

from edgewise.evals.shrink.values import Path

Slot = tuple[str | None, ...]  # an argument's name, and the keys to a value within it; None is a list's only item


class Source(Struct, frozen=True):
    """What a loop runs over.

    "message": the first message. "said": words of the user's that fit `pattern`. "call": the calls of `tool`.
    Within each such call, "each" and "keys": the collection at `path` in its result; "words": words of its text.
    """

    kind: Literal["message", "said", "call", "each", "keys", "words"]
    tool: str = ""
    path: Path = ()
    pattern: str = ""
    after: str = ""


class Origin(Struct, frozen=True):
    """Where an argument comes from: `path` within a loop's value, or, with no `source`, a constant.

    A call's `part` is its "args" or its "result". A phrase's is the index of one word.
    """

    source: Source | None
    path: Path = ()
    part: str | int = ""
    cast: Literal["", "as_int", "as_text"] = ""
    constant: str = ""  # as Python


class Lookup(Struct, frozen=True):
    """`trigger` is a call that must have come first. `guards` are conditions, as Python; `most` caps each loop."""

    tool: str
    args: tuple[tuple[Slot, Origin], ...]
    trigger: Source | None = None
    guards: tuple[str, ...] = ()
    most: int = 20
    note: str = ""

    @property
    def sources(self) -> list[Source]:
        """The loops, outermost first."""
        found = []
        for source in filter(None, [self.trigger, *(origin.source for _, origin in self.args)]):
            found += [Source("call", source.tool), source] if source.tool else [source]
        return list(dict.fromkeys(found))

    @property
    def variables(self) -> dict[Source, str]:
        names: dict[Source, str] = {}
        for source in self.sources:
            base = {"message": "text", "said": "word", "words": "word", "call": "call"}.get(source.kind, "item")
            base = "last" if source == self.trigger else base
            taken = sum(name.startswith(base) for name in names.values())
            names[source] = f"{base}{taken + 1}" if taken else base
        return names
