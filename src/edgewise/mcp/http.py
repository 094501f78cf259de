"""Bearer tokens and a listening socket for the MCP server."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import uvicorn
from mcp.server import Server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from edgewise.runtime.callbacks import resolved
from edgewise.runtime.serving import open_listener, token_lookup

Tokens = Mapping[str, Any] | Callable[[str], Any]
GRACE = 5  # seconds that open requests get at shutdown, before their runs are paused
_PRINCIPAL = "edgewise.principal"


def guarded_app(server: Server[Any], tokens: Tokens) -> Starlette:
    # No session, so any replica can take any request. A web page has no token, so the Host header needs no check.
    any_host = TransportSecuritySettings(enable_dns_rebinding_protection=False)
    app = server.streamable_http_app(stateless_http=True, transport_security=any_host)
    if callable(tokens):
        app.add_middleware(_RequireToken, tokens)
    else:
        lookup = token_lookup(tokens)
        app.add_middleware(_RequireToken, lambda token: lookup(token.encode()))
    return app


def principal_of(request: Any) -> Any:
    return request.scope.get(_PRINCIPAL)


class _RequireToken:
    def __init__(self, app: ASGIApp, identify: Callable[[str], Any]) -> None:
        self._app, self._identify = app, identify

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
            principal = scheme.lower() == "bearer" and token.strip() and await resolved(self._identify(token.strip()))
            if not principal:
                body = {"error": "invalid_token", "error_description": "Send Authorization: Bearer TOKEN."}
                return await JSONResponse(body, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
            scope[_PRINCIPAL] = principal
        return await self._app(scope, receive, send)


class _Background(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they belong to the program that this runs in


@asynccontextmanager
async def listening(app: ASGIApp, host: str, port: int) -> AsyncIterator[str]:
    listener, url = open_listener(host, port)
    server = _Background(uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=GRACE))
    with listener:
        serving = asyncio.create_task(server.serve([listener]), context=contextvars.Context())
        try:
            yield url
        finally:
            while not (server.started or serving.done()):  # uvicorn skips its shutdown if stopped sooner
                await asyncio.sleep(0.01)
            server.should_exit = True
            await serving
