"""Which of the journal's runs, and which agent calls in them, the user has pointed at."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from edgewise.agent.agent import Agent
from edgewise.journal import records as r
from edgewise.journal.store import Store
from edgewise.runtime.driving import entries
from edgewise.runtime.driving.loading import load
from edgewise.runtime.runnable import Runnable
from edgewise.types.errors import UsageError


class Selection(Struct, frozen=True):
    """`flow` and `agent` are names in the journal, and `code` is what FILE.py:NAME stood for."""

    flow: str | None
    agent: str | None
    trials: bool
    code: Runnable[..., Any] | None = None

    def group(self, flow: str, records: Sequence[r.Record], opened: r.Opened, config: r.Configured) -> str | None:
        """The options that choose this agent call and its like, or None if it is not selected."""
        if isinstance(self.code, Agent):
            # Only the command line names an agent after its variable, so one with no name is known by its instructions.
            unnamed = opened.name == Agent.kind
            same = config.instructions == self.code.instructions if unnamed else opened.name == self.code.name
            return f"--agent {self.code.name}" if same else None
        if self.code and isinstance(started := records[0], r.Started) and started.entry:
            found = entries.loaded(started.entry)
            if not found or found.entry != self.code.entry:  # another file's flow of the same name
                return None
        return f"--flow {flow} --agent {opened.name}" if self.agent in (None, opened.name) else None


async def select(store: Store, flow: str | None, agent: str | None, trials: bool) -> Selection:
    if not flow or not (":" in flow or flow.endswith(".py")) or flow in await store.names():
        return Selection(flow, agent, trials)
    code = load(flow)
    if not isinstance(code, Agent):
        return Selection(code.name, agent, trials, code)
    if agent:
        raise UsageError(f"{flow} is an agent already, so leave out --agent.")
    return Selection(None, None, trials, code)
