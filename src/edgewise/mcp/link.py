"""The way to one MCP server: it connects when needed, says what each failure means, and hides the secrets."""

import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import httpx2
import mcp
from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import SecretStr

from edgewise._loop import PerLoop
from edgewise.mcp.connection import Connection, Transport, TurnedAway, over_http, over_stdio, was_not_sent
from edgewise.runtime.failures import MASK
from edgewise.types.errors import ToolError, ToolUnavailable, UsageError

Token = str | SecretStr | Callable[[], str | SecretStr]
KEY = "edgewise/key"  # in a call's _meta: the same each time that call is tried
RUN = "edgewise/run"  # in a result's _meta: the run that served it
MAX_PAGES = 1000
MIN_SECRET = 8  # characters. A shorter value is too likely to be an ordinary word of a result.
NOT_RUN = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)


class Link:
    def __init__(
        self,
        server: str | Sequence[str | os.PathLike[str]],
        token: Token | None,
        headers: Mapping[str, str],
        env: Mapping[str, str],
        cwd: str | os.PathLike[str] | None,
        timeout: float,
    ) -> None:
        self._token, self._headers, self._timeout = token, dict(headers), timeout
        self._tokens: set[str] = set()  # hidden in results and errors
        self._settings = {*env.values(), *headers.values()}  # may be secret, or a path: hidden in errors only
        self._where: str | mcp.StdioServerParameters
        if isinstance(server, str) and re.match(r"https?://", server, re.IGNORECASE):
            if env or cwd:
                raise UsageError("env= and cwd= are for a server that is started by a command, not for a URL.")
            url = urlsplit(server)
            self._where, self.label = server, f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
            self._settings |= {url.password or "", *(value for _, value in parse_qsl(url.query))}
        else:
            words = shlex.split(server) if isinstance(server, str) else [os.fspath(word) for word in server]
            if not words or "://" in words[0]:
                raise UsageError("Name an MCP server by an http(s) URL, or by the command that starts it.")
            if token is not None or headers:
                raise UsageError("token= and headers= are for a URL. Give a command its secrets in env=.")
            folder = os.fspath(cwd) if cwd else None
            self._where = mcp.StdioServerParameters(command=words[0], args=words[1:], env=dict(env), cwd=folder)
            self.label = PurePath(words[0]).name  # its arguments may hold a password
        self._open = PerLoop[list[Connection]](list, _close_all)

    async def close(self) -> None:
        await _close_all(self._open.get())

    async def listing(self) -> list[types.Tool]:
        client, tools, cursor = await self._client(), [], None
        try:
            for _ in range(MAX_PAGES):
                page = await client.session.list_tools(params=types.PaginatedRequestParams(cursor=cursor))
                tools += [types.Tool.model_validate(self._hidden(_data(tool))) for tool in page.tools]
                if not (cursor := page.next_cursor):
                    return tools
            problem = f"its list of tools does not end within {MAX_PAGES} pages"
        except Exception as error:
            problem = self._describe(error)
            if isinstance(error, SessionNotFoundError) or isinstance(error.__cause__, TurnedAway):
                self._retire(client)
        raise self.unavailable(problem)

    async def call(self, name: str, arguments: dict[str, Any], key: str, again: bool = True) -> types.CallToolResult:
        """Raises `ToolError` only where it is sure that nothing happened."""
        client = await self._client()
        meta: Any = {KEY: key}
        try:
            result = await client.call_tool(name, arguments, meta=meta)
        except Exception as error:
            failure = error  # raised outside this block, so that no traceback shows the original
        else:
            return types.CallToolResult.model_validate(self._hidden(_data(result))) if self._tokens else result
        problem, lost_session = self._describe(failure), isinstance(failure, SessionNotFoundError)
        if lost_session or (isinstance(failure.__cause__, TurnedAway) and callable(self._token)):
            self._retire(client)
            if again:
                return await self.call(name, arguments, key, again=False)
        if lost_session or was_not_sent(failure):
            raise self.unavailable(problem)
        if isinstance(failure, MCPError) and failure.code in NOT_RUN:
            raise ToolError(f"The MCP server refused the call: {problem}")
        kind = ConnectionError if isinstance(failure, ConnectionClosedError) else RuntimeError
        raise kind(f"The MCP server {self.label} gave no usable result: {problem}")

    def unavailable(self, problem: str) -> ToolUnavailable:
        return ToolUnavailable(f"Cannot use the MCP server {self.label}: {problem.rstrip('.')}.")

    def without_secrets(self, text: str) -> str:
        for secret in (*self._tokens, *(value for value in self._settings if len(value) >= MIN_SECRET)):
            text = text.replace(secret, MASK)
        return text

    async def _client(self) -> mcp.Client:
        held = self._open.get()
        if not (held and held[-1].is_open):
            held[:] = [*(each for each in held if each.is_open), Connection(self._transport, self._timeout)]
        try:
            return await held[-1].client()
        except UsageError:
            raise
        except Exception as error:
            problem = self._describe(error)
        raise self.unavailable(problem)

    def _retire(self, client: mcp.Client) -> None:
        """Have the next call connect anew, unless another call has seen to that. Calls in flight go on."""
        held = self._open.get()
        if held and held[-1].holds(client):
            held.append(Connection(self._transport, self._timeout))

    def _transport(self, gone: Callable[[], None]) -> Transport:
        if not isinstance(self._where, str):
            return over_stdio(self._where, gone)
        if self._token is None:
            return over_http(self._where, self._headers)
        given = self._token() if callable(self._token) else self._token
        token = (given.get_secret_value() if isinstance(given, SecretStr) else given or "").strip()
        if not re.fullmatch(r"[!-~]+", token):
            raise UsageError(f"The token for {self.label} is empty, or has characters that a header cannot carry.")
        self._tokens.add(token)
        return over_http(self._where, {**self._headers, "Authorization": f"Bearer {token}"})

    def _describe(self, error: Exception) -> str:
        cause = error.__cause__ if isinstance(error.__cause__, httpx2.RequestError) else error
        if isinstance(cause, TimeoutError):
            return f"it did not answer within {self._timeout:g} s"
        if isinstance(cause, FileNotFoundError):
            return f"there is no {cause.filename}"
        if isinstance(cause, ConnectionClosedError) and not isinstance(self._where, str):
            return "it exited, and its stderr may say why"
        named = str(cause) if isinstance(cause, MCPError | TurnedAway) else f"{type(cause).__name__}: {cause}"
        return self.without_secrets(named)[:2000].removesuffix(": ")

    def _hidden(self, data: Any) -> Any:
        """JSON data without the token, which a server may quote back."""
        if isinstance(data, str):
            for token in self._tokens:
                quoted = token if len(token) >= MIN_SECRET else f"Bearer {token}"
                data = data.replace(quoted, MASK)
        elif self._tokens and isinstance(data, dict):
            return {self._hidden(key): self._hidden(value) for key, value in data.items()}
        elif self._tokens and isinstance(data, list):
            return [self._hidden(item) for item in data]
        return data


def _data(model: types.Tool | types.CallToolResult) -> Any:
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True)


async def _close_all(connections: list[Connection]) -> None:
    while connections:
        await connections.pop().close()
