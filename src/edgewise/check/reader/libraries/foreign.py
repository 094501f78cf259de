"""Read the model calls of other SDKs, going by the tables in `sdks`."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from edgewise.check.reader import calls, containers, prompts
from edgewise.check.reader.frame import Frame, dotted
from edgewise.check.reader.libraries import frameworks, library, pipes
from edgewise.check.reader.values import ANY, NOTHING, Args, Grade, Obj, Value, refer, size
from edgewise.check.steps import UNKNOWN, Ask, Branch, Loop, ModelName, Unresolved
from edgewise.check.tables import sdks

RUNS = sdks.RUN | sdks.RUN_EACH
REQUEST_OVERHEAD = 64  # tokens that a provider adds around the messages
MAX_ANCESTRY = 200


def ancestry(obj: Obj | None) -> Iterator[Obj]:
    """An object and those that it was taken from."""
    for _ in range(MAX_ANCESTRY):
        if obj is None:
            return
        yield obj
        obj = obj.parent


def setting(obj: Obj | None, args: Args | None, keys: tuple[str, ...]) -> Value | None:
    """A setting, from this call, else from the calls that made `obj`, and from any settings object in either."""
    places = [args.named] if args else []
    for each in ancestry(obj):
        if each.fields:
            places.append({key: v for key, v in each.fields.items() if key in keys and was_stored(each, v)})
        if each.args and each.args.named:
            places.append(each.args.named)
    for named in places:
        for key in keys:
            if key in named and named[key].const is not None:
                return named[key]
        for nested in [inner for key in named if key in sdks.SETTINGS for inner in named[key].objects]:
            if found := setting(Obj("dict", 0, fields=nested.fields), nested.args, keys):
                return found
    return None


def was_stored(owner: Obj, value: Value) -> bool:
    """Reading an unknown attribute leaves a stand-in for it, which is no setting."""
    return not all(obj.parent is owner and obj.items is NOTHING for obj in value.objects) or not value.objects


def call(f: Frame, callee: Obj, args: Args) -> Value | None:
    """The result, if this call runs a model or configures one."""
    path, root, name = callee.path, callee.path.partition(".")[0], callee.path.rpartition(".")[2]
    known = callee.kind == "library"
    if callee.args is not None:  # an instance is being called
        name = "__call__"
    if known and root == sdks.AGENTS_SDK and sdks.AGENTS_SDK_RUN.search(path):
        return frameworks.run_handoffs(f, args.get("starting_agent", 0) or ANY, args)
    if known and (framework := frameworks.framework_of(callee, root, name)):
        return frameworks.run(f, framework, callee, args)
    if sdks.POLLS.search(path):
        return Value(taint=frozenset({f.model_call(f.site(args.node))}), grade=Grade.REPLY)
    if sdks.HTTP_SEND.search(path) and (body := _request_body(args)):
        return ask(f, callee, body)
    if (known and name in sdks.CALLS.get(root, ())) or _is_endpoint(callee, args):
        return _raw_call(f, callee, args)
    if name in sdks.CONFIGURE and (not known or sdks.is_sdk(root) or root == sdks.AGENTS_SDK):
        return refer(library.made(f, callee, args))
    if known and root.startswith("langchain"):
        return pipes.call(f, callee, name, args)
    if name in RUNS and any(each.path.endswith(("with_structured_output", "bind_tools")) for each in ancestry(callee)):
        return ask(f, callee, args)
    return _by_name(f, callee, name, args)


def _is_endpoint(callee: Obj, args: Args) -> bool:
    if callee.args is not None:
        return False
    if sdks.SHARED_ENDPOINT.search(callee.path):
        return (
            bool({"model", "messages"} & args.named.keys()) or bool(args.spread) or callee.path.startswith("anthropic")
        )
    return bool(sdks.ENDPOINT.search(callee.path))


def _request_body(args: Args) -> Args | None:
    """The fields of an HTTP request, if it goes to a model."""
    for value in args.values:
        for obj in value.objects:
            dumped = [inner for each in obj.args.positional for inner in each.objects] if obj.args else []
            for body in (obj, *dumped):
                if body.kind == "dict" and "model" in body.fields and not sdks.HTTP_PROMPTS.isdisjoint(body.fields):
                    return Args(args.node, named=dict(body.fields))
    urls = [const for value in args.values[:2] for const in value.consts if isinstance(const, str)]
    urls += [ast.unparse(part) for part in args.node.args[:2]] if isinstance(args.node, ast.Call) else []
    return args if any(map(sdks.HTTP_PATH.search, urls)) else None


def _by_name(f: Frame, callee: Obj, name: str, args: Args) -> Value | None:
    """A call that only looks like a model's. It counts toward the label, and makes the bound unknown."""
    if callee.kind == "library" and f.program.is_known_library(callee.path):
        return None
    written = calls.written(args)
    parts = [part for part in (written if callee.kind != "library" and written else callee.path).split(".") if part]
    last, owner = parts[-1] if parts else "", parts[-2] if len(parts) > 1 else ""
    if last[:1].isupper() and callee.args is None:
        return None
    if sdks.NOT_TEXT.search(f"{owner}.{last}".lower()) or sdks.BUILDER_NAME.search(last):
        return None
    keywords = sdks.LLM_KEYWORDS & args.named.keys()
    made_as = (each.path.rpartition(".")[2] for each in ancestry(callee.parent) if each.args)
    likely = (
        (len(keywords) > 1 and (name in sdks.LLM_METHODS or not keywords.isdisjoint(sdks.HTTP_PROMPTS)))
        or (name in sdks.LLM_METHODS and (sdks.LLM_NAME.search(owner) or any(map(sdks.LLM_CLASS.search, made_as))))
        or (name in sdks.LLM_METHODS and sdks.CLIENT_NAME.search(owner) and _is_given_prompt(args))
        or (name in sdks.LLM_METHODS and not keywords.isdisjoint(("prompt", "messages", "max_new_tokens")))
        or (name in ("invoke", "ainvoke") and sdks.RUNNABLE_NAME.search(owner))
        or (name.startswith("send_message") and "chat" in owner.lower())
        or (sdks.LLM_NAME.search(last) and args.values)
    )
    if not likely:
        return None
    f.emit(Unresolved(f.site(args.node), written or callee.path))
    return ask(f, callee, args, guessed=True)


