"""The messages that a model is sent: how many tokens they can be, and which to evict when that is too many."""

from collections.abc import Sequence

from msgspec import Struct

from edgewise.journal import records as r
from edgewise.journal.transcript import EVICTED, evict
from edgewise.models.model import Model
from edgewise.models.provider import Request, Setup
from edgewise.types.errors import UsageError
from edgewise.types.messages import PER_MESSAGE, Message, size_of, utf8_size


def setup_size(setup: Setup) -> int:
    cache = vars(setup)
    if "size" not in cache:
        cache["size"] = utf8_size(setup.instructions) + PER_MESSAGE * (1 + len(setup.tools))
        cache["size"] += len(r.encode([setup.tools, setup.output])) if setup.tools or setup.output else 0
    size: int = cache["size"]
    return size


class Block(Struct):
    """The messages added between two calls, which the provider counted as at least `tokens`."""

    start: int
    end: int
    tokens: int


class Window:
    """The provider's count stands for all that it has seen, and only what is new is bounded by its bytes."""

    def __init__(self, setup: Setup, history: Sequence[Message], prompt: Sequence[Message], priced: bool) -> None:
        self.messages = [*history, *prompt]
        self.request = Request(setup, self.messages)
        self._history, self._priced = len(history), priced
        self._media = [media for message in self.messages for media in message.media]
        self._size = setup_size(setup) + sum(map(size_of, self.messages))
        self._reasoning = 0  # tokens of reasoning that go back with their replies
        self._counted_by = ""
        self._counted = self._seen = self._new = 0  # the count, the messages that it covers, and the size of the rest
        self._blocks: list[Block] = []
        self.upto = self.dropped = 0

    def add(self, message: Message, reasoning: int = 0) -> None:
        self.messages.append(message)
        if self.request.messages is not self.messages:
            self.request.messages.append(message)
        size = size_of(message) + reasoning
        self._size += size
        self._new += size
        self._reasoning += reasoning

    def counted(self, model: str, tokens: int) -> None:
        """Take the provider's count of the messages so far."""
        if model != self._counted_by:
            self._blocks.clear()
        else:
            self._blocks.append(Block(self._seen, len(self.messages), tokens - self._counted))
        self._counted_by, self._counted, self._seen, self._new = model, tokens, len(self.messages), 0

    def bound(self, model: Model) -> int:
        counted = self._counted + self._new if model.name == self._counted_by else None
        if counted is not None and not (self.upto or self.dropped):
            return counted
        whole = self._size + model.overhead(self.request.setup)
        for media in self._media:
            if (tokens := model.media_tokens(media)) is None and self._priced:
                raise UsageError(
                    f"A dollar limit cannot hold: {model.name} states no bound on the tokens of {media.mime} input. "
                    "Give one with ew.Media(..., tokens=)."
                )
            whole += tokens or 0
        return whole if counted is None else min(whole, counted)

    def shrink(self, model: Model, target: int) -> bool:
        """Evict the oldest results, then the oldest exchanges of the history, down to `target` tokens if possible.

        The instructions, the task and the results that the model has not yet read always stay.
        """
        before = self._size
        turns = [index for index, message in enumerate(self.messages) if message.role == "assistant"]
        for start in turns:
            if start > self.upto and self.bound(model) > target:
                self.move(start, self.dropped)
        for start in range(self.dropped + 1, self._history + 1):
            if self.messages[start].role == "user" and self.bound(model) > target:
                self.move(max(self.upto, start), start)
        self.refresh()
        return self._size < before

    def move(self, upto: int, dropped: int) -> None:
        """Evict up to the given points, as `transcript.evict` does."""
        for message in self.messages[self.upto : upto]:
            if message.role == "tool" and len(message.text) > len(EVICTED):
                self._size -= utf8_size(message.text) - len(EVICTED)
                self._counted += len(EVICTED)
        while self._blocks and self._blocks[0].end <= upto:
            block = self._blocks.pop(0)
            if block.start >= self.upto:
                left = evict(self.messages[block.start : block.end], block.end, 0)
                self._counted -= max(0, block.tokens - sum(map(size_of, left)) - self._reasoning)
        self._size -= sum(map(size_of, evict(self.messages[self.dropped : dropped], dropped, 0)))
        self.upto, self.dropped = upto, dropped

    def refresh(self) -> None:
        self.request.messages, self.request.memo = evict(self.messages, self.upto, self.dropped), {}
