"""Read the agents of other frameworks, by writing out the loop that each one runs."""

from __future__ import annotations

from functools import partial

from edgewise.check.reader import calls, containers, prompts, statements
from edgewise.check.reader.frame import Frame
from edgewise.check.reader.libraries import foreign, library
from edgewise.check.reader.values import ANY, NOTHING, Args, Obj, Value, join_all, refer
from edgewise.check.steps import UNKNOWN, Action, Branch, Exit, Loop, Unresolved
from edgewise.check.tables import sdks


def framework_of(callee: Obj, root: str, name: str) -> sdks.Framework | None:
    for framework in sdks.AGENTS if name in sdks.AGENT_RUNS else ():
        runs = name in framework.runs and name != "as_tool" and root.startswith(framework.package)
        if runs and framework.builders.intersection(callee.path.split(".")):
            return framework
    return None


def is_built_agent(obj: Obj) -> bool:
    """A prebuilt graph, which a server runs as it does a compiled one."""
    return (
        obj.args is not None
        and obj.path.rpartition(".")[2] in sdks.PREBUILT_GRAPHS
        and obj.path.startswith(("lang", "deepagents"))
        and not sdks.LANGCHAIN_MODEL.search(obj.path)
    )


def _tools(f: Frame, agent: Obj, args: Args | None, depth: int = 0) -> list[Value]:
    tools = []
    for key in sdks.TOOL_SETTINGS:
        for each in foreign.ancestry(agent):
            stored = each.fields.get(key)
            for given in (
                each.args and each.args.get(key),
                stored if stored and foreign.was_stored(each, stored) else None,
            ):
                tools += containers.members(f, given) if given else []
        tools += containers.members(f, args.named[key]) if args and key in args.named else []
    for each in foreign.ancestry(agent):
        if each.args and is_built_agent(each) and len(each.args.positional) > 1:
            tools += containers.members(f, each.args.positional[1])
    if depth < 2 and (inner := foreign.setting(agent, None, sdks.MEMBER_SETTINGS)):
        for member in (obj for value in (inner, containers.element(f, inner)) for obj in value.objects):
            tools += _tools(f, member, None, depth + 1)
    return tools


def run(f: Frame, framework: sdks.Framework, callee: Obj, args: Args) -> Value:
    f.reading.graphs_run.update(foreign.ancestry(callee))
    tools = _tools(f, callee, args)
    if not tools and framework.needs_tools:
        result = foreign.ask(f, callee, args)
        if all(each.args is None or each.args.spread for each in foreign.ancestry(callee.parent)):
            f.emit(Unresolved(f.site(args.node), calls.written(args)))  # made elsewhere, perhaps with tools
        return result
    cap = foreign.setting(callee, args, framework.caps)
    for extra in containers.members(f, foreign.setting(callee, None, ("middleware",)) or NOTHING):
        cap = cap or next(
            (found for obj in extra.objects if (found := foreign.setting(obj, None, framework.caps))), None
        )
    exact = foreign.setting(callee, args, framework.caps[:1]) if framework.exact else None
    return loop_over(f, callee, args, tools, cap, exact.most if exact else UNKNOWN)


def loop_over(f: Frame, callee: Obj, args: Args, tools: list[Value], cap: Value | None, most: float) -> Value:
    """A library's agent loop, written out."""
    site = f.site(args.node)
    loop = Loop(site, [], "agent", 1, most, capped=cap is not None, start=f.program.tick())
    outer = f.divert()
    maker = next((each for each in foreign.ancestry(callee) if each.args), callee)
    prompts.keep(f, maker.site or site, [foreign.setting(callee, args, sdks.PROMPT_SETTINGS) or ANY], tools)
    reply = foreign.ask(f, callee, args, keep_prompt=False)
    f.emit(Branch(site, [[Exit(site, "break")], []], ["answer", "tools"], reply.taint))
    use_tools(f, args, tools, reply)
    loop.body, loop.again = f.restore(outer), f.program.tick()
    f.emit(loop)
    return reply


