"""The observer that makes a span of each run, nested flow, agent, model call and tool call."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from time import time_ns
from typing import Any, TypeVar

from msgspec import json
from opentelemetry import trace
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, SpanKind, StatusCode, Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from edgewise.journal import records as r
from edgewise.journal.transcript import Opening, position_of
from edgewise.models.model import Model
from edgewise.models.provider import Request
from edgewise.otel import attributes as genai
from edgewise.otel.attributes import Attributes
from edgewise.runtime.gate.branch import Branch
from edgewise.runtime.gate.state import Halt, RunState, Suspend
from edgewise.runtime.gate.tool_call import ToolCaller
from edgewise.runtime.observers import Outcome
from edgewise.runtime.runnable import Runnable
from edgewise.types.errors import EdgewiseError, LimitExceeded
from edgewise.types.messages import Message, Reply

T = TypeVar("T")
INHERITED: ContextVar[Attributes | None] = ContextVar("edgewise.otel", default=None)
W3C = TraceContextTextMapPropagator()


class Replaying(NonRecordingSpan):
    """Stands in for a scope that a resume enters again. Its span starts only if something new happens inside it."""

    def __init__(self, start: Callable[[Span, int], Span]) -> None:
        self._start, self._parent, self._entered = start, trace.get_current_span(), time_ns()
        self.span: Span | None = None

    def started(self) -> Span:
        if self.span is None:
            self.span = self._start(_live(self._parent), self._entered)
        return self.span

    def get_span_context(self) -> SpanContext:
        return (self.span or self._parent).get_span_context()


def _live(span: Span) -> Span:
    return span.started() if isinstance(span, Replaying) else span


def _known(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}


class Spans:
    """Without `content`, no prompt, argument, result or error message is passed on, since each may quote the rest."""

    def __init__(self, find_tracer: Callable[[], Tracer], content: bool) -> None:
        self._find_tracer, self._content = find_tracer, content

    @cached_property
    def _tracer(self) -> Tracer:
        return self._find_tracer()

    @contextmanager
    def _span(
        self,
        operation: str,
        name: str,
        attributes: Attributes,
        inherited: Attributes | None = None,
        replaying: bool = False,
    ) -> Iterator[Span]:
        """A current span, which an exception marks. `inherited` attributes also go on the spans below it."""
        shared = (INHERITED.get() or {}) | _known(inherited or {})
        given = {"gen_ai.operation.name": operation, **shared, **_known(attributes)}
        kind = SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL

        def start(parent: Span, at: int | None = None) -> Span:
            context = trace.set_span_in_context(parent)
            return self._tracer.start_span(f"{operation} {name}", context, kind, given, start_time=at)

        span = Replaying(start) if replaying else start(_live(trace.get_current_span()))
        token, error = INHERITED.set(shared), None
        try:
            with trace.use_span(span, record_exception=False, set_status_on_exception=False):
                yield span
        except BaseException as raised:
            error = raised
            raise
        finally:
            INHERITED.reset(token)
            if real := span.span if isinstance(span, Replaying) else span:
                if isinstance(error, Suspend) and operation == "execute_tool" and error.urgent:
                    self._fail(real, "OutcomeUnknown")
                elif isinstance(error, Halt | asyncio.CancelledError):
                    real.set_attribute("edgewise.status", "waiting" if isinstance(error, Suspend) else "interrupted")
                elif error:
                    # Only edgewise's own messages have been cleared of secrets.
                    self._fail(real, type(error).__name__, str(error) if isinstance(error, EdgewiseError) else "")
                real.end()

    def _fail(self, span: Span, kind: str, message: str = "") -> None:
        span.set_attribute("error.type", kind)
        span.set_status(StatusCode.ERROR, message if self._content and message else kind)

    @contextmanager
    def _scope_span(
        self, branch: Branch, target: Runnable[..., Any], given: Any, own: Attributes, inherited: Attributes
    ) -> Iterator[Span]:
        is_agent = target.kind == "agent"
        own["gen_ai.agent.name" if is_agent else "gen_ai.workflow.name"] = target.name
        recorded = branch.run.history.steps.get(branch.key)
        if is_agent and recorded and recorded.opened:  # otherwise `record` learns it when the scope opens
            own |= genai.of_model(recorded.opened.model)
        if isinstance(given, Opening):
            inherited["gen_ai.conversation.id"] = given.conversation
        if self._content:
            said = given.prompt if isinstance(given, Opening) else [Message("user", target.dump_input(given).decode())]
            own |= genai.input_content(said)
        operation = "invoke_agent" if is_agent else "invoke_workflow"
        with self._span(operation, target.name, own, inherited, replaying=bool(recorded and branch.parent)) as span:
            yield span

    async def run(self, run: RunState, target: Runnable[..., T], given: Any, work: Awaitable[Outcome[T]]) -> Outcome[T]:
        # The last record is this drive's own.
        own = {"edgewise.run.resumed": any(not isinstance(each, r.Started | r.Handed) for each in run.records[:-1])}
        with (
            trace.use_span(_caller(run), record_exception=False, set_status_on_exception=False),
            self._scope_span(run.root, target, given, own, {"edgewise.run.id": run.id}) as span,
        ):
            ended, _, error = outcome = await work
            # Not under gen_ai.usage, which backends sum over a trace, and would then count twice.
            totals: Attributes = {"status": ended.status, "run.calls": run.usage.calls, "run.usd": run.usage.usd}
            totals["limit"] = error.limit if isinstance(error, LimitExceeded) else None
            span.set_attributes({f"edgewise.{name}": value for name, value in _known(totals).items()})
            if ended.error and ended.status == "failed":
                self._fail(span, ended.error.type, ended.error.message)
            elif self._content and ended.status == "done":
                output = json.decode(ended.output)
                text = output if isinstance(output, str) else bytes(ended.output).decode()
                span.set_attributes(genai.output_content(Message("assistant", text)))
            return outcome

    async def scope(self, branch: Branch, target: Runnable[..., T], given: Any, work: Awaitable[T]) -> T:
        # The outermost scope is the run itself, and `ask` shows as the model call that it is.
        if branch.parent is None or target.kind in ("ask", "tool"):
            return await work
        with self._scope_span(branch, target, given, {"edgewise.step": branch.key}, {}):
            return await work

    async def model(self, key: str, model: Model, request: Request, work: Awaitable[Reply]) -> Reply:
        asked = genai.of_request(model, request) | {"edgewise.step": key}
        with self._span("chat", asked["gen_ai.request.model"], asked) as span:
            content = self._content and span.is_recording()
            if content:
                span.set_attributes(_known(genai.request_content(request)))
            try:
                reply = await work
            finally:
                if address := model.address:
                    span.set_attributes(_known({"server.address": address[0], "server.port": address[1]}))
            span.set_attributes(_known(genai.of_reply(model, reply)))
            if content:
                span.set_attributes(genai.output_content(reply.message, genai.finish_reason(reply)))
            return reply

    async def tool(self, caller: ToolCaller, work: Awaitable[bytes]) -> bytes:
        tool = caller.tool
        attributes = {
            "gen_ai.tool.name": tool.name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": _call_id(caller),
            "gen_ai.tool.call.arguments": caller.args.decode() if self._content else None,
            "edgewise.tool.effect": tool.effect,
            "edgewise.step": caller.key,
        }
        with self._span("execute_tool", tool.name, attributes) as span:
            result = await work
            if self._content:
                span.set_attribute("gen_ai.tool.call.result", result.decode())
            return result

    def record(self, record: r.Record) -> None:
        details: Attributes = {}
        match record:
            case r.Opened(kind="agent"):
                trace.get_current_span().set_attributes(genai.of_model(record.model))
                return
            case r.Refused():
                name, text = "refused", record.text
                details = {"edgewise.cause": record.cause, "edgewise.rule": record.rule or None}
            case r.Failed(kind="tool", ran=False):
                name, text = "denied", record.error.message
                details = {"gen_ai.tool.name": record.name, "error.type": record.error.type}
            case r.Asked():
                name, text = "question", record.reason
                details = {"edgewise.question.id": record.id, "edgewise.question.kind": record.kind}
                details["gen_ai.tool.name"] = record.name or None
            case r.Noted():
                name, text = record.kind, record.text
            case r.Undoing():
                name, text = "undoing", record.cause.message
            case _:
                return
        details |= {"edgewise.step": record.key, "edgewise.text": text if self._content and text else None}
        _live(trace.get_current_span()).add_event(f"edgewise.{name}", _known(details))

    def traceparent(self) -> str | None:
        carrier: dict[str, str] = {}
        W3C.inject(carrier, trace.set_span_in_context(_live(trace.get_current_span())))
        return carrier.get("traceparent")


def _caller(run: RunState) -> Span:
    """The current span, or on a worker that of whoever handed the run over and has not yet seen it stop."""
    current = trace.get_current_span()
    for record in () if current.get_span_context().is_valid else reversed(run.records):
        if isinstance(record, r.Handed):
            return trace.get_current_span(W3C.extract({"traceparent": record.traceparent or ""}))
        if isinstance(record, r.Ended) and record.status != "paused":
            break
    return current


def _call_id(caller: ToolCaller) -> str | None:
    """The id that the model gave this call. A reply's calls take the positions that follow its own."""
    for record in reversed(caller.branch.run.records) if caller.origin else ():
        if record.key == caller.origin and isinstance(record, r.Replied):
            calls = dict(enumerate(record.message.calls, position_of(caller.origin) + 1))
            return call.id if (call := calls.get(position_of(caller.key))) else None
    return None
