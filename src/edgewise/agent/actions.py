"""Runs the tool calls of one reply, and words each outcome for the model."""

import asyncio
from typing import Any

from msgspec import json

from edgewise.agent.guards import Guard, guarded
from edgewise.agent.progress import Progress
from edgewise.agent.referee import Referee
from edgewise.agent.toolbox import Delegate, Toolbox
from edgewise.journal import records as r
from edgewise.journal.history import Recorded
from edgewise.journal.transcript import cut, show
from edgewise.runtime.gate.branch import Branch
from edgewise.runtime.gate.tool_call import ToolCaller, replay_use
from edgewise.types.errors import Blocked, Denied, InvalidArguments, NotStorable, ToolFailed
from edgewise.types.messages import Message, ToolCall

NO_TOOLS = Toolbox((), ())
POLL_HINT = 'If {} only polls, mark it @ew.tool(effect="read").'


class Action:
    """One requested call. It has a `caller` unless it is invalid, in which case `problem` says why."""

    __slots__ = ("call", "caller", "key", "origin", "problem", "step")
    key: str
    step: Recorded | None

    def __init__(self, branch: Branch, tools: Toolbox, call: ToolCall, origin: str) -> None:
        self.call, self.origin, self.problem = call, origin, ""
        self.caller: ToolCaller | None = None
        if tool := tools.by_name.get(call.name):
            try:
                self.caller = ToolCaller(branch, tool, tool.parameters.parse(call.arguments), origin)
            except (InvalidArguments, NotStorable) as error:
                self.problem = f"{error} Correct them and call it again."
        else:
            known = f"The tools are: {', '.join(tools.offered)}." if tools.offered else "Answer without tools."
            self.problem = f"There is no tool called {call.name[:100]!r}. {known}"
        name, args = (self.caller.tool.name, self.caller.args) if self.caller else (call.name, b"invalid arguments")
        self.key, self.step = branch.take("tool", name, args, self._same)
        if self.caller:
            self.caller.key, self.caller.step = self.key, self.step

    def _same(self, step: Recorded) -> bool:
        # What a recorded reply asked for and got stands, even if the tool has changed since.
        if step.origin == self.origin and (step.outcome or (self.caller and self.caller.adopt(step))):
            return True
        return bool(self.caller and self.caller.same(step))


