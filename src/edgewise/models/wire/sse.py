"""Server-sent events, from bytes that may be cut anywhere."""

import json
import re

_BOM = b"\xef\xbb\xbf"
_NAMED = re.compile(rb"event: (?!error)[\w.]+\ndata: ").match  # how Anthropic and Responses begin each event


class Events:
    """Gives the data of each event. That of an `error` event is wrapped as `{"error": ...}`."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._after_cr = False

    def feed(self, data: bytes) -> list[bytes]:
        if self._after_cr:
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r")
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        pending = self._pending
        if pending:
            searched = len(pending) - 1
            pending += data
            if pending.find(b"\n\n", searched) < 0:
                return []
            data = bytes(pending)
        blocks = data.split(b"\n\n")
        pending[:] = blocks.pop()
        return [block[6:] if block[:6] == b"data: " and b"\n" not in block else _data(block) for block in blocks]

    def rest(self) -> bytes:
        """The data of a last event that no blank line followed."""
        return _data(bytes(self._pending))


def _data(block: bytes) -> bytes:
    if (named := _NAMED(block)) and 10 not in (data := block[named.end() :]):  # 10 is a line feed
        return data
    lines, failed = [], False
    for line in block.removeprefix(_BOM).split(b"\n"):
        field, _, value = line.partition(b":")
        if field == b"data":
            lines.append(value.removeprefix(b" "))
        elif line.startswith(b'{"') and not line.startswith(b'{"error"'):  # it has lost its field's name
            lines.append(line)
        elif field == b"event":
            failed = value.strip() == b"error"
        elif field == b"error" or line.startswith(b'{"error"'):  # llama.cpp, and proxies that stop speaking SSE
            lines, failed = [value if field == b"error" else line], True
    data = b"\n".join(lines)
    if not failed:
        return data
    body = data if data.lstrip().startswith(b"{") else json.dumps(data.decode(errors="replace") or "unknown").encode()
    return b'{"type":"error","error":' + body + b"}"
