"""Turns runs and errors into responses. Each kind of failure has a status of its own."""

import math
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from msgspec import json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from edgewise.runtime.run import Run
from edgewise.types import errors

Json = dict[str, Any]
BUG = "The server's code failed. Its log has the details."

# For the error that ended a run. The first match holds, and anything else is a bug: 500.
OF_RUNS: tuple[tuple[type[Exception], int], ...] = (
    (errors.LimitExceeded, 422),
    (errors.ModelError, 502),
    (errors.RuleBroken, 502),
    (errors.Blocked, 403),
    (errors.Denied, 403),
    (errors.ToolFailed, 424),
    (errors.ToolError, 424),
    (errors.Cancelled, 409),
    (errors.StoreError, 503),
)
# For an error that kept a request from being carried out.
OF_REQUESTS: tuple[tuple[type[Exception], int], ...] = (
    (errors.InvalidArguments, 400),
    (errors.InvalidAnswer, 400),
    (errors.NotStorable, 400),
    (ClientDisconnect, 400),
    (errors.RunNotFound, 404),
    (errors.RunConflict, 409),
    (errors.StoreError, 503),
)


class Unfinished(Exception):
    """Carries the response for a run that has no output out of a route that needs one."""

    def __init__(self, response: Response) -> None:
        self.response = response


def json_response(document: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(json.encode(document), status, headers, "application/json")


def status_of(document: Json) -> int:
    """The status of a request that drove the run."""
    if not (error := document["error"]):
        return 200 if document["status"] == "done" else 202
    kind = getattr(errors, error["type"], Exception)
    if kind is errors.InvalidArguments and not document["usage"]["calls"]:  # such as an empty prompt
        return 400
    if kind is errors.ToolFailed and error.get("reason") == "exception":
        return 500
    return next((status for base, status in OF_RUNS if isinstance(kind, type) and issubclass(kind, base)), 500)


def status_for(error: Exception, default: int = 500) -> int:
    """The status of a request that `error` kept from being carried out."""
    return next((status for kind, status in OF_REQUESTS if isinstance(error, kind)), default)


def problem_of(error: Exception) -> Json:
    """What a client is told of such an error."""
    problem: Json = {"type": type(error).__name__, "message": BUG if status_for(error) == 500 else str(error)}
    return problem | ({"fields": error.fields} if isinstance(error, errors.InvalidArguments) else {})


def retry_header(run: Run[Any], status: int) -> dict[str, str]:
    wait = getattr(run.error, "retry_after", None) or (1 if status == 503 else None)
    return {"Retry-After": str(math.ceil(wait))} if wait else {}


async def on_error(request: Request, error: Exception) -> Response:
    """The handler for every exception, so that all errors have one form."""
    headers: dict[str, str] = {}
    match error:
        case Unfinished():
            return error.response
        case HTTPException():
            status, headers = error.status_code, dict(error.headers or {})
            problem: Json = {"type": _name_of(status), "message": str(error.detail)}
        case RequestValidationError():
            found = error.errors()[:20]
            fields = {".".join(map(str, each["loc"][1:])): each["msg"] for each in found}
            text = "; ".join(f"{field}: {message}" if field else message for field, message in fields.items())
            status, problem = 400, {"type": "InvalidArguments", "message": f"Bad request: {text}.", "fields": fields}
        case _:
            status, problem = status_for(error), problem_of(error)
            if status == 503:
                headers["Retry-After"] = "1"
    return json_response({"error": problem}, status, headers)


def _name_of(status: int) -> str:
    return next((each.phrase.replace(" ", "") for each in HTTPStatus if each == status), "Error")
