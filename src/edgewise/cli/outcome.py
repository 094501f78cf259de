"""How a run is printed: each event as it happens, then its outcome and its open questions."""

import shlex
import traceback
from pathlib import Path
from typing import Any

from msgspec import json

import edgewise as ew
from edgewise.cli import output as out
from edgewise.cli.output import brief, say
from edgewise.types import events
from edgewise.types.wording import plural

_OUTCOMES = """'{"result": ...}' if it did. If it did not: failed, or retry to run it again"""


def print_event(event: events.Progress) -> None:
    match event:
        case events.ModelCalled():
            say(f"  model  {event.model}  {out.spend(event.usage)}, {event.seconds:.1f} s", err=True, fg="cyan")
        case events.ToolStarted():
            say(f"  tool   {event.name} {brief(event.args)}", err=True)
        case events.ToolEnded():
            say(f"         → {brief(event.error or event.result)}", err=True, dim=True)
        case events.Note():
            say(f"  {event.name:6} {brief(event.text, 200)}", err=True, fg="yellow")


def print_own_frames(error: Exception | None) -> None:
    """For a bug in the user's code, where in that code it was raised."""
    if error and not isinstance(error, ew.EdgewiseError):
        ours = Path(ew.__file__).parent
        frames = [f for f in traceback.extract_tb(error.__traceback__) if not Path(f.filename).is_relative_to(ours)]
        say("".join(traceback.format_list(frames)).rstrip(), err=True)


def print_outcome(result: ew.Run[Any], *, err: bool = True) -> None:
    """The output on stdout; the status, the error and the open questions beside it."""
    document, usage = result.to_json(), result.usage
    if result.status == "done":
        value = document["output"]
        say(value if isinstance(value, str) else json.format(json.encode(value)).decode())
    if isinstance(result.error, ew.Undone):
        say(f"error: {result.error}", err=err, fg="red")
    elif document["error"] and result.status != "cancelled":
        say(f"error: {document['error']['message']}", err=err, fg="red")
    for question in result.questions if result.status == "waiting" else ():
        print_question(question, err=err)
    calls = plural(usage.calls, "model call")
    marked = ", best effort" if result.best_effort else ""
    say(f"run {result.id} {result.status}{marked}: {calls}, {out.spend(usage)}", err=err, bold=True)


def print_question(question: ew.Question, *, err: bool = False) -> None:
    title, choices = {
        "approval": (f"Approve {question.tool}?", "true or false"),
        "unknown": (f"Did {question.tool} take effect?", _OUTCOMES),
        "review": ("Review", f"JSON that fits {json.encode(question.schema).decode()}"),
    }[question.kind]
    say(f"{title} {question.reason}".rstrip(), err=err, fg="yellow", bold=True)
    say(f"  {json.encode(question.subject).decode()}", err=err)
    say(f"  The answer is {choices}.", err=err, dim=True)
    # Pasted as it stands, this line is a shell error, and decides nothing.
    say(f"  edgewise answer {shlex.quote(question.id)} <ANSWER>", err=err)
