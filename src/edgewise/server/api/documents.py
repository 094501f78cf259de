"""The API's bodies, as its OpenAPI describes them."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from edgewise.types.trace import QuestionKind, Status


class ErrorDetail(BaseModel):
    model_config = ConfigDict(extra="allow")

    type: str
    message: str
    fields: dict[str, str] = Field({}, description="The problem with each bad field.")


class ErrorReply(BaseModel):
    """If a run failed, its other fields are here too."""

    model_config = ConfigDict(extra="allow")

    error: ErrorDetail


class RunUsage(BaseModel):
    calls: int
    input_tokens: int
    output_tokens: int
    usd: float | None = Field(description="Null if a call had no known price.")
    cached_tokens: int
    reasoning_tokens: int
    tool_calls: int


class RunQuestion(BaseModel):
    id: str
    run_id: str
    kind: QuestionKind
    subject: Any = Field(description="What is to be reviewed, or the arguments of `tool`.")
    answer_schema: dict[str, Any] = Field(alias="schema", description="The JSON Schema that an answer must fit.")
    tool: str
    reason: str
    expires_at: float | None
    default: Any


class RunReply(BaseModel):
    id: str
    status: Status
    output: Any = Field(description="Null unless the run is done.")
    error: ErrorDetail | None
    questions: list[RunQuestion]
    usage: RunUsage
    best_effort: bool


class RunRow(BaseModel):
    id: str
    name: str
    principal: str | None
    status: Status
    created: int = Field(description="Unix milliseconds.")
    updated: int
    usage: RunUsage


class RunPage(BaseModel):
    runs: list[RunRow]
    next: str | None = Field(description="Pass it as `before` for the next page. Null on the last.")


class RunAnswer(BaseModel):
    model_config = ConfigDict(extra="forbid")

    value: Any = Field(description="It must fit the question's schema. An approval is true or false.")
    question: str | None = Field(None, min_length=1, description="May be left out if the run has asked only one.")
    note: str = Field("", description="The reason for a refusal, which the model is shown.")


def _header(name: str, description: str, **schema: Any) -> dict[str, Any]:
    return {"name": name, "in": "header", "description": description, "schema": {"type": "string", **schema}}


IDEMPOTENCY = _header(
    "Idempotency-Key", "The same key again gives, joins or resumes the same run.", minLength=1, maxLength=255
)
PREFER = _header("Prefer", "`respond-async` for a 202 at once, or `wait=N` for one after N seconds.")
WAIT = {"name": "wait", "in": "query", "description": "False gives a 202 at once.", "schema": {"type": "boolean"}}
EVENTS: dict[str, Any] = {"text/event-stream": {}}
ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorReply, "description": "The request was refused, or the run failed."},
    "5XX": {"model": ErrorReply, "description": "500 is a bug, 502 the provider's fault, and 503 overload."},
}


def driving(run: type[RunReply] = RunReply) -> dict[int | str, dict[str, Any]]:
    """The responses of a request that drives a run."""
    location = {"Location": {"description": "The callback URL, /runs/ID.", "schema": {"type": "string"}}}
    return {
        200: {"model": run, "content": EVENTS, "description": "The finished run, or its events if they are accepted."},
        202: {"model": run, "headers": location, "description": "The run waits for a person, or the client does not."},
        400: {"model": ErrorReply, "description": "Bad input. No model was called."},
        422: {"model": ErrorReply, "description": "The run reached a limit."},
    }
