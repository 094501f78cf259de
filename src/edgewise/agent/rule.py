"""What a rule is. `edgewise.rules` has the ones that users write with."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from edgewise.runtime.gate.state import ToolUse

Named = str | Callable[..., Any]


def name_of(tool: Named) -> str:
    return tool if isinstance(tool, str) else getattr(tool, "name", None) or tool.__name__


@dataclass(frozen=True)
class Evidence:
    """`calls` are all the tool calls of the run that came before; `own` are those of this agent call."""

    calls: Sequence[ToolUse]
    own: Sequence[ToolUse]
    prompt: str


@dataclass(frozen=True, repr=False)
class Rule:
    """Checked before each call of `tool`, or before the answer if `tool` is None.

    `test` is given the call's arguments or the answer, and returns what to tell the model if the rule is broken.
    """

    description: str
    tool: str | None
    test: Callable[[Any, Evidence], str | None]
    needs: tuple[str, ...] = ()  # tools that the agent must have, or it could never keep the rule
    argument: str | None = None

    def violations(self, calls: Sequence[ToolUse], answer: Any = None, prompt: str = "") -> list[str]:
        """How a finished run broke the rule, if it did."""
        if self.tool is None:
            found = [self.test(answer, Evidence(calls, calls, prompt))]
        else:
            governed = [index for index, call in enumerate(calls) if call.name == self.tool]
            found = [self.test(calls[i].args, Evidence(calls[:i], calls[:i], prompt)) for i in governed]
        return [problem for problem in found if problem]

    def __repr__(self) -> str:
        return f"ew.rules.{self.description}"


# Says which rules to switch off, so that `edgewise compare` can measure what each is worth.
WAIVER: ContextVar[Callable[[Rule], bool] | None] = ContextVar("waiver", default=None)
