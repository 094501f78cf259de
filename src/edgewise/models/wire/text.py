"""Separates the text of a reply from the reasoning that some models put ahead of it in tags."""

import re
from collections.abc import Callable

from edgewise.models.provider import Request
from edgewise.models.wire.endings import CALL_MARKS, leaks_call

_TAGS = {"<think>": "</think>", "<thinking>": "</thinking>", "<thought>": "</thought>", "[THINK]": "[/THINK]"}
_TAGS |= {"<seed:think>": "</seed:think>", "◁think▷": "◁/think▷"}
_TAGS |= {"<|channel|>analysis": "<|channel|>final<|message|>", "<|channel>thought": "<channel|>"}  # gpt-oss, Gemma
_UNASKED = _TAGS | {"<reasoning>": "</reasoning>"}  # Bedrock's tag, but also one that prompts ask for
# Where a chat template opens the tag, only its end is in the reply. After a space or a quote, it is being spoken of.
_UNOPENED = re.compile(r"""(?<![ `'"(])</think>\s*""")


class Text:
    """Collects the visible text, and passes each piece on as soon as it cannot be part of a tag."""

    def __init__(self, on_text: Callable[[str], None] | None, request: Request | None = None) -> None:
        self._on_text, self._request = on_text, request
        self._muted: Callable[[str], None] | None = None  # `on_text`, while the text may be a call
        self._pieces: list[str] = []
        self._held = ""
        self._flowing = False  # past any reasoning, and holding nothing
        self._closer = ""  # the tag that will end the reasoning that we are in
        self._reasoned = False

    def add(self, piece: str) -> None:
        if (not self._flowing or piece[-1:] >= "\ud800") and not (piece := self._sift(piece)):
            return
        self._pieces.append(piece)
        if self._on_text is not None:
            self._on_text(piece)

    def whole(self) -> str:
        if self._held.strip() and not self._closer:
            self._flowing, held, self._held = True, self._held, ""
            self.add(mend(held))
        text = "".join(self._pieces)
        if self._muted and self._request and not leaks_call(text, self._request.setup):
            self._muted(text)
        self._muted = None
        if "</think>" in text and "<think>" not in text and text[0] != "{" and (end := _UNOPENED.search(text)):
            return text[end.end() :]
        return text

    def _sift(self, piece: str) -> str:
        text, self._held = self._held + piece, ""
        if not self._pieces and not self._flowing:
            text = self._skip_reasoning(text)
        if "\ud800" <= text[-1:] < "\udc00":  # half of a character that JSON wrote as two escapes
            text, self._held = text[:-1], text[-1]
        self._flowing = bool(text or self._pieces) and not self._held
        return mend(text)

    def _skip_reasoning(self, text: str) -> str:
        at = 0
        while True:
            if self._closer:
                if (end := text.find(self._closer, at)) < 0:
                    self._held = text[max(at, len(text) - len(self._closer)) :]
                    return ""
                at, self._closer, self._reasoned = end + len(self._closer), "", True
            start = at
            while at < len(text) and text[at].isspace():
                at += 1
            head = text[at : at + 24]
            if not head:
                self._held = text[max(start, at - 256) :]  # a flood of blanks is not kept
                return ""
            if head[0] not in "<[◁{":
                break
            tags, marks = self._tags(), CALL_MARKS if self._request and self._request.setup.tools else ()
            if opener := next(filter(head.startswith, tags), None):
                at, self._closer = at + len(opener), tags[opener]
            elif head.startswith(marks):  # if this is a call, the model can be asked again only if none went out
                self._muted, self._on_text = self._on_text, None
                break
            elif any(tag.startswith(head) for tag in (*tags, *marks)):
                self._held = text[max(start, at - 256) :]
                return ""
            else:
                break
        return text[at:] if self._reasoned else text

    def _tags(self) -> dict[str, str]:
        request = self._request
        if request is None or request.setup.output is not None:
            return _UNASKED
        prompts = [request.setup.instructions, *(said.text for said in request.messages if said.role == "user")]
        return _TAGS if any("<reasoning>" in prompt for prompt in prompts) else _UNASKED


def mend(text: str) -> str:
    """Join surrogate pairs that arrived in two pieces, and replace any half that is left alone."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
