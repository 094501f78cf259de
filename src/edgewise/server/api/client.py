"""One request's hold on the service, for the built-in routes and for a user's own."""

import re
from json import detect_encoding
from typing import Annotated, Any, ParamSpec, TypeVar
from urllib.parse import quote

from fastapi import Depends, Request, Response
from msgspec import json

from edgewise.runtime.flow import Flow
from edgewise.runtime.run import Run
from edgewise.server.access import CALLER, Caller
from edgewise.server.api import sse
from edgewise.server.catalog import AnyFlow
from edgewise.server.privacy import shown
from edgewise.server.service import Job, Service
from edgewise.server.statuses import Unfinished, json_response, retry_header, status_of
from edgewise.types.errors import InvalidArguments

P = ParamSpec("P")
T = TypeVar("T")
_WAIT = re.compile(r"\bwait\s*=\s*\"?(\d{1,6})\b")


class Exchange:
    """`caller` is who sent the request."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.caller: Caller = request.scope[CALLER]
        self.service: Service = request.app.service

    async def call(self, flow: Flow[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a served flow as the request's principal, under its Idempotency-Key, and give the output.

        If there is none, the request ends as `POST /flows/NAME` would: with 202 for a wait, or a failure's status.
        """
        served = self.service.catalog.serving(flow)
        run: Run[T] = await self.service.outcome(await self.start(served, served.parameters.bind(args, kwargs)))
        if run.status != "done":
            raise Unfinished(self.reply(run))
        output: T = served.result.load(json.encode(run.to_json()["output"]))  # it may have finished elsewhere
        return output

    async def start(self, flow: AnyFlow, arguments: dict[str, Any], *, live: bool = False, resets: bool = True) -> Job:
        key = self.request.headers.get("idempotency-key")
        if key is not None and not 0 < len(key) <= 255:
            problem = "must have 1 to 255 characters"
            raise InvalidArguments(f"The Idempotency-Key {problem}.", fields={"Idempotency-Key": problem})
        return await self.service.start(self.caller, flow, arguments, key=key, live=live, resets=resets)

    async def body(self) -> str:
        """The body's JSON text, whatever its Content-Type says: `curl -d` calls it a form."""
        data = await self.request.body()
        try:
            return data.decode(detect_encoding(data)) or "{}"
        except UnicodeDecodeError as error:
            raise InvalidArguments(f"The body is not JSON: {error}.", fields={"": "must be JSON"}) from None

    @property
    def wants_events(self) -> bool:
        return "text/event-stream" in self.request.headers.get("accept", "")

    @property
    def patience(self) -> float | None:
        """The seconds that the client will wait, from `?wait=false` or RFC 7240's Prefer. None is for ever."""
        if (wait := self.request.query_params.get("wait")) not in (None, "true", "false"):
            raise InvalidArguments("wait= is true or false.", fields={"wait": "must be true or false"})
        prefer = ",".join(self.request.headers.getlist("prefer")).lower()
        if found := _WAIT.search(prefer):
            return int(found[1])
        return 0 if wait == "false" or "respond-async" in prefer else None

    def location(self, id: str) -> dict[str, str]:
        return {"Location": quote(f"{self.request.scope.get('root_path', '')}/runs/{id}")}

    def reply(self, run: Run[Any]) -> Response:
        """The response to a request that drove `run`."""
        document = shown(run, self.caller)
        status = status_of(document)
        return json_response(document, status, self.location(run.id) | retry_header(run, status))

    async def follow(self, job: Job) -> Response:
        """Answer with the job's events, its outcome, or its callback URL, as the client has asked."""
        if self.wants_events:
            await self.service.stored(job)
            return self.events(job.id)
        patience = self.patience
        run = await self.service.outcome(job, patience)
        if patience == 0:  # always 202, so that the client needs one path however fast the flow is
            return json_response(shown(run, self.caller), 202, self.location(run.id))
        return self.reply(run)

    def events(self, id: str, after: str = "") -> Response:
        cursor = self.request.headers.get("last-event-id", after)
        return sse.response(sse.events(self.service, self.caller, id, cursor), self.location(id))


async def _exchange(request: Request) -> Exchange:
    return Exchange(request)


Client = Annotated[Exchange, Depends(_exchange)]
"""Annotate a route's parameter with this to call flows from it."""