def use_tools(f: Frame, args: Args, tools: list[Value], reply: Value) -> None:
    """One round of tool calls. The model may ask for any number at once."""
    arms = [(" or ".join(map(calls.title, tool.refs)) or "a tool", partial(_use, f, args, tool)) for tool in tools]
    outer = f.divert()
    statements.branch(f, args.node, reply, arms or [("a tool", partial(_use, f, args, ANY))], picks=True)
    tick = f.program.tick()
    body = f.restore(outer)
    f.emit(Loop(f.site(args.node), body, "rows", capped=True, start=tick, again=tick))


def _use(f: Frame, args: Args, tool: Value) -> None:
    inner = [obj for obj in tool.objects if obj.path.endswith(".as_tool")]
    wrapped = [value for obj in tool.objects if obj.args for value in obj.args.values if library.is_callable(value)]
    if library.is_callable(tool) or (wrapped and not inner):
        calls.invoke(f, wrapped[0] if wrapped else tool, Args(args.node, spread=ANY))
    elif inner and inner[0].parent and inner[0].parent.parent:
        run_handoffs(
            f, refer(inner[0].parent.parent), Args(args.node, named=inner[0].args.named if inner[0].args else {})
        )
    else:
        f.emit(Action(f.site(args.node), tool.objects[0].path.rpartition(".")[2] if tool.objects else "a tool"))


def run_handoffs(f: Frame, start: Value, args: Args) -> Value:
    """The OpenAI Agents SDK: agents with tools loop, and agents that only hand off route."""
    agents = [obj for obj in start.objects if any(each.args for each in foreign.ancestry(obj))]
    if not agents or any(agent in f.reading.running for agent in agents):
        f.emit(Unresolved(f.site(args.node), calls.written(args)))
        return foreign.ask(f, f.new("opaque", "agent"), args, guessed=True)
    first, circular = len(agents), False
    for agent in agents:
        given = [agent.args.get("handoffs") if agent.args else None, agent.fields.get("handoffs")]
        for target in (each for value in given if value for each in containers.members(f, value)):
            for obj in target.objects:
                wrapped = obj.args and obj.path.endswith(".handoff") and obj.args.get("agent", 0)
                for other in wrapped.objects if wrapped else [obj] if obj.args else []:
                    circular |= other is agent or other in agents[:first]
                    agents += [other] if other not in agents else []
    tools = [tool for agent in agents for tool in _tools(f, agent, None)]
    behaviour = foreign.setting(agents[0], None, ("tool_use_behavior",))
    cap = args.get("max_turns")
    f.reading.running += agents
    try:
        if circular or (tools and not (behaviour and behaviour.string == "stop_on_first_tool")):
            return loop_over(f, agents[0], args, tools, cap, cap.most if cap else UNKNOWN)
        results: list[Value] = []
        options = [(_agent_name(agent), partial(_ask_into, results, f, agent, args)) for agent in agents]
        statements.branch(f, args.node, start, options[:first]) if first > 1 else options[0][1]()
        reply = join_all(results)
        if tools:
            use_tools(f, args, tools, reply)
        if options[first:]:
            outer = f.divert()
            statements.branch(f, args.node, reply, [*options[first:], ("answer", lambda: None)])
            tick, body = f.program.tick(), f.restore(outer)
            f.emit(Loop(f.site(args.node), body, "rows", 0, len(agents) - first, start=tick, again=tick))
        return join_all(results)
    finally:
        del f.reading.running[-len(agents) :]


def _ask_into(results: list[Value], f: Frame, agent: Obj, args: Args) -> None:
    results.append(foreign.ask(f, agent, args))


def _agent_name(agent: Obj) -> str:
    return (foreign.setting(agent, None, ("name",)) or ANY).string or "agent"
