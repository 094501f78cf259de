"""`/flows` and `/runs`."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Body, HTTPException, Query, Request, Response
from pydantic import BaseModel, ValidationError, create_model

from edgewise.journal import open_store
from edgewise.journal.store import RunFilter
from edgewise.runtime.typed.shapes import explain, problems
from edgewise.server.api import documents as docs
from edgewise.server.api.client import Client, Exchange
from edgewise.server.api.sse import END
from edgewise.server.catalog import AnyFlow
from edgewise.server.privacy import shown
from edgewise.server.statuses import json_response
from edgewise.types.errors import InvalidAnswer, InvalidArguments
from edgewise.types.trace import Status

M = TypeVar("M", bound=BaseModel)
Name = Annotated[str | None, Query(pattern=r"^[^\x00]*$")]
Null: Any = Annotated[None, "no output yet"]  # unlike None itself, it makes a union with any annotation
WAITS = {"parameters": [docs.PREFER, docs.WAIT]}

router = APIRouter(tags=["runs"])


def flow_named(client: Exchange, name: str) -> AnyFlow:
    flows = client.service.catalog.flows
    if name not in flows:
        raise HTTPException(404, f"There is no flow {name[:100]!r}. There are: {', '.join(flows)}.")
    return flows[name]


async def read_body(client: Exchange, model: type[M]) -> M:
    try:
        return model.model_validate_json(await client.body())
    except ValidationError as error:
        raise InvalidArguments(f"Bad request: {explain(error)}.", fields=problems(error)) from None


def body_of(model: type[BaseModel]) -> dict[str, Any]:
    """The OpenAPI for a body that `read_body` reads, whose schema must have no parts to refer to."""
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": model.model_json_schema()}}}}


@router.post("/flows/{name}", include_in_schema=False)
async def start(request: Request) -> Response:
    client = Exchange(request)  # each parameter that FastAPI resolves adds to every call
    flow = flow_named(client, request.path_params["name"])
    arguments = flow.parameters.parse(await client.body())
    live = client.patience is not None or client.wants_events
    return await client.follow(await client.start(flow, arguments, live=live))


def describe(flow: AnyFlow, described: APIRouter) -> None:
    """Add a route that only OpenAPI sees. `start` takes its requests, and validates them as every other caller's."""

    async def endpoint(arguments: Any) -> None: ...

    endpoint.__annotations__["arguments"] = Annotated[flow.signature.annotation, Body()]
    endpoint.__defaults__ = None if flow.parameters.schema.get("required") else (None,)
    run = create_model(f"{flow.name}_run", __base__=docs.RunReply, output=(flow.result.annotation | Null, ...))
    described.add_api_route(
        f"/flows/{flow.name}",
        endpoint,
        methods=["POST"],
        operation_id=f"run_{flow.name}",
        summary=flow.name,
        description=flow.description,
        tags=["flows"],
        responses=docs.driving(run),
        openapi_extra={"parameters": [docs.IDEMPOTENCY, docs.PREFER, docs.WAIT]},
    )


@router.get("/runs", operation_id="list_runs", responses={200: {"model": docs.RunPage}})
async def list_runs(
    client: Client,
    status: Status | None = None,
    flow: Name = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    before: Name = None,
) -> Response:
    """The caller's runs, newest first. A reviewer who asks for `status=waiting` gets those of everyone."""
    if before is not None:
        await client.caller.info(before)
    rows = await open_store().runs(client.caller.narrow(RunFilter(status=status, name=flow, before=before)), limit + 1)
    return json_response({"runs": rows[:limit], "next": rows[limit - 1].id if len(rows) > limit else None})


@router.get(
    "/runs/{id:path}/events",
    operation_id="get_events",
    response_class=Response,
    responses={200: {"content": docs.EVENTS}, 204: {"description": "The client has had the last event."}},
)
async def events(id: str, client: Client, after: str = "") -> Response:
    """The run's events until it stops. To rejoin, send the last id as `Last-Event-ID`, or as `after`."""
    await client.caller.info(id)
    if client.request.headers.get("last-event-id", after) == END:
        return Response(status_code=204)  # which stops a browser's EventSource from reconnecting
    return client.events(id, after)


@router.post(
    "/runs/{id:path}/answer",
    operation_id="answer",
    responses=docs.driving() | {409: {"model": docs.ErrorReply, "description": "It is answered already."}},
    openapi_extra=WAITS | body_of(docs.RunAnswer),
)
async def answer(id: str, client: Client) -> Response:
    """Answer a question, once, and resume its run. With auth, only a reviewer may."""
    client.caller.must_review()
    given, patience = await read_body(client, docs.RunAnswer), client.patience
    job = await client.service.answer(client.caller, id, given.value, question=given.question, note=given.note)
    if patience is None and not client.wants_events:
        # The type's own validators see the answer only when the run resumes.
        asked = (await client.service.outcome(job)).questions
        if again := next((each for each in asked if each.id == (given.question or f"{id}:q1")), None):
            raise InvalidAnswer(f"{again.reason} Question {again.id} is still open.")
    return await client.follow(job)


@router.post("/runs/{id:path}/resume", operation_id="resume", responses=docs.driving(), openapi_extra=WAITS)
async def resume(id: str, client: Client) -> Response:
    """Try a failed run again from where it stopped. Finished steps are not paid for again."""
    _ = client.patience  # a bad ?wait= is refused before anything is done
    return await client.follow(await client.service.resume(client.caller, id))


@router.post("/runs/{id:path}/cancel", operation_id="cancel", responses={200: {"model": docs.RunReply}})
async def cancel(id: str, client: Client) -> Response:
    """Stop a run for good, and undo its writes. One that is done gives 409."""
    run = await client.service.outcome(await client.service.cancel(client.caller, id))
    return json_response(shown(run, client.caller))


# Last, since an id may hold a slash, and so this path matches all those above.
@router.get(
    "/runs/{id:path}",
    operation_id="get_run",
    responses={200: {"model": docs.RunReply}},
    openapi_extra={"parameters": [docs.PREFER]},
)
async def get_run(id: str, client: Client) -> Response:
    """The run as it stands. With `Prefer: wait=N`, one that is running gets N seconds to stop."""
    await client.caller.info(id)
    if patience := client.patience:
        with suppress(TimeoutError):
            await asyncio.wait_for(client.service.settled(id), patience)
    return json_response(shown(await client.service.read(id), client.caller))
