"""One tool call through the gate: replay it, or check its policy, ask for approval, run it and record it."""

import asyncio
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec import Raw, json, structs

from edgewise.journal import records as r
from edgewise.journal.history import Recorded
from edgewise.runtime import observers
from edgewise.runtime.callbacks import ask_policy
from edgewise.runtime.failures import describe, is_masked, to_failure
from edgewise.runtime.gate.branch import CURRENT, Branch
from edgewise.runtime.gate.budget import count_tool_call
from edgewise.runtime.gate.invoke import TimedOut, hold_while_running, invoke, running_lock
from edgewise.runtime.gate.state import Halt, Sink, ToolUse
from edgewise.runtime.review import accept, expiry, inquire
from edgewise.runtime.typed.shapes import same_json
from edgewise.types import errors
from edgewise.types.events import ToolEnded, ToolStarted

if TYPE_CHECKING:
    from edgewise.runtime.tool import Approval, Tool

# Failures of the run, not of the tool that happened to meet them.
NOT_THE_TOOLS_FAULT = (errors.LimitExceeded, errors.ModelError, errors.UsageError)


class ToolCaller:
    """`origin` is the key of the model's reply that asked for the call, if one did."""

    __slots__ = ("args", "began", "branch", "key", "origin", "step", "thread", "tool", "value", "values")
    thread: Future[Any]

    def __init__(self, branch: Branch, tool: "Tool[..., Any]", values: dict[str, Any], origin: str = "") -> None:
        self.branch, self.tool, self.values, self.origin = branch, tool, values, origin
        self.args = tool.parameters.dump(values)
        self.key = ""
        self.step: Recorded | None = None
        self.began = False
        self.value: Any = None

    def same(self, step: Recorded) -> bool:
        """Whether a recorded call is this one, though its sets or dicts were written in another order."""
        try:
            return step.name == self.tool.name and (
                self.tool.parameters.parse(step.args) == self.values or same_json(self.values, step.args)
            )
        except errors.InvalidArguments:
            return False

    def adopt(self, step: Recorded) -> bool:
        """Take the recorded arguments if they are still valid as they stand, say where a default drew a new id."""
        parameters = self.tool.parameters
        with suppress(errors.InvalidArguments):
            values = parameters.parse(step.args)
            intact = parameters.dump(values) == step.args and not is_masked(step.args, values)
            if intact and step.name == self.tool.name:
                self.values, self.args = values, step.args
                return True
        return False

    async def from_code(self) -> Any:
        self.key, self.step = self.branch.take("tool", self.tool.name, self.args, self.same)
        recorded = len(self.branch.run.records)
        await self.run()
        if len(self.branch.run.records) > recorded:  # on Postgres, even an empty commit is a round trip
            await self.branch.run.commit()
        return self.value

    async def run(self) -> bytes:
        """The result as JSON, recorded but not yet committed. Raises `ToolFailed`."""
        branch, step = self.branch, self.step
        if self.tool.undo:
            branch.run.undoers[self.key] = self.tool, branch.scope
        if step:
            self.began = step.began is not None
            if (data := await self._recover(step)) is not None:
                return data
        try:
            if self.tool.allow or self.tool.approval or (step and step.inquiries):
                await self._authorize()
            branch.admit()
            if not self.began and not self.key.startswith("undo:"):
                count_tool_call(branch)
        except (errors.ToolFailed, errors.LimitExceeded) as error:
            raise await self._failed(error, ran=False) from None
        work = self._perform()
        return await (observers.active.tool(self, work) if observers.active else work)

    async def _recover(self, step: Recorded) -> bytes | None:
        """The recorded result, or None if the call is to run now."""
        outcome = step.outcome
        if isinstance(outcome, r.Returned) and outcome.masked:
            if not step.began:
                return None  # a read can fetch its secret again
            raise errors.NotStorable(
                f"{self.tool.name} returned a secret, which was not stored, so the run cannot resume past it. "
                "Have a write return a reference to the secret, and fetch it with a read."
            )
        if isinstance(outcome, r.Returned | r.Failed):
            data = replay_use(self.branch, step, outcome)
            self.value = self.tool.result.load(data) if not self.origin else None
            return data
        if step.running and step.began and "write" in (step.began.effect, self.tool.effect):
            return await self._ask_outcome("The process stopped while this write was running.")
        return None

    async def _authorize(self) -> None:
        tool, branch = self.tool, self.branch
        token = CURRENT.set(branch.child(self.key))
        try:
            principal, values = branch.scope.principal, await tool.with_defaults(self.values)
            if tool.allow:
                verdict = await ask_policy(tool.allow, tool.name, values, principal)
                if verdict and isinstance(verdict, str):  # to `check` that is a complaint, so it must not mean yes
                    raise errors.UsageError(f"The allow= of {tool.name} returned text. Return True or False.")
                if not verdict:
                    raise self._denied("is not allowed for this user with these arguments")
            needed = tool.approval
            if needed and needed.when and not await ask_policy(needed.when, tool.name, values, principal):
                needed = None
        finally:
            CURRENT.reset(token)
        if needed or (self.step and "approval" in self.step.inquiries):
            await self._approve(needed)

    async def _approve(self, terms: "Approval | None") -> None:
        asked = r.Asked(self.key, r.now(), "", "approval", Raw(self.args), {"type": "boolean"}, self.tool.name)
        asked.origin = self.origin
        if terms and terms.expires is not None:
            asked.expires, asked.default = expiry(terms.expires), Raw(r.encode(terms.default))
        answer = (await inquire(self.branch, self.step, asked)).answer
        if answer and json.decode(answer.value) is not True:
            why = "was not approved in time" if answer.expired else "was refused by a person"
            raise self._denied(f"{why}: {answer.note}" if answer.note else why)

    def _denied(self, why: str) -> errors.Denied:
        return errors.Denied(f"{self.tool.name} did not run. It {why}.", tool=self.tool.name, reason="denied")

    async def _perform(self) -> bytes:
        tool, branch, run = self.tool, self.branch, self.branch.run
        inner, started = branch.child(self.key), r.now()
        token = CURRENT.set(inner)
        try:
            if tool.effect != "read":
                run.writing.add(inner)
                undo = tool.reference if tool.undo else ""
                run.log(r.Began(self.key, started, tool.name, Raw(self.args), tool.effect, self.origin, undo))
                self.began = True
                await run.commit(sync=True)
            if sink := branch.scope.sink:
                sink.emit(ToolStarted(self.key, tool.name, json.decode(self.args)))
                inner.scope = structs.replace(branch.scope, sink=Sink(sink.emit))  # its models do not speak to the user
            result = await invoke(self)
            try:
                value = tool.result.check(result)
                data = tool.result.dump(value)
                masked = is_masked(data, value)
                self.value = value if masked else tool.result.load(data)
            except errors.NotStorable as error:
                if not self.key.startswith("undo:"):
                    raise TypeError(str(error)) from None
                data, masked = b"null", False  # it has undone the write, and nobody needs its result
        except Exception as error:
            failure: Exception | None = error
        except asyncio.CancelledError:
            # An outer timeout may catch this and go on, so the gate is closed until a person has answered.
            if self._at_most_once:
                with suppress(Halt):
                    await self._lose_track("The write was interrupted while it was running.")
            raise
        else:
            failure = None
        finally:
            CURRENT.reset(token)
            run.writing.discard(inner)
            inner.close()
        if failure is None:
            return self._returned(data, masked, 0 if self.began else r.now() - started)
        return await self._went_wrong(failure)

    @property
    def _at_most_once(self) -> bool:
        return self.tool.effect == "write" and not self.key.startswith("undo:")

    async def _lose_track(self, reason: str) -> bytes:
        """Suspend on a write that has just ended in doubt."""
        run = self.branch.run
        if (thread := getattr(self, "thread", None)) and not thread.done():
            await hold_while_running(run.store, running_lock(run.id, self.key), thread)
        self.step = None  # an earlier answer was about an earlier attempt
        data = await self._ask_outcome(reason)
        assert data is not None  # a new question always suspends
        return data

    async def _went_wrong(self, error: Exception) -> bytes:
        tool, run = self.tool, self.branch.run
        detail, reason = describe(error, self.values, self.branch.scope.deps), "exception"
        if isinstance(error, errors.ToolError):
            reason = "unavailable" if isinstance(error, errors.ToolUnavailable) else "error"
        elif isinstance(error, TimedOut):
            detail, reason = f"it did not finish in {tool.timeout:g} s", "timeout"
        if self._at_most_once and not isinstance(error, errors.ToolError):
            return await self._lose_track(f"The write failed in a way that leaves its outcome unknown: {detail}")
        if self.branch.stop:  # a step inside it waits for a person, so it has not failed yet
            raise self.branch.stop
        if isinstance(error, NOT_THE_TOOLS_FAULT) and not self.key.startswith("undo:"):
            raise error
        failed = errors.ToolFailed(f"{tool.name} failed: {detail}", tool=tool.name, reason=reason)
        if inside := run.blames.get(id(error)):  # trying it again would only replay the step that failed inside it
            run.blame(failed, *inside.keys)
        leaks = detail != describe(error)  # a traceback would print the secret
        raise await self._failed(failed, ran=True) from None if leaks or reason == "timeout" else error

    async def _ask_outcome(self, reason: str) -> bytes | None:
        """Have a person say what became of a write. None means that they order a retry."""
        tool = self.tool
        result = dict(tool.result.schema)
        parts = {"$defs": result.pop("$defs")} if "$defs" in result else {}
        happened = {"type": "object", "properties": {"result": result}, "required": ["result"]}
        schema = {"anyOf": [{"enum": ["retry", "failed"]}, happened | {"additionalProperties": False}], **parts}
        asked = r.Asked(self.key, r.now(), "", "unknown", Raw(self.args), schema, tool.name, reason, self.origin)
        inquiry = await inquire(self.branch, self.step, asked)
        verdict = json.decode(inquiry.answer.value) if inquiry.answer else None
        if verdict == "retry":
            return None
        if not isinstance(verdict, dict):
            message = f"{tool.name} failed: a person found that it did not take effect."
            raise await self._failed(errors.ToolFailed(message, tool=tool.name, reason="error"), ran=True)
        self.value = accept(self.branch, inquiry, tool.result, r.encode(verdict["result"]))
        return self._returned(tool.result.dump(self.value))

    def _returned(self, data: bytes, masked: bool = False, ms: int = 0) -> bytes:
        branch, name = self.branch, self.tool.name
        record = r.Returned(self.key, r.now(), Raw(data), ms=ms, masked=masked)
        if not self.began:
            record.name, record.args, record.origin = name, Raw(self.args), self.origin
        branch.run.log(record)
        branch.uses.append(ToolUse(name, self.args, data, True, self.began))
        if branch.scope.sink:
            branch.scope.sink.emit(ToolEnded(self.key, name, json.decode(data)))
        return data

    async def _failed(self, error: errors.EdgewiseError, ran: bool) -> errors.EdgewiseError:
        branch, name = self.branch, self.tool.name
        branch.run.log(r.Failed(self.key, r.now(), "tool", to_failure(error), name, Raw(self.args), self.origin, ran))
        if ran:
            branch.uses.append(ToolUse(name, self.args, ok=False))
        if branch.scope.sink:
            branch.scope.sink.emit(ToolEnded(self.key, name, error=str(error), reason=getattr(error, "reason", "")))
        await branch.run.commit()
        branch.run.blame(error, self.key)
        return error


def replay_use(branch: Branch, step: Recorded, outcome: r.Returned | r.Failed) -> bytes:
    """A finished call's result as JSON, or its failure raised again."""
    # Its body does not run again, so the calls that it made are counted from the journal.
    for each in (*branch.run.history.calls_within.get(step.key, {}).values(), step):
        if isinstance(each.outcome, r.Returned):
            branch.uses.append(ToolUse(each.name, each.args, bytes(each.outcome.value), True, each.began is not None))
        elif isinstance(each.outcome, r.Failed) and each.outcome.ran:
            branch.uses.append(ToolUse(each.name, each.args, ok=False))
    if isinstance(outcome, r.Failed):
        raise branch.replayed(outcome)
    return branch.uses[-1].result_json
