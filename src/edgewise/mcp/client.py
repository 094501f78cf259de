"""The tools of an MCP server, as edgewise tools."""

import asyncio
import math
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Generic, Self, TypedDict, Unpack

from mcp import types
from msgspec import json
from typing_extensions import TypeForm, TypeVar

from edgewise._loop import PerLoop
from edgewise.journal.records import EffectKind
from edgewise.mcp.link import RUN, Link, Token
from edgewise.mcp.parameters import SchemaParameters
from edgewise.runtime.context import context
from edgewise.runtime.gate.branch import CURRENT
from edgewise.runtime.tool import Approval, Tool, ToolSource
from edgewise.runtime.typed.shapes import shape_of
from edgewise.types.errors import InvalidArguments, ToolError, ToolFailed, ToolUnavailable, UsageError

T = TypeVar("T", default=Any)
QUIET = 0.25  # seconds for which a failed listing stands, so that callers in a queue do not each wait out a timeout


class ToolSettings(TypedDict, total=False):
    """As for `@ew.tool`."""

    effect: EffectKind
    approval: bool | Callable[..., Any] | Approval
    allow: Callable[..., Any] | None
    undo: Callable[..., Any] | None
    timeout: float | None
    name: str | None


class Client(ToolSource):
    """An MCP server. Put it in an agent's `tools=[...]`, or take single tools with `tool`.

    It connects at first use and closes with the event loop, so it can be made at the top of a module.

    Args:
        server: A URL for streamable HTTP, or the command that starts a stdio server. No shell is involved.
        token: A bearer token, or a function that gives one for each new connection.
        only: The tools that may be used. By default, all.
        reads: The tools that are reads. The rest are writes, whatever the server says of them.
        prefix: Goes before each tool's name, to keep two servers apart.
        headers: More HTTP headers.
        env: Variables for the command, which inherits only a few, such as PATH and HOME.
        cwd: The command's working folder.
        timeout: Seconds for connecting, and for listing the tools.
    """

    def __init__(
        self,
        server: str | Sequence[str | os.PathLike[str]],
        *,
        token: Token | None = None,
        only: Iterable[str] | None = None,
        reads: Iterable[str] = (),
        prefix: str = "",
        headers: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        timeout: float = 60.0,
    ) -> None:
        self.link = Link(server, token, headers or {}, env or {}, cwd, timeout)
        self._only, self._reads = None if only is None else _names(only), _names(reads)
        self._prefix, self._timeout = prefix, timeout
        self._chosen: dict[str, dict[str, Any] | None] = {}  # each tool's settings, or None if it was given several
        self._listed: dict[str, types.Tool] | None = None
        self._failed = -math.inf, ""
        self._listing = PerLoop(asyncio.Lock)

    def tool(
        self,
        tool: str,
        /,
        *,
        output: TypeForm[T] = Any,
        **settings: Unpack[ToolSettings],
    ) -> "RemoteTool[T]":
        """One of the server's tools. Its settings also hold wherever the whole client is given as tools.

        `output` is a type to validate the result as. Text is read as JSON if that type needs it.
        """
        if self._only is not None and tool not in self._only:
            raise UsageError(f"{tool} is not in only= of the MCP client for {self.link.label}. Add it there.")
        given: dict[str, Any] = {**settings} if output is Any else {**settings, "output": output}
        if given:
            self._chosen[tool] = given if self._chosen.get(tool, given) == given else None
        elif (chosen := self._chosen.get(tool, {})) is not None:
            given = chosen
        else:
            raise UsageError(f"{tool} was set up in more than one way. Use the tool that you mean, not the client.")
        usual = {"effect": "read" if tool in self._reads else "write", "name": self._prefix + tool}
        return RemoteTool(self, tool, **usual | given)

    async def load(self) -> list["RemoteTool[Any]"]:
        """Every tool that may be used, with its `description` and `parameters.schema`."""
        listed = await self.listed()
        for name in self._chosen:
            await self.spec(name)  # a misspelt name would leave the real tool without its approval
        tools = [self.tool(name) for name in listed if self._only is None or name in self._only]
        for tool in tools:
            await tool.load()
        return tools

    async def listed(self) -> dict[str, types.Tool]:
        """Asked for once, so a server cannot change a description or a schema under a running process."""
        if self._listed is None:
            async with self._listing.get():
                if self._listed is None:
                    self._listed = await self._list()
        return self._listed

    async def spec(self, name: str) -> types.Tool:
        return self._find(name, await self.listed())

    async def _list(self) -> dict[str, types.Tool]:
        if time.monotonic() - self._failed[0] > QUIET:
            try:
                async with asyncio.timeout(self._timeout):
                    listed = {tool.name: tool for tool in await self.link.listing()}
                for name in (*(self._only or ()), *self._reads):
                    self._find(name, listed)
                return listed
            except TimeoutError:
                problem = str(self.link.unavailable(f"it did not answer within {self._timeout:g} s"))
            except ToolUnavailable as error:
                problem = str(error)
            self._failed = time.monotonic(), problem
        raise ToolUnavailable(self._failed[1])

    def _find(self, name: str, listed: dict[str, types.Tool]) -> types.Tool:
        if name not in listed:
            known = ", ".join(list(listed)[:100]) or "none"
            raise UsageError(f"The MCP server {self.link.label} has no tool called {name}. It has: {known}.")
        return listed[name]

    async def close(self) -> None:
        """Disconnect now, and stop the server if it was started by a command. A later call connects again."""
        await self.link.close()

    async def __aenter__(self) -> Self:
        await self.listed()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<MCP client for {self.link.label}>"


