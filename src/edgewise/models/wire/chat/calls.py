"""Assembles Chat Completions tool calls from fragments whose index, id and name may each be missing or wrong."""

from typing import Any

from msgspec import Struct, field

from edgewise.models.replies import is_object
from edgewise.models.wire.reader import Json, as_text
from edgewise.models.wire.text import mend
from edgewise.types.messages import ToolCall, ToolSpec

_NOTHING = ("{}", "null")  # what servers write in place of arguments that they do not have
_ECHOED = ("extra_content", "thought_signature", "provider_specific_fields")


class Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class Fragment(Struct, gc=False):
    index: int | None = None
    id: str | int | None = None
    function: Function | None = None
    name: str | None = None  # with `arguments`, where there is no `function` around them
    arguments: Any = None
    extra_content: Any = None
    thought_signature: Any = None
    provider_specific_fields: Any = None


class _Draft(Struct):
    id: str
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    opaque: Json = field(default_factory=dict)
    follows: "_Draft | None" = None  # a whole call that this may only be repeating

    def is_whole(self) -> bool:
        return bool(self.pieces) and self.pieces[-1].rstrip().endswith("}") and is_object(self.arguments())

    def arguments(self) -> str:
        joined = mend("".join(self.pieces))
        if len(self.pieces) < 2 or is_object(joined):
            return joined
        # Some servers open or close with "{}", some close by sending it all again, and some send all so far each time.
        pieces = self.pieces[1:] if self.pieces[0] in _NOTHING else self.pieces
        *earlier, last = pieces
        if last in _NOTHING and is_object(before := mend("".join(earlier))):
            return before
        if "".join(earlier) == last or all(map(last.startswith, earlier)):
            return mend(last)
        return mend("".join(pieces))

    def is_bare(self) -> bool:
        return all(piece in _NOTHING for piece in self.pieces)

    def is_repeat(self) -> bool:
        return self.follows is not None and self.arguments() in ("", self.follows.arguments())


class Calls:
    def __init__(self, tools: tuple[ToolSpec, ...]) -> None:
        self._tools = tools
        self._drafts: list[_Draft] = []
        self._by_index: dict[int | None, _Draft] = {}
        self._by_id: dict[str, _Draft] = {}

    def add(self, fragment: Fragment, *, streamed: bool) -> None:
        function = fragment.function or Function(fragment.name, fragment.arguments)
        id, name, piece = str(fragment.id or ""), function.name or "", as_text(function.arguments)
        draft = self._continued(fragment.index, id, name, piece) if streamed and self._drafts else None
        if draft is None:
            if not (id or name or piece):
                return
            self._drafts.append(draft := _Draft(id))
        if streamed:
            self._by_index[fragment.index] = self._by_index[None] = self._by_id[id] = draft
        draft.id = draft.id or id
        if name and name != draft.name:
            draft.name = name if name.startswith(draft.name) else draft.name + name
        if piece:
            draft.pieces.append(piece)
        if fragment.extra_content or fragment.thought_signature or fragment.provider_specific_fields:
            draft.opaque |= {key: value for key in _ECHOED if (value := getattr(fragment, key))}

    def whole(self, provider: str) -> list[ToolCall]:
        drafts = self._drafts
        if len(drafts) > 1 and self._by_id:  # a call's heading, streamed apart from it, would run with the defaults
            filled = {(draft.id, draft.name): draft for draft in drafts if draft.id and not draft.is_bare()}
            drafts = []
            for draft in self._drafts:
                if draft.is_bare() and (call := filled.get((draft.id, draft.name))):
                    call.opaque = draft.opaque | call.opaque
                else:
                    drafts.append(draft)
        return [
            ToolCall(draft.id, draft.name, draft.arguments(), {provider: draft.opaque} if draft.opaque else None)
            for draft in drafts
            if draft.follows is None or not draft.is_repeat()
        ]

    def awaits_arguments(self) -> bool:
        """Whether the last call has no arguments yet, though its tool takes some."""
        if not self._drafts or (last := self._drafts[-1]).pieces or last.follows:
            return False
        return any(tool.name == last.name and tool.parameters.get("properties") for tool in self._tools)

    def _continued(self, index: int | None, id: str, name: str, piece: str) -> _Draft | None:
        """The call that a fragment belongs to, or None if it starts one."""
        at_index = self._by_index.get(index)
        draft = (self._by_id.get(id) if id and not (at_index and at_index.id == id) else None) or at_index
        if not name:
            return draft or (None if id and not piece else self._unplaced(id, piece))
        if draft is None or not draft.name:
            return draft
        opens = piece.lstrip()[:1] in ("", "{")
        if index is not None and at_index is None and opens:
            return None
        if name != draft.name:  # a new call, unless the name itself comes in pieces
            return None if draft.pieces or any(tool.name == draft.name for tool in self._tools) else draft
        if id and draft.id and id != draft.id:  # a new call, unless the server makes up an id for each fragment
            return draft if piece and not (opens and draft.is_whole()) else None
        if opens and draft.pieces != ["{}"] and draft.is_whole():
            self._drafts.append(draft := _Draft(id, name, follows=draft))
        return draft

    def _unplaced(self, id: str, piece: str) -> _Draft:
        """Arguments under a new index go on with the last call, unless it is whole and they begin another."""
        last = self._drafts[-1]
        if piece.lstrip()[:1] == "{" and piece not in _NOTHING and not last.is_bare() and last.is_whole():
            self._drafts.append(_Draft(id, follows=last))
        return self._drafts[-1]
