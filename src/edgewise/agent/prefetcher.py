"""Makes the reads that an agent's `prefetch=` function names, and shows them to the model as calls of its own."""

import inspect
from typing import TYPE_CHECKING

from msgspec import DecodeError, json

from edgewise.agent.toolbox import Delegate
from edgewise.journal import records as r
from edgewise.journal.transcript import PREFETCH, prefetched
from edgewise.prefetch import MAX_READS, Call, Prefetch, Read, Seen, key_of, pending
from edgewise.types.errors import InvalidArguments, UsageError
from edgewise.types.events import Note
from edgewise.types.messages import ToolCall

if TYPE_CHECKING:
    from edgewise.agent.loop import Loop


def checked(prefetch: Prefetch | None) -> Prefetch | None:
    is_async = inspect.iscoroutinefunction(prefetch) or inspect.isasyncgenfunction(prefetch)
    if prefetch is not None and (is_async or not callable(prefetch)):
        raise UsageError(f"prefetch= takes a plain function that yields reads, not {prefetch!r}.")
    return prefetch


class Prefetcher:
    """Each round of reads takes a position, as a reply does. Its note there replays whatever the function says now."""

    def __init__(self, loop: "Loop") -> None:
        self._loop, self._seen = loop, Seen()
        self._read = 0  # how many of the window's messages `_seen` has taken in
        self._asked: dict[str, ToolCall] = {}

    async def run(self) -> None:
        loop, left = self._loop, MAX_READS
        progress = loop.actions.progress
        stale = progress.stale
        while note := self._recorded() or self._plan(left):
            loop.branch.position += 1
            left -= len(note.data["reads"])
            replied = prefetched(note)
            loop.window.add(replied.message)
            await loop.act(replied)
        progress.stale = stale  # it counts the model's turns

    def _recorded(self) -> r.Noted | None:
        branch = self._loop.branch
        note = branch.run.history.notes.get((branch.peek(), PREFETCH))
        return note if note and note.data["input"] == self._loop.input else None

    def _plan(self, most: int) -> r.Noted | None:
        loop, branch = self._loop, self._loop.branch
        if not loop.agent.prefetch or most <= 0 or branch.peek() in branch.run.history.steps:
            return None
        self._catch_up()
        reads = self._permitted(pending(loop.agent.prefetch, self._seen))[:most]
        if not reads:
            return None
        branch.admit()
        self._seen.made.update(key_of(*read) for read in reads)
        text = f"Code reads ahead of the model: {', '.join(dict.fromkeys(name for name, _ in reads))}."
        calls = [(name, r.encode(args).decode()) for name, args in reads]
        data = {"input": loop.input, "reads": calls, "after": len(loop.window.messages)}
        note = branch.run.history.notes[branch.peek(), PREFETCH] = r.Noted(branch.peek(), r.now(), PREFETCH, text, data)
        branch.run.log(note)
        if branch.scope.sink:
            branch.scope.sink.emit(Note(note.key, PREFETCH, text))
        return note

    def _permitted(self, reads: list[Read]) -> list[Read]:
        """Without the reads that would be refused, which the model must not be blamed for."""
        tools, permitted = self._loop.agent.tools, list[Read]()
        for name, args in reads:
            tool = tools.offered.get(name)
            if tool is None:
                raise UsageError(f"prefetch= names {name!r}, which is not among the tools: {', '.join(tools.offered)}.")
            if tool.effect != "read" or tool.approval or isinstance(tool, Delegate):
                raise UsageError(
                    f'prefetch= names {name}, but may call only tools with effect="read" that need no approval. '
                    "Mark the tool so if it is one, or take it out of the function."
                )
            try:
                values = json.decode(tool.parameters.dump(tool.parameters.parse(r.encode(args))))
            except InvalidArguments:
                continue
            # A rule judges a call by those before it, so a tool with rules is read once a round.
            rules = tools.rules.get(tool.name)
            if not (rules and (name in dict(permitted) or self._loop.referee.objection(rules, values))):
                permitted.append((name, args))
        return permitted

    def _catch_up(self) -> None:
        messages = self._loop.window.messages
        for message in messages[self._read :]:
            self._asked.update((call.id, call) for call in message.calls)
            if message.role == "user":
                self._seen.add(message.text)
            elif message.role == "tool" and (call := self._asked.get(message.call_id)):
                try:
                    args = json.decode(call.arguments or "{}", type=dict)
                except (DecodeError, RecursionError):
                    continue
                self._seen.add(Call(call.name, args, message.text, message.failed))
        self._read = len(messages)
