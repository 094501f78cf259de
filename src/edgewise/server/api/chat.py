"""OpenAI's Chat Completions, with each flow as a model."""

import time
from collections.abc import AsyncIterator, Iterator, Mapping
from functools import cache
from typing import Any, Literal

from fastapi import APIRouter, Response
from msgspec import json
from pydantic import BaseModel, Field, create_model

from edgewise.runtime.run import Run
from edgewise.runtime.typed.shapes import shape_of
from edgewise.server.api import documents as docs
from edgewise.server.api import sse
from edgewise.server.api.client import Client, Exchange
from edgewise.server.api.routes import flow_named, read_body
from edgewise.server.api.tail_calls import speaks_its_output
from edgewise.server.catalog import AnyFlow
from edgewise.server.privacy import shown
from edgewise.server.service import Job
from edgewise.server.statuses import Json, json_response, problem_of, status_of
from edgewise.types.errors import EdgewiseError, InvalidArguments
from edgewise.types.events import Progress, Text

router = APIRouter(tags=["chat"])


class ChatText(BaseModel):
    type: Literal["text"]
    text: str


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[ChatText] | None = None

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content) if isinstance(self.content, list) else self.content or ""


class ChatStreaming(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    """Other fields, such as `temperature` and `tools`, are ignored: the flow decides those."""

    model: str = Field(description="The name of a flow.")
    messages: list[ChatMessage] = Field(min_length=1)
    stream: bool | None = None
    stream_options: ChatStreaming | None = None
    n: Literal[1] | None = None


@cache
def _message_parameter(flow: AnyFlow) -> str | None:
    """The parameter that takes the user's message, or "messages". None if the flow needs more than a chat has."""
    schema = flow.parameters.schema
    offered = [name for name in flow.parameters.names if name != "history"]
    required = [name for name in schema.get("required", ()) if name != "history"] or offered[:1]
    if len(required) != 1:
        return None
    takes = shape_of(flow.signature.hints.get(required[0], str), required[0]).schema
    is_text = any(each.get("type", "string") == "string" and "$ref" not in each for each in takes.get("anyOf", [takes]))
    return required[0] if is_text or required == ["messages"] else None


def _chatting(flows: Mapping[str, AnyFlow]) -> list[str]:
    return [name for name, flow in flows.items() if _message_parameter(flow)]


_is_live = cache(speaks_its_output)


def _arguments(flow: AnyFlow, messages: list[ChatMessage]) -> dict[str, Any]:
    if (name := _message_parameter(flow)) is None:
        problem = f"{flow.name} does not take one text, so it cannot chat. Call POST /flows/{flow.name}"
        raise InvalidArguments(f"{problem}.", fields={"model": problem})
    # Instructions are the flow's own, so a client's system message is dropped.
    said = [{"role": each.role, "content": each.text} for each in messages if each.role in ("user", "assistant")]
    if not said or said[-1]["role"] != "user":
        raise InvalidArguments("The last message must be the user's.", fields={"messages": "must end with the user's"})
    *earlier, last = said
    history = [each for each in earlier if each["content"].strip()]
    given: Json = {name: [*history, last] if name == "messages" else last["content"]}
    if "history" in flow.parameters.names:
        given["history"] = history
    return flow.parameters.parse(json.encode(given))


def _content(document: Json, location: str) -> str:
    if document["status"] != "done":
        state = "waits for a person" if document["status"] == "waiting" else "has not finished"
        return f"This request {state}. Its result will be at {location}"
    output = document["output"]
    text = output.get("content") if isinstance(output, dict) else output
    return text if isinstance(text, str) else json.encode(output).decode()


def _usage(run: Run[Any]) -> Json:
    read, written = run.usage.input_tokens, run.usage.output_tokens
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _failure(client: Exchange, run: Run[Any]) -> Response:
    response = client.reply(run)
    response.headers["X-Should-Retry"] = "false"  # the SDKs would start, and pay for, two more runs
    return response


@router.get("/v1/models", operation_id="list_models")
async def models(client: Client) -> Response:
    """The flows that can chat."""
    names = _chatting(client.service.catalog.flows)
    listed = [{"id": name, "object": "model", "created": 0, "owned_by": "edgewise"} for name in names]
    return json_response({"object": "list", "data": listed})


@router.post("/v1/chat/completions", include_in_schema=False)
async def completions(client: Client) -> Response:
    asked = await read_body(client, ChatRequest)
    flow = flow_named(client, asked.model)
    live = bool(asked.stream) and _is_live(flow.fn)
    job = await client.start(flow, _arguments(flow, asked.messages), live=live, resets=False)
    head = {"id": job.id, "created": int(time.time()), "model": flow.name}
    if asked.stream:
        return await _stream(client, job, head, live, bool(asked.stream_options and asked.stream_options.include_usage))
    run = await client.service.outcome(job)
    if run.error:
        return _failure(client, run)
    document, location = run.to_json(), client.location(run.id)
    message = {"role": "assistant", "content": _content(document, location["Location"]), "refusal": None}
    choice = {"index": 0, "message": message, "finish_reason": "stop", "logprobs": None}
    completion = head | {"object": "chat.completion", "choices": [choice], "usage": _usage(run)}
    return json_response(completion, status_of(document), location)


def describe(flows: Mapping[str, AnyFlow], described: APIRouter) -> None:
    """Add a route that only OpenAPI sees, which names the flows that can chat."""

    async def endpoint(body: Any) -> None:
        """Talk to a flow from any OpenAI client. The last message is its argument; earlier ones go to `history`."""

    if names := _chatting(flows):
        model: Any = Literal[tuple(names)]
        endpoint.__annotations__["body"] = create_model("ChatRequest", __base__=ChatRequest, model=(model, ...))
        described.add_api_route(
            "/v1/chat/completions",
            endpoint,
            methods=["POST"],
            operation_id="chat",
            summary="Chat",
            tags=["chat"],
            responses={200: {"content": docs.EVENTS}, 202: {"description": "The run waits for a person."}},
            openapi_extra={"parameters": [docs.IDEMPOTENCY]},
        )


class _Speech:
    """The text of a stream. `reply` is only the latest: an agent may say something before it calls a tool."""

    def __init__(self) -> None:
        self.reply: list[str] = []
        self._key: str | None = None

    def pieces(self, events: list[Progress]) -> Iterator[str]:
        for event in events:
            if isinstance(event, Text):
                if event.key != self._key and self.reply:
                    self.reply = []
                    yield "\n\n"
                self._key = event.key
                self.reply.append(event.text)
                yield event.text


async def _stream(client: Exchange, job: Job, head: Json, live: bool, with_usage: bool) -> Response:
    service, location = client.service, client.location(job.id)
    # Only the job's own feed never resets. A request that joins another's run gets the reply whole.
    feed = job.feed if live and job.feed and not job.feed.resets else None
    # The status can tell of a failure until the first byte, so that waits for the first text.
    seen = 0
    while feed and (batch := await feed.after(seen)) and not any(isinstance(event, Text) for event in batch):
        seen += len(batch)
    if (not feed or feed.closed) and (early := await service.outcome(job)).error:
        return _failure(client, early)

    def chunk(delta: Json, finish: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return sse.frame(head | {"object": "chat.completion.chunk", "choices": [choice]})

    async def frames() -> AsyncIterator[bytes]:
        yield chunk({"role": "assistant", "content": ""})
        speech = _Speech()
        if feed:
            async for batch in sse.batches(feed, seen):
                yield b"".join(chunk({"content": piece}) for piece in speech.pieces(batch)) or sse.COMMENT
        try:
            run = await service.outcome(job)
        except EdgewiseError as error:
            yield sse.frame({"error": problem_of(error)})
            return
        document = shown(run, client.caller)
        if run.error:
            yield sse.frame({"error": document["error"]})
            return
        if (content := _content(document, location["Location"])).strip() != "".join(speech.reply).strip():
            yield chunk({"content": f"\n\n{content}" if speech.reply else content})
        yield chunk({}, "stop")
        if with_usage:
            yield sse.frame(head | {"object": "chat.completion.chunk", "choices": [], "usage": _usage(run)})
        yield b"data: [DONE]\n\n"

    return sse.response(frames(), location)
