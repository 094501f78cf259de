"""The hook through which `edgewise.otel` watches runs. While `active` is None, each hook is one test of it."""

import os
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

if TYPE_CHECKING:
    from edgewise.journal.records import Ended, Record
    from edgewise.models.model import Model
    from edgewise.models.provider import Request
    from edgewise.runtime.gate.branch import Branch
    from edgewise.runtime.gate.state import RunState
    from edgewise.runtime.gate.tool_call import ToolCaller
    from edgewise.runtime.runnable import Runnable
    from edgewise.types.messages import Reply

T = TypeVar("T")
Outcome = tuple["Ended", T | None, Exception | None]


class Observer(Protocol):
    """Each method awaits `work` and passes on its outcome. Model and tool calls that replay never reach it."""

    async def run(
        self, run: "RunState", target: "Runnable[..., T]", given: Any, work: Awaitable[Outcome[T]]
    ) -> Outcome[T]: ...

    async def scope(self, branch: "Branch", target: "Runnable[..., T]", given: Any, work: Awaitable[T]) -> T: ...

    async def model(self, key: str, model: "Model", request: "Request", work: Awaitable["Reply"]) -> "Reply": ...

    async def tool(self, caller: "ToolCaller", work: Awaitable[bytes]) -> bytes: ...

    def record(self, record: "Record") -> None:
        """A record was added to the journal."""

    def traceparent(self) -> str | None:
        """The current span, for a worker to nest a run under."""


active: Observer | None = None


def otlp_setting(name: str) -> str | None:
    """A standard setting of the span exporter, such as "ENDPOINT". Reading it loads nothing of OpenTelemetry."""
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")
