"""The routes. Each reads the store through a `Caller`, so ownership holds as it does in the API."""

import asyncio
from collections.abc import Mapping
from typing import Annotated, Any, Protocol
from urllib.parse import parse_qs

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from starlette.exceptions import HTTPException as AnyHTTPException

from edgewise.journal import records as r
from edgewise.journal.store import RunFilter
from edgewise.runtime.control import run_id_of
from edgewise.runtime.runnable import Runnable
from edgewise.server import privacy
from edgewise.server.access import Access, Caller
from edgewise.server.statuses import json_response, status_for
from edgewise.server.ui import charts, detail, inbox, listing
from edgewise.server.ui.render import HEADERS, STATIC, Assets, Links, page
from edgewise.server.ui.resume import NotResumed
from edgewise.server.ui.timeline import Timeline
from edgewise.types.errors import AlreadyAnswered, EdgewiseError, InvalidAnswer

ROWS = 2000  # of a timeline, on one page
BADGE = 100


class Answer(Protocol):
    async def __call__(self, caller: Caller, id: str, value: Any, *, question: str, note: str = "") -> object:
        """Record an answer to a question of the run `id`, and have the run taken up."""


class Pages(FastAPI):
    """The viewer and the inbox, to be mounted in an app that has the `Guard` of `access` and a `BodyLimit`.

    `flows` are those that this process has loaded, by the names that their runs have.
    """

    def __init__(self, access: Access, answer: Answer, flows: Mapping[str, Runnable[..., Any]] | None = None) -> None:
        async def identify(request: Request, caller: Annotated[Caller, Depends(access.caller)]) -> None:
            request.state.caller = caller

        handled = (AnyHTTPException, RequestValidationError, EdgewiseError)
        super().__init__(openapi_url=None, exception_handlers=dict.fromkeys(handled, _on_error))
        self.answer, self.flows = answer, flows or {}
        self.include_router(_router, dependencies=[Depends(identify)])
        self.mount("/static", Assets(directory=STATIC))


_router = APIRouter()


async def _on_error(request: Request, error: Exception) -> Response:
    status, message = status_for(error, 400), str(error)
    if isinstance(error, AnyHTTPException):
        status, message = error.status_code, "There is no such page." if error.detail == "Not Found" else error.detail
    elif isinstance(error, RequestValidationError):
        message = "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())
    response = await page(request, "error.html", status, code=status, message=message, user=None, waiting=0)
    response.headers.update(getattr(error, "headers", None) or {})
    return response