class RemoteTool(Tool[..., T], ToolSource, Generic[T]):
    """Await it with arguments by name, or give it to an agent."""

    parameters: SchemaParameters

    def __init__(self, client: Client, remote: str, output: Any = Any, **settings: Any) -> None:
        async def send(**values: Any) -> Any:
            return await self._send(values)

        super().__init__(send, **settings)
        self.origin, self._client, self._remote = (client, remote), client, remote
        self.parameters, self.description = SchemaParameters(self.name), ""
        self.result = shape_of(output, f"the result of {self.name}")
        self._spec: types.Tool | None = None

    async def load(self) -> list[Self]:
        await self._described()
        return [self]

    async def _described(self) -> types.Tool:
        if self._spec is None:
            self._spec = spec = await self._client.spec(self._remote)
            self.description = spec.description or spec.title or ""
            self.parameters.adopt(spec.input_schema)
        return self._spec

    async def __call__(self, /, *args: Any, **kwargs: Any) -> T:
        await self._prepare_for(args, kwargs)
        return await super().__call__(*args, **kwargs)

    async def prepare(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        await self._prepare_for(args, kwargs)
        return await super().prepare(args, kwargs)

    async def _prepare_for(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        """Fetch the schema, unless this call only replays."""
        if self._spec:
            return
        branch, given = CURRENT.get(), json.decode(self.parameters.encode(args, kwargs))
        step = branch and branch.run.history.steps.get(branch.peek())
        if not (step and step.name == self.name and json.decode(step.args) == given):
            with suppress(ToolUnavailable):  # the call meets it again, and records it
                await self.load()

    async def with_defaults(self, values: dict[str, Any]) -> dict[str, Any]:
        try:
            await self.load()
        except ToolUnavailable as error:
            raise ToolFailed(f"{self.name} failed: {error}", tool=self.name, reason="unavailable") from None
        return self.parameters.with_defaults(values)

    async def _send(self, values: dict[str, Any]) -> Any:
        try:
            spec = await self._described()
            arguments = self.parameters.to_send(values)
            result = await self._client.link.call(self._remote, arguments, context().key)
        except InvalidArguments as error:
            raise ToolError(str(error)) from None
        except UsageError as error:
            raise ToolUnavailable(str(error)) from None
        if result.is_error:
            message = self._client.link.without_secrets(_text(result)) or "The server gave no reason."
            run = (result.meta or {}).get(RUN)
            raise RuntimeError(message) if isinstance(run, dict) and run.get("effects") else ToolError(message)
        if self.result.annotation is types.CallToolResult:
            return result
        value = result.structured_content
        if value is None:
            value = _text(result)
        elif isinstance(value, dict) and is_wrapper(spec.output_schema) and "result" in value:
            value = value["result"]
        try:
            return self.result.parse(json.encode(value))
        except ValueError:
            if not isinstance(value, str):
                raise
        return self.result.parse(value)


def is_wrapper(schema: dict[str, Any] | None) -> bool:
    """Whether a result comes as {"result": ...}, which is how servers send what is not an object."""
    return bool(schema and list(schema.get("properties") or ()) == ["result"])


def _text(result: types.CallToolResult) -> str:
    parts = []
    for block in result.content:
        part = block.resource if isinstance(block, types.EmbeddedResource) else block
        if isinstance(part, types.TextContent | types.TextResourceContents):
            parts.append(part.text)
        elif isinstance(part, types.ResourceLink):
            parts.append(f"[{part.name}]({part.uri})")
        else:
            parts.append(f"[{part.mime_type or 'binary'} content, not shown]")
    return "\n".join(parts)


def _names(given: Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)
