"""Flows, agents and tools as an MCP server. Each call is a run."""

import asyncio
import contextvars
import hashlib
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, redirect_stdout
from typing import Any

from mcp import types
from mcp.server import Server as Protocol
from mcp.server.context import ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError
from msgspec import json
from starlette.applications import Starlette

from edgewise.agent.toolbox import Delegate
from edgewise.journal import records as r
from edgewise.mcp import http
from edgewise.mcp.client import is_wrapper
from edgewise.mcp.link import KEY, RUN
from edgewise.runtime import control
from edgewise.runtime.driving import driver
from edgewise.runtime.function import Function
from edgewise.runtime.gate.branch import Branch
from edgewise.runtime.gate.state import Paused
from edgewise.runtime.run import Run
from edgewise.runtime.runnable import Runnable
from edgewise.runtime.serving import begin_serving
from edgewise.runtime.tool import Tool, ToolSource, as_tool
from edgewise.types import errors

# What a caller may read. Any other message could describe the server's insides, and stays in the journal.
PUBLIC = (errors.ToolError, errors.LimitExceeded, errors.Blocked, errors.RuleBroken, errors.Cancelled)


class Server:
    """Offers `tools` to MCP clients, with the validation, limits, policies, approvals and journal of a local call.

    Args:
        tools: Flows, agents, tools, plain functions (which count as writes) and MCP clients.
        name: What clients call the server.
        instructions: What a client's model is told about it.
    """

    def __init__(
        self, tools: Sequence[Callable[..., Any] | ToolSource], *, name: str = "edgewise", instructions: str = ""
    ) -> None:
        self.name, self._instructions = name, instructions
        self._sources = [each for each in tools if isinstance(each, ToolSource)]
        self._offers: dict[str, Offer] = {}
        self._running: set[asyncio.Task[Run[Any]]] = set()
        for each in tools:
            if not isinstance(each, ToolSource):
                self._add(each if isinstance(each, Runnable) else as_tool(each))

    async def serve_stdio(self, *, principal: Any = None) -> None:
        """Serve the process that started this one, until it closes stdin."""
        protocol = self.protocol(principal=principal)
        async with stdio_server() as (read, write):
            with redirect_stdout(sys.stderr):  # else a print is buffered, and reaches the client at exit
                await protocol.run(read, write, protocol.create_initialization_options())

    async def serve_http(self, *, tokens: http.Tokens, host: str = "127.0.0.1", port: int = 8000) -> None:
        """Serve streamable HTTP at /mcp until cancelled."""
        async with self.listening(tokens=tokens, host=host, port=port):
            await asyncio.Event().wait()

    @asynccontextmanager
    async def listening(self, *, tokens: http.Tokens, host: str = "127.0.0.1", port: int = 0) -> AsyncIterator[str]:
        """Serve streamable HTTP in the background, by default on a free port, and give the URL."""
        async with http.listening(self.app(tokens=tokens), host, port) as address:
            yield f"{address}/mcp"

    def app(self, *, tokens: http.Tokens) -> Starlette:
        """An ASGI app for /mcp. `tokens` maps each bearer token to its principal, or is a function that does."""
        return http.guarded_app(self.protocol(), tokens)

    def protocol(self, *, principal: Any = None) -> Protocol[Any]:
        """The SDK's own server object, for any other transport."""
        begin_serving()

        async def list_tools(ctx: ServerRequestContext[Any], params: Any) -> types.ListToolsResult:
            return types.ListToolsResult(tools=[offer.spec for offer in (await self._offered()).values()])

        async def call_tool(ctx: ServerRequestContext[Any], params: types.CallToolRequestParams) -> Any:
            caller = http.principal_of(ctx.request) if ctx.request is not None else None
            key = dict(ctx.meta or {}).get(KEY)
            return await self._call(params.name, params.arguments or {}, principal if caller is None else caller, key)

        return Protocol(
            self.name,
            instructions=self._instructions or None,
            lifespan=self._lifespan,
            get_tool_input_schema=lambda name: self._offers[name].spec.input_schema if name in self._offers else None,
            on_list_tools=list_tools,
            on_call_tool=call_tool,
        )

    @asynccontextmanager
    async def _lifespan(self, _: object) -> AsyncIterator[None]:
        try:
            yield
        finally:
            if self._running:  # so that no write is cut short
                await asyncio.wait(self._running)

    def _add(self, target: Runnable[..., Any]) -> None:
        if target.name in self._offers:
            raise errors.UsageError(f"Two of the served tools are called {target.name}. Give one another name=.")
        self._offers[target.name] = Offer(target)

    async def _offered(self) -> dict[str, "Offer"]:
        for source in list(self._sources):
            tools = await source.load()
            if source in self._sources:  # another request may have got here first
                self._sources.remove(source)
                for tool in tools:
                    self._add(tool)
        return self._offers

    async def _call(self, name: str, arguments: dict[str, Any], principal: Any, key: Any) -> types.CallToolResult:
        if (offer := (await self._offered()).get(name)) is None:
            raise MCPError(types.INVALID_PARAMS, f"There is no tool called {name[:100]!r}.")
        # The principal is part of the id, so one caller's key never reaches another's run.
        digest = key and hashlib.sha256(json.encode([driver.owner_of(principal), name, key])).hexdigest()
        id = f"mcp-{digest[:32]}" if digest else driver.new_id()
        target = offer.target.using(id=id, principal=principal)
        try:
            values = offer.tool.parameters.parse(json.encode(arguments))
            given = values if isinstance(target, Function) else await target.prepare((values["prompt"],), {})
            return offer.result_of(await self._drive(id, target, given))
        except (errors.InvalidArguments, errors.RunConflict, errors.Blocked) as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)

    async def _drive(self, id: str, target: Runnable[..., Any], given: Any) -> Run[Any]:
        """If the caller gives up, the run pauses once any write in flight has finished."""
        roots: list[Branch] = []

        async def drive() -> Run[Any]:
            try:  # the same call may still be being served
                return await control.when_free(id, lambda: driver.start(target, given, roots.append))
            except SystemExit:  # it would stop the server, and every other caller's run
                raise MCPError(types.INTERNAL_ERROR, f"{target.name} called sys.exit(). It is paused.") from None

        task = asyncio.create_task(drive(), context=contextvars.Context())
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            if not task.done():
                roots[-1].interrupt(Paused()) if roots else task.cancel()
            raise