class Actions:
    def __init__(self, branch: Branch, tools: Toolbox, referee: Referee, guard: Guard | None) -> None:
        self._branch, self._tools, self._referee, self._guard = branch, tools, referee, guard
        self.progress = Progress()
        self.hint = ""  # for any error that follows a repeated write
        self._last_write: tuple[str, Any, str] | None = None  # its name, arguments and result
        self._denied: list[tuple[str, Any]] = []
        self._in_doubt: dict[tuple[str, bytes], str] = {}  # idempotent writes that may have happened, and their keys

    async def perform(self, replied: r.Replied, room: int, closed: bool) -> list[Message]:
        """Each call's result, of at most `room` characters. Reads that stand together run at once.

        If the tools are `closed`, as on a best-effort turn, none runs.
        """
        tools = NO_TOOLS if closed else self._tools
        actions = [Action(self._branch, tools, call, replied.key) for call in replied.message.calls]
        results: list[Message] = []
        while len(results) < len(actions):
            if results:
                await self._branch.run.commit()
            start = end = len(results)
            while end < len(actions) and len(actions) > 1 and self._is_plain_read(actions[end]):
                end += 1
            if end - start > 1:
                results += await self._together(actions[start:end], room)
            else:
                results.append(await self._one(actions[start], room))
        self.progress.end_turn()
        return results

    def _is_plain_read(self, action: Action) -> bool:
        if not action.caller:
            return True
        tool = action.caller.tool
        return tool.effect == "read" and not (
            tool.approval or tool.name in self._tools.rules or isinstance(tool, Delegate)
        )

    async def _together(self, actions: list[Action], room: int) -> list[Message]:
        async def committed(action: Action) -> Message:
            result = await self._one(action, room)
            await self._branch.run.commit()
            return result

        results = []
        for outcome in await asyncio.gather(*map(committed, actions), return_exceptions=True):
            if isinstance(outcome, BaseException):
                self._branch.run.blame(outcome)
                raise outcome
            results.append(outcome)
        return results

    async def _one(self, action: Action, room: int) -> Message:
        branch, step = self._branch, action.step
        outcome = step.outcome if step else None
        refused = outcome if isinstance(outcome, r.Refused) else None
        if not (outcome or (step and step.began)):
            refused = self._screen(action)
        if refused:
            self._note_refusal(action, refused)
            return Message("tool", refused.text, call_id=action.call.id, failed=refused.cause != "repeat")
        name, args = (action.caller.tool.name, action.caller.args) if action.caller else (action.call.name, b"null")
        if self._in_doubt and (first := self._in_doubt.get((name, args))):
            branch.run.keyed_as[action.key] = first
        before = len(branch.uses)
        try:
            if step and isinstance(outcome, r.Returned | r.Failed):
                if action.caller and action.caller.tool.undo:
                    branch.run.undoers[action.key] = action.caller.tool, branch.scope
                elif action.caller and isinstance(action.caller.tool, Delegate):
                    branch.run.skipped[action.key] = action.caller
                data = replay_use(branch, step, outcome)
            else:
                assert action.caller
                data = await action.caller.run()
        except ToolFailed as error:
            text, tool = await self._present(action.key, str(error), room), action.caller and action.caller.tool
            if isinstance(error, Denied):
                self._denied.append((name, json.decode(args)))
            elif isinstance(tool, Delegate) and any(use.wrote for use in branch.uses[before:]):
                self._last_write = name, json.decode(args), text
            elif tool and tool.effect == "idempotent" and error.reason in ("exception", "timeout"):
                self._in_doubt.setdefault((name, args), action.key)
            self.progress.last = str(error)
            return Message("tool", text, call_id=action.call.id, failed=True)
        text = await self._present(action.key, show(data), room)
        wrote = branch.uses[-1].wrote or bool(action.caller and isinstance(action.caller.tool, Delegate))
        if wrote:
            self._last_write = name, json.decode(args), text
            self._in_doubt.pop((name, args), None)
        self.progress.observe(name, args, data, wrote)
        return Message("tool", text, call_id=action.call.id)

    def _screen(self, action: Action) -> r.Refused | None:
        """Refuse a new call that is invalid, repeats a write, or breaks a rule."""
        caller = action.caller
        if caller and not (self._last_write or self._denied or self._tools.rules):
            return None
        refused = r.Refused(action.key, r.now(), action.origin, "invalid", action.problem, action.call.name[:100])
        if caller:
            same = caller.tool.name, json.decode(caller.args)
            if self._last_write and self._last_write[:2] == same:
                refused.cause = "repeat"
                refused.text = (
                    f"This exact call already ran, and was not run again. Its earlier result: {self._last_write[2]}"
                )
            elif same in self._denied:
                refused.text = "This exact call was already refused. Do not ask for it again."
            elif (rules := self._tools.rules.get(same[0])) and (objection := self._referee.objection(rules, same[1])):
                refused.cause, refused.rule, refused.text = "rule", objection[0], f"Not run. {objection[1]}"
            else:
                return None
        return self._referee.record(refused)

    def _note_refusal(self, action: Action, refused: r.Refused) -> None:
        self._referee.count(refused)
        self.progress.last = refused.text[:300]
        if refused.cause == "repeat":
            self.hint = POLL_HINT.format(refused.name)
            self._branch.note(action.key, "hint", f"The model repeated a write, which did not run again. {self.hint}")

    async def _present(self, key: str, text: str, room: int) -> str:
        if self._guard:
            await self._branch.run.commit()
            try:
                masked = await guarded(self._guard, text)
            except Blocked as error:
                masked = f"The result was withheld: {error}"
            if masked != text:
                self._branch.note(key, "masked", "A guard changed this result before the model saw it.", text := masked)
        if len(text) <= room:
            return text
        self._branch.note(key, "cut", f"The model saw {room} of this result's {len(text)} characters.", room)
        return cut(text, room)
