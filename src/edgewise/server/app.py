"""`App`: a FastAPI app that serves flows."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from datetime import timedelta
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.openapi.docs import get_swagger_ui_html
from starlette.exceptions import HTTPException as AnyHTTPException
from starlette.types import Receive, Scope, Send

from edgewise.journal import open_store
from edgewise.models.model import Model
from edgewise.runtime.limits import to_seconds
from edgewise.server.access import Access, Guard
from edgewise.server.api import chat, documents, routes
from edgewise.server.body_limit import BodyLimit
from edgewise.server.catalog import Catalog, Flows
from edgewise.server.service import RETRY, Service, log
from edgewise.server.statuses import OF_REQUESTS, Unfinished, json_response, on_error
from edgewise.server.ui import Pages
from edgewise.server.upkeep import Upkeep
from edgewise.types.errors import StoreError

HEALTH_WAIT = 3.0  # seconds; any other request waits a minute for Postgres to come back


class App(FastAPI):
    """Serves flows, alone or mounted in another app: `FastAPI(lifespan=flows.lifespan).mount("/ai", flows)`.

    Args:
        flows: A list of flows, a mapping from names to flows, or a module.
        routers: Routes of your own, put behind the same auth. They call flows through `Client`.
        auth: `Tokens`, or a FastAPI dependency that gives a string or an `ew.Principal`.
        hosts: The names, besides loopback's, under which clients reach the server.
        origins: The web pages, besides the server's own, that may call it.
        model: Replaces every model within the flows.
        max_runs: The runs in flight at which new ones get a 503.
        max_runs_each: One principal's runs in flight at which its new ones get a 429.
        max_body: The size in bytes past which a body gets a 413.
        drain: How long runs get to finish at shutdown, before they are paused.
        keep: The age at which ended runs and unused conversations are deleted. None keeps them.

    Attributes:
        access: The rules for who may call.
        service: Answers, resumes and cancels the served flows' runs.
    """

    def __init__(
        self,
        flows: Flows,
        *,
        routers: Iterable[APIRouter] = (),
        auth: Callable[..., Any] | None = None,
        hosts: Iterable[str] = (),
        origins: Iterable[str] = (),
        model: Model | str | None = None,
        max_runs: int = 2000,
        max_runs_each: int = 1000,
        max_body: int = 1 << 20,
        drain: float | timedelta = 20,
        keep: timedelta | None = None,
        title: str = "edgewise",
    ) -> None:
        handled = (Exception, AnyHTTPException, RequestValidationError, Unfinished, *dict(OF_REQUESTS))
        super().__init__(
            title=title,
            version=version("edgewise"),
            lifespan=self.lifespan,
            openapi_url=None,  # it is served below, behind auth
            responses=documents.ERRORS,
            exception_handlers=dict.fromkeys(handled, on_error),
        )
        self.access = access = Access(auth, hosts=hosts, origins=origins)
        self.service = Service(Catalog(flows, model), max_runs, max_runs_each)
        self._drain, self._keep = to_seconds(drain), keep
        self._upkeep: asyncio.Task[None] | None = None

        described = APIRouter()
        for flow in self.service.catalog.flows.values():
            routes.describe(flow, described)
        chat.describe(self.service.catalog.flows, described)
        self.add_api_route("/health", _health, operation_id="health", summary="Health", tags=["server"])
        self.router.dependencies.append(Depends(access.caller))  # for every route from here on, a user's included
        for router in (routes.router, chat.router, *routers, described, _pages):
            self.include_router(router)
        self.mount("/ui", Pages(access, self.service.answer, self.service.catalog.flows))
        self.add_middleware(BodyLimit, limit=max_body)
        if access.origins:
            everything = {"allow_methods": ["*"], "allow_headers": ["*"], "expose_headers": ["Location", "Retry-After"]}
            self.add_middleware(CORSMiddleware, allow_origins=sorted(access.origins), **everything)  # type: ignore[arg-type]
        self.add_middleware(Guard, access=access)

    @asynccontextmanager
    async def lifespan(self, _: object = None) -> AsyncIterator[None]:
        """Resumes unfinished runs at the start, and drains at the end. An outer app must pass it on."""
        open_store()
        self.service.draining = False
        self._look_after_runs()
        try:
            yield
        finally:
            await self.drain()

    async def drain(self) -> None:
        """Refuse new work, let runs finish for a while, and pause the rest."""
        if self._upkeep:
            self._upkeep.cancel()
        await self.service.drain(self._drain)

    def _look_after_runs(self) -> None:
        if self._upkeep is None or self._upkeep.done():
            self._upkeep = asyncio.create_task(
                Upkeep(self.service, self._keep).forever(), context=contextvars.Context()
            )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and not self.service.draining:
            self._look_after_runs()  # a mounted app's lifespan does not run unless it is passed on
        await super().__call__(scope, receive, send)


async def _health(request: Request) -> Response:
    """200 if the server takes work and its store answers, else 503. It needs no auth."""
    if request.app.service.draining:
        raise HTTPException(503, "The server is shutting down.", RETRY)
    try:
        await asyncio.wait_for(open_store().get(""), HEALTH_WAIT)
    except (StoreError, TimeoutError) as error:  # its text may name the database, and the caller may be anyone
        log.warning("The store failed the health check: %r", error)
        raise HTTPException(503, "The store does not answer.", RETRY) from None
    return json_response({"status": "ok"})


_pages = APIRouter(include_in_schema=False)


@_pages.get("/openapi.json")
async def _openapi(request: Request) -> Response:
    root = request.scope.get("root_path")
    return json_response(request.app.openapi() | ({"servers": [{"url": root}]} if root else {}))


@_pages.get("/docs")
async def _swagger(request: Request) -> Response:
    return get_swagger_ui_html(openapi_url="openapi.json", title=request.app.title)