class Offer:
    """One flow, agent or tool as MCP describes it."""

    def __init__(self, target: Runnable[..., Any]) -> None:
        self.target = target
        self.tool = tool = target if isinstance(target, Tool) else Delegate(target)
        effect = target.effect if isinstance(target, Tool) else "write"
        schema = tool.result.dumped_schema()
        self._wrap = bool(schema) and (schema.get("type") != "object" or is_wrapper(schema))
        if self._wrap:
            shared = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            schema = {"type": "object", "properties": {"result": schema}, "required": ["result"], **shared}
        self.spec = types.Tool(
            name=target.name,
            description=tool.description or None,
            input_schema=tool.parameters.schema,
            output_schema=schema or None,
            annotations=types.ToolAnnotations(read_only_hint=effect == "read"),
        )

    def result_of(self, run: Run[Any]) -> types.CallToolResult:
        about: dict[str, Any] = {"id": run.id, "status": run.status}
        if run.status == "done":
            output = run.to_json()["output"]
            text = output if isinstance(output, str) else json.encode(output).decode()
            data = {"result": output} if self._wrap else output if isinstance(output, dict) else None
            return types.CallToolResult(
                content=[types.TextContent(text=text)], structured_content=data, _meta={RUN: about}
            )
        about["effects"] = run.status != "failed" or _has_written(run)  # something happened, or yet may
        if run.status == "waiting":
            about["questions"] = [question.id for question in run.questions]
            text = f"Not finished: run {run.id} waits for a person, and goes on when they answer. Do not call again."
        elif isinstance(run.error, PUBLIC) or getattr(run.error, "reason", "") in ("error", "denied"):
            text = run.to_json()["error"]["message"]
        else:
            text = f"{self.target.name} did not finish. The server's journal has the cause, under run {run.id}."
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True, _meta={RUN: about})


def _has_written(run: Run[Any]) -> bool:
    """Whether a write took effect, or may have."""
    writes: set[str] = set()
    for record in run.records:
        if isinstance(record, r.Began):
            writes.add(record.key)
        elif isinstance(record, r.Failed) and record.error.details.get("reason") in ("error", "unavailable"):
            writes.discard(record.key)
    return bool(writes)
