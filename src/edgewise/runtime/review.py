"""Questions to people, asked from inside a run."""

from datetime import timedelta
from functools import cache
from typing import Any, TypeVar, overload

from msgspec import UNSET, Raw, UnsetType, json
from typing_extensions import TypeForm

from edgewise.journal import records as r
from edgewise.journal.history import Inquiry, Recorded
from edgewise.runtime.gate.branch import CURRENT, Branch
from edgewise.runtime.gate.state import Suspend
from edgewise.runtime.limits import to_seconds
from edgewise.runtime.typed.shapes import Shape, explain, same_json, shape_of, tidy
from edgewise.types.errors import StoreError, UsageError

T = TypeVar("T")


def expiry(expires: float | timedelta | None) -> int | None:
    return None if expires is None else r.now() + round(to_seconds(expires) * 1000)


async def inquire(branch: Branch, step: Recorded | None, asked: r.Asked) -> Inquiry:
    """Return the question with its answer, or suspend. `asked` is recorded if the step has no such question yet."""
    run = branch.run
    inquiry = step.inquiries.get(asked.kind) if step else None
    if inquiry is None:
        # A failed sibling stops new questions, but must not hide a write that may have happened.
        if asked.kind != "unknown" or (run.root.halt and not run.history.undoing):
            branch.admit()
        asked.id = f"{run.id}:q{len(run.history.inquiries) + 1}"
        inquiry = run.history.inquiries[asked.id] = Inquiry(asked, reason=asked.reason)
        run.log(asked)
        await run.commit()
    elif not inquiry.answer and (expires := inquiry.asked.expires) is not None and expires <= r.now():
        lapsed = r.Answered(asked.key, r.now(), inquiry.asked.id, inquiry.asked.default, expired=True)
        try:
            if await run.store.post(run.id, inquiry.once, lapsed):
                inquiry.answer = lapsed
                run.records.append(lapsed)
        except StoreError as error:
            raise run.abort(error) from None
    if inquiry.answer:
        return inquiry
    raise branch.unwind(Suspend([inquiry.asked.id], urgent=asked.kind == "unknown"))


def accept(branch: Branch, inquiry: Inquiry, shape: Shape, data: bytes) -> Any:
    """An answer as its Python type. If the type's validators turn it down, the question opens again."""
    try:
        return shape.parse(data)
    except ValueError as error:
        asked = inquiry.asked
        branch.run.log(r.Reopened(asked.key, r.now(), asked.id, f"The answer was not valid: {explain(error)}."))
        raise branch.unwind(Suspend([asked.id], urgent=asked.kind == "unknown")) from None


@overload
async def review(subject: Any, *, expires: float | timedelta | None = None, default: str = ...) -> str: ...
@overload
async def review(
    subject: Any, output: TypeForm[T], *, expires: float | timedelta | None = None, default: T = ...
) -> T: ...
async def review(
    subject: Any, output: Any = str, *, expires: float | timedelta | None = None, default: Any = UNSET
) -> Any:
    """Suspend the run until a person, shown `subject`, gives an `output`. After `expires`, `default` is the answer."""
    branch = CURRENT.get()
    if branch is None:
        raise UsageError("ew.review needs a run to suspend. Call it inside a function marked @ew.flow.")
    if any(outer in branch.run.writing for outer in branch.lineage()):
        raise UsageError("ew.review cannot suspend a write that has begun. Use @ew.tool(approval=True) instead.")
    if (expires is None) != isinstance(default, UnsetType):
        raise UsageError("ew.review takes expires= and default= together: the default is the answer after expiry.")
    shape, shown = shape_of(output, "the answer to a review"), _anything().dump(subject)
    fallback = r.NULL if expires is None else Raw(shape.dump(shape.check(default)))
    key, step = branch.take("review", "", shown, lambda old: same_json(subject, old.args))
    if step and _essence(step.inquiries["review"].asked.schema) != _essence(shape.schema):
        raise branch.mismatch(step, f"a review of the same, with another type of answer: {shape.schema}")
    asked = r.Asked(key, r.now(), "", "review", Raw(shown), shape.schema, expires=expiry(expires), default=fallback)
    inquiry = await inquire(branch, step, asked)
    assert inquiry.answer
    return accept(branch, inquiry, shape, bytes(inquiry.answer.value))


@cache
def _anything() -> Shape:
    return Shape(Any, "the subject of a review")


def _essence(schema: dict[str, Any]) -> Any:
    """What a schema demands, whatever its types are called and however they are described."""
    names = list(schema.get("$defs", ()))
    bare = tidy(schema, frozenset({"description", "examples"}))
    parts = bare.pop("$defs", {})
    text = json.encode([bare, *parts.values()]).decode()
    for name in names:
        text = text.replace(f'"#/$defs/{name}"', '"#"')
    return sorted(json.encode(part, order="sorted") for part in json.decode(text))
