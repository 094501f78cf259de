"""`edgewise run`, `resume`, `answer` and `cancel`: the commands that drive a run."""

import asyncio
import getpass
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

import typer
from msgspec import DecodeError, json

import edgewise as ew
from edgewise.cli import output as out
from edgewise.cli.outcome import print_event, print_outcome, print_own_frames
from edgewise.cli.output import JsonFlag, ModelOption, RunId, say
from edgewise.journal.records import Started
from edgewise.runtime import control
from edgewise.runtime.driving.loading import load, load_entry
from edgewise.runtime.function import Function
from edgewise.runtime.runnable import Runnable

MaxUsd = Annotated[float | None, typer.Option(help="A dollar limit for the run, besides those in the code.")]
Who = Annotated[str | None, typer.Option(help="Who is recorded as deciding. Default: your login name.")]


def run(
    flow: Annotated[str, typer.Argument(help="FILE.py:NAME or module:NAME")],
    args: Annotated[list[str] | None, typer.Argument(help="Text for a str parameter, else JSON.")] = None,
    id: Annotated[str | None, typer.Option(help="The same id again resumes or returns that run.")] = None,
    model: ModelOption = None,
    principal: Annotated[str | None, typer.Option(help="Who the run acts for.")] = None,
    max_usd: MaxUsd = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a flow or an agent, showing each call as it happens. Give a parameter by name as --NAME VALUE."""

    async def start() -> ew.Run[Any]:
        target = _watched(load(flow), as_json, id=id, model=model, principal=principal, limits=ew.Limits(usd=max_usd))
        if isinstance(target, Function):
            return await target.run(**target.signature.from_text(*_split(args or [], target.parameters.names)))
        return await target.run(" ".join(_split(args or [], ())[0]))

    _finish(start, as_json)


def resume(
    id: Annotated[str | None, typer.Argument(metavar="ID", help="The run's id.")] = None,
    model: ModelOption = None,
    max_usd: MaxUsd = None,
    expired: Annotated[bool, typer.Option("--expired", help="Resume every run whose question has expired.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Take up a run that crashed, failed or was answered. Finished steps are not repeated."""

    async def take_up(id: str) -> ew.Run[Any]:
        stored = await ew.get_run(id)
        target = None if control.is_over(stored) else await _code_of(stored)
        code = target and _watched(target, as_json, model=model, limits=ew.Limits(usd=max_usd))
        return await (code.resume(id) if code else ew.resume(id))

    async def try_to_take_up(id: str) -> ew.Run[Any]:
        try:
            return await take_up(id)
        except ew.UsageError as error:  # one run whose code is gone must not hold up the others
            stored = await ew.get_run(id)
            stored.error = error
            return stored

    async def sweep() -> list[ew.Run[Any]]:
        return [await try_to_take_up(info.id) for info in await control.expired()]

    if (id is not None) == expired:
        raise ew.UsageError("Give a run's id, or --expired.")
    if id is not None:
        _finish(lambda: take_up(id), as_json)
    with out.prints_to_stderr(as_json):
        resumed = asyncio.run(sweep())
    if as_json:
        out.print_json({"runs": [each.to_json() for each in resumed]})
    for each in () if as_json else resumed:
        print_outcome(each)
    raise typer.Exit(out.FAILED if any(each.error for each in resumed) else out.DONE)


def answer(
    id: Annotated[str, typer.Argument(metavar="ID", help="The question's id, or the run's if it has asked only one.")],
    value: Annotated[str, typer.Argument(metavar="JSON", help="The answer. An approval is true or false.")],
    note: Annotated[str, typer.Option(help="The reason for a refusal, which the model is shown.")] = "",
    by: Who = None,
    model: ModelOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Answer a question, and resume its run."""

    async def give() -> ew.Run[Any]:
        stored = await ew.get_run(control.run_id_of(id))
        data = _read_answer(value, [each for each in stored.questions if id in (each.id, each.run_id)])
        target = None if control.is_over(stored) else await _code_of(stored)
        code = target and _watched(target, as_json, model=model)
        answered = await control.answer_with(code, id, data, by or getpass.getuser(), note)
        if code is None:
            if driven := await control.by_workers(answered):
                return driven
            say(f"The answer is recorded. {control.no_code(answered)}", err=True)
        return answered

    _finish(give, as_json)


def cancel(
    id: RunId,
    undo: Annotated[bool, typer.Option("--undo", help="Undo the run's writes even if it is done.")] = False,
    by: Who = None,
    as_json: JsonFlag = False,
) -> None:
    """Stop a run for good, wherever it is running, and undo its writes."""

    async def stop() -> ew.Run[Any]:
        stored = await ew.get_run(id)
        target = await _code_of(stored) if control.has_undos(stored) else None
        return await control.stop_with(target, id, by or getpass.getuser(), undo)

    _finish(stop, as_json, success="cancelled")


def _split(words: list[str], names: tuple[str, ...]) -> tuple[list[str], dict[str, str]]:
    positional, named, rest = [], {}, iter(words)
    for word in rest:
        option, equals, value = word.partition("=")
        name = option[2:].replace("-", "_")
        if not option.startswith("--") or not name.isidentifier():
            positional.append(word)
        elif name not in names:
            known = f"The flow's parameters are: {', '.join(names)}." if names else "See `edgewise run --help`."
            raise ew.UsageError(f"There is no option {option}. {known}")
        elif (given := value if equals else next(rest, None)) is None:
            raise ew.UsageError(f"{option} needs a value.")
        else:
            named[name] = given
    return positional, named


def _read_answer(text: str, questions: list[ew.Question]) -> Any:
    try:
        return json.decode(text)
    except (DecodeError, RecursionError) as error:
        if text.lstrip()[:1] in '{["' and questions:
            raise ew.InvalidAnswer(f"The answer is not valid JSON: {error}.") from None
        return text  # a bare word or sentence, which the question's type still has to accept


async def _code_of(stored: ew.Run[Any]) -> Runnable[..., Any] | None:
    started = stored.records[0]
    if not (isinstance(started, Started) and started.entry):
        return None
    try:
        return load_entry(started.entry)
    except ew.UsageError:
        if await control.workers_of(stored):
            return None
        raise


def _watched(target: Runnable[..., Any], as_json: bool, **settings: Any) -> Runnable[..., Any]:
    return target.using(on_event=None if as_json else print_event, **settings)


def _finish(work: Callable[[], Coroutine[Any, Any, ew.Run[Any]]], as_json: bool, success: str = "done") -> None:
    try:
        with out.prints_to_stderr(as_json):
            result = asyncio.run(work())
    except KeyboardInterrupt:
        say("Interrupted. Find the run with `edgewise runs`, and take it up with `edgewise resume ID`.", err=True)
        raise typer.Exit(130) from None
    if as_json:
        out.print_json(result.to_json())
    else:
        print_own_frames(result.error)
        print_outcome(result)
    wrong_use = isinstance(result.error, ew.UsageError) and not isinstance(result.error, ew.NotStorable)
    statuses = {success: out.DONE, "paused": out.DONE, "waiting": out.WAITING}
    raise typer.Exit(statuses.get(result.status, out.WRONG_USE if wrong_use else out.FAILED))
