"""What a job says about itself."""

from typing import Literal

from msgspec import Struct, field

from edgewise.types.messages import Usage


class Problem(Struct):
    """A row that has no result. `run` is None if its cells did not fit the flow, so that no run was started."""

    key: str
    status: Literal["failed", "waiting"]
    reason: str
    run: str | None = None
    questions: tuple[str, ...] = ()


class Report(Struct):
    """Each of the `rows` is counted in one of `done`, `failed`, `waiting`, `skipped` and `unfinished`.

    A skipped row is either `kept`, with the result of an earlier job, or `filled`, with a value that this job did not
    write. Of the kept results, `stale` came from another prompt or model. Of the unfinished rows, `to_run`
    were not left out by `only` or `limit`. `usage` is what this job spent.
    `stopped` says why the job ended early, and `fault` is the type of the error that made it.
    """

    rows: int = 0
    done: int = 0
    failed: int = 0
    waiting: int = 0
    skipped: int = 0
    unfinished: int = 0
    to_run: int = 0
    kept: int = 0
    filled: int = 0
    stale: int = 0
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0
    problems: list[Problem] = []
    stopped: str | None = None
    fault: str | None = None

    @property
    def ok(self) -> bool:
        """Whether no row failed or waits, and the job was not stopped."""
        return not (self.failed or self.waiting or self.stopped)


class Estimate(Struct):
    """What a job would do. A bill that cannot be known is None, and each `basis` says where its figure comes from."""

    rows: int
    to_run: int
    skipped: int
    stale: int
    failed: int
    problems: list[Problem]
    expected_usd: float | None
    expected_basis: str
    worst_usd: float | None
    worst_basis: str
