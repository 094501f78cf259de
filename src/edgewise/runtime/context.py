"""What flow and tool code may know about the run that it is in."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from edgewise.runtime.gate.branch import CURRENT
from edgewise.types.errors import UsageError


class Principal(str):
    """A user's id that also carries roles. Any string will do as a principal where there are none."""

    roles: frozenset[str]

    def __new__(cls, id: str, roles: Iterable[str] = ()) -> Self:
        principal = super().__new__(cls, id)
        principal.roles = frozenset([roles] if isinstance(roles, str) else roles)
        return principal


@dataclass(frozen=True)
class Context:
    """No model sees any of this. `key` is unique to one tool call, and the same each time that call is tried."""

    key: str
    run_id: str
    principal: Any
    deps: Any = field(repr=False)


def context() -> Context:
    """The key, run id, principal and deps of the flow or tool that is running."""
    branch = CURRENT.get()
    if branch is None:
        raise UsageError("ew.context() was called outside a run. Call it inside a flow or a tool.")
    run = branch.run
    position = run.keyed_as.get(branch.key, branch.key)
    # The start time keeps keys apart when an id is used again after its run was deleted.
    key = hashlib.sha256(f"{run.id}\0{run.records[0].at}\0{position}".encode()).hexdigest()[:32]
    return Context(key, run.id, branch.scope.principal, branch.scope.deps)
