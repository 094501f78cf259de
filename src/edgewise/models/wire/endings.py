"""Whether a reply ended well. Gateways pass on any provider's word for that, in any format."""

import re
from functools import lru_cache

from msgspec import json

from edgewise.models.provider import Setup
from edgewise.models.replies import clear_json, is_object
from edgewise.types.errors import ReplyLost
from edgewise.types.messages import Stop

_TAGGED = (
    "<tool_call>",
    "<function=",
    "[TOOL_CALLS]",
    "<|python_tag|>",
    "<|tool_call",
    "<function_calls>",
    "<\uff5ctool",
)
CALL_MARKS = (*_TAGGED, '{"name"')  # how a call begins when it is written as text

_CALL_IN_TEXT = re.compile(rf"^[ \t]*({'|'.join(map(re.escape, _TAGGED))})|</tool_call>\s*\Z", re.MULTILINE)
_STOPS: dict[Stop, re.Pattern[str]] = {
    "malformed": re.compile(r"malformed|unexpected_tool|schema_enforcement"),
    "length": re.compile(r"length|max_?.*tokens|token_limit|context_window|pause_turn|truncat|repetition"),
    "refused": re.compile(r"filter|safety|refus|recitation|block|prohibited|spii|sensitive|guardrail|moderat|toxic"),
}
_BROKEN = re.compile(r"error|abort|cancel|time_?out|insufficient|interrupt|incomplete|fail|^other$")


@lru_cache(maxsize=64)
def stop_of(reason: str) -> Stop:
    """Raises `ReplyLost` if the server gave up. A word that names no trouble is an ordinary end."""
    reason = reason.lower()
    for stop, pattern in _STOPS.items():
        if pattern.search(reason):
            return stop
    if _BROKEN.search(reason):
        raise ReplyLost(f"the server gave up part of the way through the reply ({reason}).")
    return "end"


def leaks_call(text: str, setup: Setup) -> bool:
    """Whether the server's parser missed a call, and left it in the text."""
    if not setup.tools:
        return False
    if ("<" in text or "[TOOL" in text) and "```" not in text and _CALL_IN_TEXT.search(text):
        return True
    if setup.output is not None or '"name"' not in text or not is_object(text := clear_json(text)):
        return False
    written = json.decode(text)
    return bool(written.keys() & {"arguments", "parameters"}) and any(
        t.name == written.get("name") for t in setup.tools
    )
