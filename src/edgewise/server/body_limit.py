"""Caps request bodies. Starlette's own cap answers in plain text, and this API's errors are JSON."""

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class BodyLimit:
    def __init__(self, app: ASGIApp, limit: int) -> None:
        self._app, self._limit = app, limit

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        declared, size = int(Headers(scope=scope).get("content-length", 0)), 0

        async def counted() -> Message:
            nonlocal size
            if declared <= self._limit:
                message = await receive()
                if (size := size + len(message.get("body", b""))) <= self._limit:
                    return message
            raise HTTPException(413, f"The body is over {self._limit} bytes. The operator can raise --max-body.")

        return await self._app(scope, counted, send)
