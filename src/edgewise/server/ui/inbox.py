"""Open questions, each with the form that answers it."""

import hashlib
from typing import Any

from msgspec import UNSET, Struct, json

from edgewise.journal import open_store
from edgewise.journal import records as r
from edgewise.journal.history import History, Inquiry
from edgewise.journal.store import RunFilter, RunInfo
from edgewise.runtime.run import Run
from edgewise.server.access import Caller
from edgewise.server.ui.detail import input_of
from edgewise.server.ui.forms import Field, Posted, form_for
from edgewise.types.errors import InvalidAnswer, RunConflict

PAGE = 30  # runs
MOST_WAITING = 5000
MOST_PAUSED = 30


class Card(Struct):
    """A question as it is shown. `values` fill its form, and `problem` says why they were not taken."""

    info: RunInfo
    run: Run[Any]
    history: History
    inquiry: Inquiry
    values: Posted | None = None
    problem: str = ""

    @property
    def asked(self) -> r.Asked:
        return self.inquiry.asked

    @property
    def subject(self) -> Any:
        return json.decode(self.asked.subject)

    @property
    def default(self) -> Any:
        return json.decode(self.asked.default)

    @property
    def digest(self) -> str:
        """Ties a post to what was shown: a deleted run's id, and so its questions' ids, can be used again."""
        return hashlib.sha256(r.encode(self.asked)).hexdigest()[:24]

    @property
    def run_input(self) -> Any:
        first = self.run.records[0]
        return input_of(first) if isinstance(first, r.Started) else None

    @property
    def reply(self) -> r.Replied | None:
        """The model's reply that asked for this call, if one did."""
        origin = self.history.steps.get(self.asked.origin) if self.asked.origin else None
        return origin.outcome if origin and isinstance(origin.outcome, r.Replied) else None

    @property
    def description(self) -> str:
        tools = (tool for config in self.history.configs.values() for tool in config.tools)
        return next((tool.description for tool in tools if tool.name == self.asked.name), "")

    @property
    def form(self) -> Field | None:
        schema = self.asked.schema
        if self.asked.kind == "unknown":
            result = schema["anyOf"][1]["properties"]["result"]
            return None if result.get("type") == "null" else form_for(result, schema, "What it returned")
        return form_for(schema) if self.asked.kind == "review" else None

    def filled(self) -> Posted:
        """What was just posted, or else the answer that the type's validators turned down, or else the defaults."""
        if self.values is not None or not (form := self.form):
            return self.values or {}
        earlier = [each for each in self.run.records if isinstance(each, r.Answered) and each.id == self.asked.id]
        value = json.decode(earlier[-1].value) if earlier else UNSET
        return form.filled(value["result"] if self.asked.kind == "unknown" and isinstance(value, dict) else value)

    def read(self, posted: Posted) -> Any:
        if posted.get("shown") != [self.digest]:
            raise RunConflict("This is not the question that you were shown, so nothing was recorded. Reload the page.")
        verdict, form = posted.get("verdict", [""])[0], self.form
        match self.asked.kind, verdict:
            case "approval", "approve" | "refuse":
                return verdict == "approve"
            case "unknown", "retry" | "failed":
                return verdict
            case "unknown", "happened":
                return {"result": form.read(posted) if form else None}
            case "review", _ if form:
                if (value := form.read(posted)) == "" and form.kind == "text":  # far likelier a slip than meant
                    raise InvalidAnswer("Write an answer first.")
                return value
        raise InvalidAnswer("Choose one of the answers.")


def cards_of(info: RunInfo, run: Run[Any], history: History | None = None) -> list[Card]:
    history = history or History(run.records)
    if info.status in ("done", "cancelled"):
        return []
    return [Card(info, run, history, inquiry) for inquiry in history.open_questions()]


async def waiting(caller: Caller, limit: int) -> list[RunInfo]:
    return await open_store().runs(caller.narrow(RunFilter(status="waiting")), limit)


async def queue(caller: Caller) -> list[RunInfo]:
    """The runs that may have open questions, the one that has waited longest first."""
    # A run with several questions is paused from the first answer until something resumes it.
    paused = await open_store().runs(caller.narrow(RunFilter(status="paused")), MOST_PAUSED)
    return sorted([*await waiting(caller, MOST_WAITING), *paused], key=lambda info: info.updated)
