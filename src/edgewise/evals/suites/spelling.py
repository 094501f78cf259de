"""Refuses a misspelt tool or argument where the mistake would pass: in `forbidden`, and as what a rule governs."""

from collections.abc import Collection, Mapping

from edgewise.evals.suites.cases import Suite
from edgewise.evals.suites.toolset import Toolset
from edgewise.types.errors import UsageError
from edgewise.types.spelling import near_miss

_IF_RIGHT = "If the name is right, list it under the suite's `tools`."


async def require_real_tools(suite: Suite) -> None:
    """Before a suite runs: each name must be one that its code has."""
    if not (guarded := _guarded(suite)):
        return
    code = Toolset(build.flow for build in suite.all_builds().values())
    if guarded.keys() - code.names - {*suite.tools}:
        await code.ask_servers()
    if unknown := guarded.keys() - code.names - {*suite.tools}:
        tool = min(unknown)
        known = sorted({each.name for each in code.tools})
        hint = f"Did you mean {like}?" if (like := near_miss(tool, known)) else f"It has {', '.join(known) or 'none'}."
        raise UsageError(
            f"{suite.name} checks calls of {tool}, and its code has no such tool, so that cannot fail. "
            f"{hint} {_IF_RIGHT}"
        )
    for tool, arguments in guarded.items():
        if arguments and (known := sorted(code.arguments(tool))) and (wrong := arguments - {*known}):
            raise UsageError(
                f"{suite.name} checks the argument {min(wrong)} of {tool}, which takes {', '.join(known)}."
            )


def never_called(suite: Suite, called: Mapping[str, Collection[str]]) -> list[str]:
    """The tools that nothing vouches for, given the arguments of each tool that recorded runs call.

    Good runs never call a forbidden tool, so only a name that is nearly that of a call is refused.
    """
    guarded = _guarded(suite)
    for tool in guarded.keys() & called.keys():
        for argument in guarded[tool] - {*called[tool]}:
            if like := near_miss(argument, called[tool]):
                raise UsageError(f"{suite.name} checks the argument {argument} of {tool}, and its calls have {like}.")
    unseen = guarded.keys() - called.keys() - {*suite.tools}
    if unseen:
        unseen -= Toolset(build.flow for build in suite.all_builds().values()).names
    for tool in sorted(unseen):
        if like := near_miss(tool, called):
            raise UsageError(
                f"{suite.name} checks calls of {tool}, which no run makes. Did you mean {like}? {_IF_RIGHT}"
            )
    return sorted(unseen)


def _guarded(suite: Suite) -> dict[str, set[str]]:
    """Each tool, with the arguments that are looked at."""
    found: dict[str, set[str]] = {}
    for expect in (suite.expect, *suite.cases):
        for call in expect.forbidden:
            found.setdefault(str(call.tool), set()).update(call.args)
        for rule in expect.rules:
            if rule.tool:
                found.setdefault(rule.tool, set()).update(rule.argument.split(".")[:1] if rule.argument else ())
    return found
