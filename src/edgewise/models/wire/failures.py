"""Turns a provider's error, in whatever shape it came, into the exception that says what to do about it."""

import json
import re
from collections.abc import Mapping
from typing import Any

from edgewise.models.headers import retry_after
from edgewise.types import errors
from edgewise.types.errors import ModelError


class Reported(Exception):
    """The provider sent an error in place of a reply, or in the middle of one."""

    def __init__(self, body: Any) -> None:
        self.body = body


class Malformed(ModelError):
    """The provider could not parse what its own model wrote. The transport makes this a reply, to be repaired."""


_MALFORMED = re.compile(
    r"tool_use_failed|json_validate_failed|output_parse_failed|malformed_function_call"
    r"|(error parsing|failed to parse) tool call"
)
_SPENT = re.compile(
    r"insufficient[_ ](quota|balance|credit|funds)|credit balance|billing_(hard_limit|not_active|error)"
    r"|out of credits|no credits? left|spend(ing)?[_ ](limit|cap)|exceeded_current_quota|budget.{0,12}exceeded"
    r"|usage[_ ]limits?[_ ]?(reached|exceeded)|specified (api |workspace api )?usage limits"
    r"|requestsperday"
)
_OVERFLOW = re.compile(
    r"context[_ ](length|window|size)|(prompt|input) (is )?too long|request[_ ]too[_ ]large|maximum prompt length"
    r"|input token count.{0,40}exceeds|reduce the length|maximum model length|too large for model"
)
_FILTERED = re.compile(r"content[_ ](filter|policy|management)|_policy|responsibleai|moderation|invalid_prompt")
_BAD_KEY = re.compile(r"invalid[_ -](x-)?api[_ -]key|api[_ ]key[_ ](not valid|invalid|expired)|authentication_error")
_NO_MODEL = re.compile(
    r"model_(not_found|decommissioned|deprecated)|decommissioned|retired|(invalid|not a valid) model"
)
_STATUSES = {
    "rate_limit": 429,
    "too_many_requests": 429,
    "resource_exhausted": 429,
    "permission_error": 403,
    "not_found_error": 404,
    "invalid_": 400,
}


def classify(status: int, body: Any, headers: Mapping[str, str]) -> ModelError:
    """`body` is the decoded error, or its text. A `status` of 200 means that the error came inside a reply."""
    error = _innermost(body)
    # The model's own words, which Groq quotes, must not decide what kind of error this is.
    facts = {key: value for key, value in error.items() if key != "failed_generation"}
    text = json.dumps(facts, default=str)[:20_000].lower()
    code = status if status >= 300 else _inner_status(error)
    kind, advice = _kind(code, text)
    detail = " ".join(re.sub(r"<[^<>]*>", " ", _message(error)[:4000]).split())[:500].rstrip(".")
    what = f"HTTP {status}" if status >= 300 else "an error in the reply"
    made = kind(f"{what}: {detail or 'no details'}. {advice}".strip(), status=code)
    if made.retryable:
        made.retry_after = retry_after(headers, text)
    if headers.get("x-should-retry") == "false":
        made.retryable = False
    made.billable = code >= 500 or (status < 300 and kind is errors.Refused)
    return made


def _kind(status: int, text: str) -> tuple[type[ModelError], str]:
    if _MALFORMED.search(text):
        return Malformed, ""
    if status == 402 or _SPENT.search(text):
        return errors.AccessDenied, "The account's quota or credit is spent."
    if status == 401 or _BAD_KEY.search(text):
        return errors.AccessDenied, "Check the API key."
    if status == 413 or (_OVERFLOW.search(text) and (status != 429 or "too large" in text)):
        return errors.ContextOverflow, "Send less, or lower Limits(output_tokens=)."
    if status == 429:
        if "exceeded your current quota" in text and "retry" not in text:
            return errors.AccessDenied, "The account's quota or credit is spent."
        return errors.RateLimited, ""
    if _FILTERED.search(text):
        return errors.Refused, ""
    if status < 400:
        return errors.AccessDenied, "Redirects are not followed: set the base URL to the final address."
    if status in (404, 405, 410, 501) or _NO_MODEL.search(text):
        return errors.AccessDenied, "Check the model's name and the base URL, which often ends in /v1."
    if status in (403, 407):
        return errors.AccessDenied, "Check what the key is allowed to use."
    if status >= 500 or status in (408, 409, 424, 425, 498, 499):
        return errors.Unavailable, ""
    return errors.Rejected, ""


def _innermost(body: Any) -> dict[str, Any]:
    while True:
        if isinstance(body, list) and body:
            body = body[0]
        elif isinstance(body, dict) and isinstance(body.get("error"), dict):
            body = body["error"]
        else:
            return body if isinstance(body, dict) else {"message": body}


def _inner_status(error: dict[str, Any]) -> int:
    labels = [str(error.get(key, "")).lower() for key in ("code", "status", "status_code", "type")]
    for label in labels:
        if re.fullmatch(r"[45][0-9][0-9]", label):
            return int(label)
    return next((status for word, status in _STATUSES.items() if word in " ".join(labels)), 500)


def _message(error: dict[str, Any]) -> str:
    said = error.get("message") or error.get("error") or error.get("detail") or error.get("code") or ""
    upstream = metadata.get("raw") if isinstance(metadata := error.get("metadata"), dict) else None
    return f"{said}: {upstream}" if upstream else str(said)
