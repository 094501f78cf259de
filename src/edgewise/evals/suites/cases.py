"""What an eval is made of: cases, what is expected of them, and the builds that run them."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, InstanceOf, model_validator

from edgewise.agent.rule import Rule, name_of
from edgewise.evals.suites.slips import able_to_fail
from edgewise.models.model import Model
from edgewise.runtime.driving.loading import load
from edgewise.runtime.runnable import Runnable
from edgewise.runtime.typed.shapes import explain
from edgewise.types.errors import UsageError


def listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _text(value: Any) -> Any:
    """YAML reads `id: 7` and `contains: 49` as numbers."""
    if type(value) is float:  # 49.50 has already lost a digit
        raise ValueError(f"put the number {value} in quotes, spelt as you expect it")
    return str(value) if type(value) is int else value


def _tool_name(tool: Any) -> Any:
    return name_of(tool) if callable(tool) else tool


def _call(value: Any) -> Any:
    return {"tool": value} if isinstance(value, str) or callable(value) else value


_Many = BeforeValidator(listed)
_Text = Annotated[str, BeforeValidator(_text)]
_ToolName = Annotated[str | Callable[..., Any], BeforeValidator(_tool_name)]
_Count = Annotated[int, Field(ge=0)]
_Amount = Annotated[float, Field(ge=0)]
_ModelChoice = InstanceOf[Model] | str | None


class _Settings(BaseModel):
    """A misspelt field is refused, because an expectation that is ignored always passes."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValueError as error:
            name = f"{type(self).__name__} {fields['id']!r}" if "id" in fields else type(self).__name__
            raise UsageError(f"{name} is not valid: {explain(error)}.") from None


class Called(_Settings):
    """A call of `tool` whose arguments include `args`. It must have succeeded, or with `fails` must have failed."""

    tool: _ToolName
    args: dict[str, Any] = {}
    fails: bool = False


_Calls = Annotated[Sequence[Annotated[Called, BeforeValidator(_call)]], _Many]


class Expect(_Settings):
    """What a run must do to pass. docs/evals.md describes each field."""

    status: Literal["done", "waiting", "failed"] | None = None
    output: Any = None
    contains: Annotated[Sequence[_Text], _Many] = ()
    excludes: Annotated[Sequence[_Text], _Many] = ()
    matches: Annotated[Sequence[re.Pattern[str]], _Many] = ()
    cites: Annotated[Sequence[_Text], _Many] = ()
    calls: _Calls = ()
    order: Literal["any", "in_order", "exact"] = "any"
    forbidden: _Calls = ()
    max_calls: _Count | None = None
    max_tool_calls: _Count | None = None
    max_tokens: _Count | None = None
    max_usd: _Amount | None = None
    max_seconds: _Amount | None = None
    rules: Annotated[Sequence[InstanceOf[Rule]], _Many] = ()
    check: Annotated[Sequence[Annotated[Callable[..., Any], AfterValidator(able_to_fail)]], _Many] = ()
    judge: str | None = None

    if TYPE_CHECKING:  # the fields take more forms than they are stored in

        def __init__(self, /, **fields: Any) -> None: ...

    @property
    def expects_anything(self) -> bool:
        return not self.model_fields_set.isdisjoint(Expect.model_fields)


class Case(Expect):
    """One input, and what is expected of each run on it.

    `input` is a flow's arguments, by name or in order, or an agent's prompt. `approve` answers every approval, and
    `answers` the other questions in turn. `unforeseen` marks an input that the code's author did not plan for.
    """

    id: Annotated[_Text, Field(min_length=1)]
    input: Any = None
    approve: bool | None = None
    answers: Sequence[Any] = ()
    principal: Any = None
    deps: Any = None
    unforeseen: bool | None = None

    if TYPE_CHECKING:  # the fields take more forms than they are stored in

        def __init__(self, /, **fields: Any) -> None: ...

    def __str__(self) -> str:
        return self.id


class Build(_Settings):
    """One way to do the job. `declines` tells from an output that the build has given up, as with "unknown"."""

    flow: InstanceOf[Runnable[..., Any]]
    model: _ModelChoice = None
    declines: Callable[[Any], bool] | None = None
    without: str | None = None  # the description of a rule that is switched off


def _build(value: Any) -> Any:
    return {"flow": value} if isinstance(value, Runnable) else value


class Suite(_Settings):
    """Cases, and the `flow` or the named `builds` that run them. `expect` holds for every case besides its own.

    `tools` vouches for the names of tools that neither the code nor the recorded runs show.
    """

    cases: Sequence[Case] = ()
    flow: InstanceOf[Runnable[..., Any]] | None = None
    builds: dict[str, Annotated[Build, BeforeValidator(_build)]] = {}
    expect: Expect = Expect()
    tools: Annotated[Sequence[_ToolName], _Many] = ()
    trials: Annotated[int, Field(ge=1)] = 1
    model: _ModelChoice = None
    judge_model: _ModelChoice = None
    min_pass: Annotated[float, Field(ge=0, le=1)] | None = None
    name: str = "suite"

    if TYPE_CHECKING:  # the fields take more forms than they are stored in

        def __init__(self, /, **fields: Any) -> None: ...

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if twice := [id for id, count in Counter(case.id for case in self.cases).items() if count > 1]:
            raise ValueError(f"two cases have the id {twice[0]!r}")
        if self.flow and self.builds:
            raise ValueError("give flow or builds, not both")
        return self

    @property
    def expects_anything(self) -> bool:
        return any(each.expects_anything for each in (self.expect, *self.cases))

    def all_builds(self) -> dict[str, Build]:
        """Each build by name, with the suite's model unless it has its own."""
        builds = {self.flow.name: Build(flow=self.flow)} if self.flow else self.builds
        return {name: build.model_copy(update={"model": build.model or self.model}) for name, build in builds.items()}

    def but(self, **changes: Any) -> Self:
        """A copy with other settings. One that is None stays as it is."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return type(self)(**given | {name: value for name, value in changes.items() if value is not None})

    def with_builds(self, *names: str) -> Self:
        """The same cases on other builds: each one of the suite's own by name, or a flow as FILE.py:NAME."""
        own = self.all_builds()
        if unknown := [name for name in names if name not in own and ":" not in name and not name.endswith(".py")]:
            raise UsageError(f"{self.name} has no build {unknown[0]!r}. Give FILE.py:NAME, or one of {list(own)}.")
        builds = {name: own.get(name) or Build(flow=load(name)) for name in names}
        short = {name.rpartition(":")[2]: build for name, build in builds.items()}
        return self.model_copy(update={"flow": None}).but(builds=short if len(short) == len(builds) else builds)

    def on(self, model: Model | str) -> Self:
        """Every build on this model, whatever the suite and the code name."""
        builds = {name: build.model_copy(update={"model": model}) for name, build in self.all_builds().items()}
        return self.model_copy(update={"flow": None}).but(builds=builds)

    def only(self, *cases: Case | str) -> Self:
        """The same suite with some of its cases."""
        wanted = set(map(str, cases))
        if unknown := wanted - {case.id for case in self.cases}:
            raise UsageError(f"{self.name} has no case {min(unknown)!r}.")
        return self.but(cases=[case for case in self.cases if case.id in wanted])