async def _page(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    caller = request.state.caller
    return await page(request, template, status, user=caller, waiting=len(await inbox.waiting(caller, BADGE)), **values)


@_router.get("/")
@_router.get("/runs")
async def _runs(request: Request) -> Response:
    caller, query = request.state.caller, request.query_params
    where = listing.filter_of(query)
    rows = await listing.rows(caller, where, listing.PAGE + 1)
    names, flows = await listing.flows(caller, where)
    return await _page(
        request,
        "runs.html",
        rows=rows[: listing.PAGE],
        more=len(rows) > listing.PAGE,
        names=names,
        served=list(request.app.flows),
        flows=flows,
        filters={name: query.get(name, "") for name in ("flow", "status", "since", "until")},
        before=where.before,
        listing=listing,
    )


@_router.get("/runs/{id:path}")
async def _run(
    request: Request, id: str, step: int | None = None, start: int | None = None, view: str = ""
) -> Response:
    caller = request.state.caller
    info = await caller.info(id)
    version = f"{info.status}-{info.created}-{info.updated}"  # it says nothing of a run that is being driven
    if info.status != "running" and request.headers.get("x-seen") == version:
        return Response(status_code=204, headers=HEADERS)
    run = await privacy.read(caller, info)
    if not (run.records and isinstance(started := run.records[0], r.Started)):
        raise HTTPException(404, "This run has just been deleted.")
    timeline = await asyncio.to_thread(Timeline, run)
    if step is not None and not 0 <= step < len(timeline.by_index):
        raise HTTPException(404, f"This run has no step {step}.")
    row = None if step is None else timeline.by_index[step]
    sent = detail.request_of(timeline, row) if row and row.kind == "model" else None
    if view == "json":
        document = {"step": row.step, "request": sent} if row else run.to_json() | {"trace": run.trace}
        return json_response(document, headers=HEADERS)
    values = {"info": info, "run": run, "started": started, "timeline": timeline, "row": row, "sent": sent}
    if view == "panel":
        return await page(request, "panel.html", detail=detail, **values)
    if start is None:
        start = next((place for place, each in enumerate(timeline.rows) if each is row), 0) // ROWS * ROWS
    start = max(0, min(start, len(timeline.rows) - 1))
    response = await _page(
        request,
        "run.html",
        detail=detail,
        start=start,
        size=ROWS,
        cards=inbox.cards_of(info, run, timeline.history),
        prompts=charts.prompts(timeline),
        spending=charts.spending(timeline),
        **values,
    )
    response.headers["X-Version"] = version
    return response


@_router.get("/flows/{name:path}")
async def _flow(request: Request, name: str, run: str | None = None) -> Response:
    from edgewise.server.ui.graph import view as graph  # `check` takes a while to import

    caller = request.state.caller
    latest = await listing.rows(caller, RunFilter(name=name), graph.LATEST)
    info = await caller.info(run) if run else None
    source = info or (latest[0][0] if latest else None)
    if (info and info.name != name) or not (source or name in request.app.flows):
        raise HTTPException(404, f"There is no such run of a flow called {name[:200]!r}.")
    stored = await privacy.read(caller, source) if source else None
    view = await asyncio.to_thread(graph.view, request.app.flows.get(name), stored, traced=info is not None)
    summary = next(iter((await listing.flows(caller, RunFilter(name=name)))[1]), None)
    return await _page(request, "flow.html", name=name, view=view, latest=latest, traced=info, summary=summary)


async def _card(caller: Caller, question: str) -> inbox.Card | None:
    info = await caller.info(run_id_of(question))
    return next(
        (card for card in inbox.cards_of(info, await privacy.read(caller, info)) if card.asked.id == question), None
    )


async def _inbox_page(
    request: Request, card: inbox.Card | None, start: int = 0, status: int = 200, **notice: str
) -> Response:
    caller = request.state.caller
    queue, start = await inbox.queue(caller), max(start, 0)
    cards = [
        each
        for info in queue[start : start + inbox.PAGE]
        for each in inbox.cards_of(info, await privacy.read(caller, info))
    ]
    shown = card or (cards[0] if cards else None)
    paging = {"start": start, "size": inbox.PAGE, "total": len(queue)}
    return await _page(request, "inbox.html", status, cards=cards, card=shown, notice=notice, **paging)


@_router.get("/inbox")
async def _inbox(request: Request, start: int = 0, answered: str = "") -> Response:
    notice = {"answered": (await request.state.caller.info(answered)).id} if answered else {}
    return await _inbox_page(request, None, start, **notice)


@_router.get("/inbox/{question:path}")
async def _question(request: Request, question: str, start: int = 0) -> Response:
    if card := await _card(request.state.caller, question):
        return await _inbox_page(request, card, start)
    return RedirectResponse(Links(request)("runs", run_id_of(question)), 303)


@_router.post("/inbox/{question:path}")
async def _answer(request: Request, question: str) -> Response:
    caller, id, link = request.state.caller, run_id_of(question), Links(request)
    caller.must_review()
    if not (card := await _card(caller, question)):
        raise AlreadyAnswered("This question is no longer open, so your answer was not recorded.")
    try:
        posted = parse_qs((await request.body()).decode(), keep_blank_values=True, errors="strict", max_num_fields=5000)
    except ValueError as error:
        raise HTTPException(400, f"The form could not be read: {error}.") from None
    try:
        await request.app.answer(caller, id, card.read(posted), question=question, note=posted.get("note", [""])[0])
    except InvalidAnswer as error:
        card.values, card.problem = posted, str(error).partition(" It must fit {")[0]  # the form shows the schema
        return await _inbox_page(request, card, status=400)
    except NotResumed as error:
        return await _inbox_page(request, None, answered=id, trouble=str(error))
    return RedirectResponse(link("runs", id) if "stay" in posted else link("inbox", answered=id), 303)
