"""A loopback server that answers in any of the three formats from a script."""

import asyncio
import json
import time
import uuid
from dataclasses import dataclass, field

from aiohttp import web

from edgewise.models.model import Model
from edgewise.models.provider import Request, Setup
from edgewise.types.messages import Message, ToolSpec
from tests.models.sdk import REQUESTS, Say, conforms

KEY = "sk-test-0123456789"
ORDER = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
TOOLS = (ToolSpec("get_order", "Fetch one order.", ORDER), ToolSpec("list_charges", "List its charges.", ORDER))


def request(text="hello", *, tools=TOOLS, output=None, stream=False, **fields):
    fields = {"max_tokens": 1000, "on_text": (lambda piece: None) if stream else None, **fields}
    return Request(Setup("Be brief.", tools, output), [Message("user", text)], **fields)


def sse(event):
    if isinstance(event, bytes):
        return event
    name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)}\n\n".encode()


@dataclass
class Http:
    """A body sent as it is."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Stream:
    """Events sent as they are, or the first `share` of a generation's. `end` is "close", "drop" or "hang"."""

    events: list | Say
    end: str = "close"
    share: float = 1.0
    then: tuple = ()


def error(status, message="No.", headers=None, **fields):
    return Http({"type": "error", "error": {"message": message, **fields}}, status, headers or {})


class Server:
    def __init__(self):
        self.script = []  # the last reply repeats
        self.bodies, self.headers, self.urls, self.times = [], [], [], []
        self.url = ""

    def model(self, prefix, *script, name=None, **options):
        """A model that has a limiter and a breaker of its own."""
        self.script = list(script) or self.script
        return Model(f"{prefix}:{name or uuid.uuid4().hex}", **{"base_url": self.url, "api_key": KEY, **options})

    def requests_conform(self):
        paths = [url.name for url in self.urls]
        return all(conforms(body, REQUESTS[path]) for path, body in zip(paths, self.bodies, strict=True))

    async def handle(self, incoming):
        body, path = await incoming.json(), incoming.url.name
        self.bodies.append(body)
        self.headers.append(incoming.headers)
        self.urls.append(incoming.url)
        self.times.append(time.monotonic())
        reply = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        if isinstance(reply, Say):
            reply = Stream(reply) if body.get("stream") else Http(reply.render(path, False))
        if isinstance(reply, Stream):
            return await _stream(incoming, reply)
        text = reply.body if isinstance(reply.body, str) else json.dumps(reply.body)
        return web.Response(text=text, status=reply.status, headers=reply.headers)


async def _stream(incoming, reply):
    events = reply.events.render(incoming.url.name, True) if isinstance(reply.events, Say) else reply.events
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(incoming)
    for event in [*events[: round(len(events) * reply.share)], *reply.then]:
        await response.write(sse(event))
        await asyncio.sleep(0)
    if reply.end == "hang":
        await asyncio.Event().wait()
    if reply.end == "drop":
        incoming.transport.close()
    return response