def _is_given_prompt(args: Args) -> bool:
    written = [dotted(part) for part in args.node.args] if isinstance(args.node, ast.Call) else []
    return any(map(sdks.PROMPT_NAME.search, [*written, *args.named]))


def ask(
    f: Frame, callee: Obj, args: Args, guessed: bool = False, size_known: bool = False, keep_prompt: bool = True
) -> Value:
    site = f.site(args.node)
    held = [value for each in ancestry(callee) if each.args for value in each.args.values]
    reads, grade = f.output_in([*args.values, *held])
    if grade == Grade.CHOSEN:
        f.emit(Branch(site, [[]], ["chosen prompt"], reads, picks=True))
    cap = setting(callee, args, sdks.OUTPUT_CAPS)
    step = Ask(site, calls.written(args) or callee.path, f.model_call(site), reads, model=_model(callee, args))
    step.output_tokens = (cap.most if cap else UNKNOWN) * args.named.get("n", Value(most=1)).most
    # A client that came from elsewhere may have had its cap set there.
    makers = [each.args for each in ancestry(callee) if each.args]
    all_seen = size_known or (callee.kind == "library" and bool(makers))
    step.no_output_cap = cap is None and all_seen and not guessed and not any(a.spread for a in (args, *makers))
    if size_known and not args.spread and not {"previous_response_id", "conversation"} & args.named.keys():
        step.input_tokens = REQUEST_OVERHEAD + sum(map(size, args.values))
    repeats = any(each.path.rpartition(".")[2] in sdks.REPEATING for each in ancestry(callee))
    f.emit(Loop(site, [step], "range", 1, capped=True) if repeats else step)
    if keep_prompt and (tools := setting(callee, args, sdks.TOOL_SETTINGS)):
        prompts.keep(
            f, site, [value for value in (*args.values, *held) if value is not tools], containers.members(f, tools)
        )
    return Value(taint=frozenset({step.tick}), grade=Grade.REPLY)


def _model(callee: Obj, args: Args) -> ModelName | None:
    named = setting(callee, args, sdks.MODEL_KEYWORDS)
    maker = next((each.args for each in ancestry(callee) if each.args and each.args.positional), None)
    root = callee.path.partition(".")[0]
    if named is None and (first := args if root in ("ollama", "litellm") else maker) and first.positional:
        named = first.positional[0]
    if named is None or named.string is None:
        return ModelName(None)
    if root == "litellm" and "/" in named.string:
        return ModelName(named.string.replace("/", ":", 1))
    # Another base URL is another provider, with prices of its own.
    provider = "chat" if setting(callee, None, ("base_url",)) else sdks.PROVIDERS.get(root, "")
    return ModelName(f"{provider}:{named.string}" if provider else named.string)


def _raw_call(f: Frame, callee: Obj, args: Args) -> Value:
    tools = (
        setting(callee, args, ("tools",))
        if "generate_content" in callee.path or "send_message" in callee.path
        else None
    )
    # Google's SDK runs a loop of its own over tools that are Python functions.
    if tools and any(map(library.is_callable, containers.members(f, tools))):
        disabled = setting(callee, args, ("disable",))
        legacy = callee.path.startswith("google.generativeai")
        if (
            setting(callee, args, ("enable_automatic_function_calling",))
            if legacy
            else not (disabled and disabled.const)
        ):
            cap = setting(callee, args, ("maximum_remote_calls",))
            return frameworks.loop_over(
                f, callee, args, containers.members(f, tools), cap, cap.most + 1 if cap else UNKNOWN
            )
    return ask(f, callee, args, size_known=bool(sdks.STATELESS.search(callee.path)))
