"""`edgewise show`: one run's trace, and how its prompts grew."""

import asyncio

import edgewise as ew
from edgewise.cli import output as out
from edgewise.cli.outcome import print_outcome
from edgewise.cli.output import RunId, brief, say

BAR = 40  # characters


def show(id: RunId, as_json: out.JsonFlag = False) -> None:
    """Show every step of a run, and the prompt tokens of each model call."""
    run = asyncio.run(ew.get_run(id))
    calls = [(step.key, step.usage.input_tokens) for step in run.trace if step.reply and step.usage]
    if as_json:
        return out.print_json(run.to_json() | {"trace": run.trace, "prompt_tokens": [tokens for _, tokens in calls]})
    width = max((len(step.key) for step in run.trace), default=0)
    for step in run.trace:
        indent = "  " * (step.key.count(".") + bool(step.key))
        colour = "red" if step.error else {"model": "cyan", "note": "yellow", "question": "yellow"}.get(step.kind)
        say(f"{step.key:{width}} {indent}{_line(step)}", fg=colour)
    if calls:
        say("\nPrompt tokens per call", bold=True)
        most = max(1, *(tokens for _, tokens in calls))
        for key, tokens in calls:
            say(f"{key:{width}} {tokens:>8,} {'█' * max(1, round(BAR * tokens / most))}")
    say()
    return print_outcome(run, err=False)


def _line(step: ew.Step) -> str:
    took = f"{step.ended - step.started:.2f} s" if step.ended else "unfinished"
    match step.kind:
        case "scope":
            limits = "".join(f" {name}={value:g}" for name, value in (step.args or {}).items())
            return f"{step.name if step.text in (step.name, 'branches') else f'{step.text} {step.name}'}{limits}"
        case "model":
            calls = ", ".join(call.name for call in step.reply.calls) if step.reply else ""
            said = step.error or (f"calls {calls}" if calls else step.text)
            return f"model {step.name} ({out.spend(step.usage or ew.Usage())}, {took}) → {brief(said, 70)}"
        case "tool" | "undo":
            return f"{step.kind} {step.name} {brief(step.args, 60)} ({took}) → {brief(step.error or step.result, 70)}"
        case "question":
            given = f"{brief(step.result, 60)} by {step.by or 'someone'}" if step.ended else "not answered"
            return f"{step.text} {step.name.removeprefix('review')} {brief(step.args, 60)} → {given}"
        case "value":
            return f"{step.name} → {step.result}"
        case "note":
            return f"{step.name}: {brief(step.text, 160)}"
