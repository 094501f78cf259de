"""Read LangChain's runnables: models, and the pipes that join them."""

from __future__ import annotations

import ast

from edgewise.check.reader import calls, containers, statements
from edgewise.check.reader.frame import Frame, dotted
from edgewise.check.reader.libraries import foreign, library
from edgewise.check.reader.values import ANY, Args, Function, Grade, Obj, Value, join, join_all, refer
from edgewise.check.steps import Unresolved
from edgewise.check.tables import sdks

PIPE = "langchain_core.runnables.RunnableSequence"


def pipe(f: Frame, node: ast.BinOp, left: Value, right: Value) -> Value | None:
    """`prompt | model | parser`."""
    if isinstance(node.op, ast.BitOr):
        paths = [obj.path for obj in (*left.objects, *right.objects) if obj.born]
        if any(path.startswith("langchain") or sdks.LLM_NAME.search(path) for path in paths):
            parts = [_named(f, side, value) for side, value in ((node.left, left), (node.right, right))]
            return refer(Obj("library", f.program.tick(), PIPE, args=Args(node, parts)))
    return None


def _named(f: Frame, node: ast.expr, value: Value) -> Value:
    return value if value.refs else refer(f.new("opaque", dotted(node)))


def call(f: Frame, callee: Obj, name: str, args: Args) -> Value | None:
    if name not in foreign.RUNS:
        return None
    if name in sdks.RUN_EACH:
        once = Obj("library", f.program.tick(), f"{callee.path.rpartition('.')[0]}.invoke", callee.parent)
        return library.mapped(f, args, refer(once), args.get("inputs", 0) or ANY, [])
    given = args.get("input", 0) or join_all(args.values)
    maker = next(
        (e for e in foreign.ancestry(callee) if e.args and e.path.rpartition(".")[2] not in sdks.CONFIGURE), None
    )
    kind = maker.path.rpartition(".")[2] if maker else ""
    if maker and maker.args and kind == "RunnableBranch":
        return _runnable_branch(f, maker.args, args, given)
    if maker and maker.args and kind in sdks.PIPES:
        for part in maker.args.values if kind != "RunnableWithMessageHistory" else maker.args.values[:1]:
            result = _run_part(f, part, args, given)
            given = result if kind in ("RunnableSequence", "RunnableLambda") else join(given, result)
        return given
    if sdks.LANGCHAIN_MODEL.search(callee.path):
        return foreign.ask(f, callee, args)
    if sdks.LANGCHAIN_CHAIN.search(callee.path) or (maker is None and "Runnable" in callee.path):
        f.emit(Unresolved(f.site(args.node), calls.written(args)))  # a prebuilt chain may call more than once
        return foreign.ask(f, callee, args, guessed=True)
    if "Parser" in callee.path or "Prompt" in callee.path:
        return f.derived(args.values, Grade.REPLY)
    return None


def _run_part(f: Frame, part: Value, args: Args, given: Value) -> Value:
    results = []
    for ref in part.refs:
        if isinstance(ref, Obj) and ref.kind == "dict":
            made = f.new("dict")
            made.fields = {key: _run_part(f, value, args, given) for key, value in list(ref.fields.items())}
            results.append(refer(made))
        elif isinstance(ref, Obj) and ref.kind == "opaque" and sdks.MODEL_PART.search(ref.path):
            results.append(foreign.ask(f, ref, args.having(given)))
        elif isinstance(ref, Function):
            # A function that gives back a runnable is LangChain's way to route.
            result = calls.invoke(f, refer(ref), args.having(given))
            chains = [obj for obj in result.objects if obj.path.startswith("langchain") and obj.args]
            runs = any(obj.path == PIPE or sdks.LANGCHAIN_MODEL.search(obj.path) for obj in chains)
            results.append(calls.method(f, result, "invoke", args.having(given)) if runs else result)
        else:
            results.append(calls.method(f, refer(ref), "invoke", args.having(given)))
    return join_all(results) if results else f.derived([given], Grade.REPLY)


def _runnable_branch(f: Frame, made: Args, args: Args, given: Value) -> Value:
    results: list[Value] = []
    tests, parts = [], []
    for option in made.positional:
        test, part = (
            containers.unpack(f, option, 2, False) if any(o.kind == "list" for o in option.objects) else (None, option)
        )
        tests += [calls.invoke(f, test, args.having(given))] if test else []
        parts.append(part)
    arms = [
        (str(i + 1), lambda part=part: results.append(_run_part(f, part, args, given))) for i, part in enumerate(parts)
    ]
    statements.branch(f, args.node, f.derived(tests), arms)
    return join_all(results)
