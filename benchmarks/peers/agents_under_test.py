"""The same agent in each framework. Imports are local, so that a cold start can be timed."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NamedTuple

from workload import BY_NAME, KEY, MAX_CALLS, MODEL, SCHEMAS, SYSTEM, TOOLS, opening


class Contestant(NamedTuple):
    run: Callable[[str], Awaitable[str]]  # prompt -> final answer
    stream: Callable[[str], AsyncIterator[str]]


def edgewise(url: str) -> Contestant:
    """With its default SQLite journal on. The other frameworks store nothing here."""
    import edgewise as ew

    agent = ew.Agent(
        model=ew.Model(f"chat:{MODEL}", base_url=url, api_key=KEY),
        instructions=SYSTEM,
        tools=[ew.tool(effect="read")(tool) for tool in TOOLS],
        limits=ew.Limits(turns=MAX_CALLS, tool_calls=MAX_CALLS, calls=MAX_CALLS, input_tokens=100_000),
    )

    async def stream(text: str) -> AsyncIterator[str]:
        async for event in agent.stream(text):
            if event.kind == "text":
                yield event.text

    return Contestant(agent, stream)


def langchain_graph(url: str, **options: Any) -> Any:
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model=MODEL, base_url=url, api_key=KEY, max_retries=0, use_responses_api=False)
    return create_agent(model, TOOLS, system_prompt=SYSTEM, **options)


def langchain(url: str) -> Contestant:
    agent = langchain_graph(url)
    config = {"recursion_limit": 2 * MAX_CALLS}

    async def run(text: str) -> str:
        return (await agent.ainvoke({"messages": [("user", text)]}, config))["messages"][-1].content

    async def stream(text: str) -> AsyncIterator[str]:
        async for chunk, _ in agent.astream({"messages": [("user", text)]}, config, stream_mode="messages"):
            yield chunk.content

    return Contestant(run, stream)


def sdk_client(url: str) -> Any:
    from openai import AsyncOpenAI

    return AsyncOpenAI(base_url=url, api_key=KEY, max_retries=0)


def pydantic_ai(url: str) -> Contestant:
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=sdk_client(url)))
    agent = Agent(model, instructions=SYSTEM, tools=TOOLS, name="bench")
    limits = UsageLimits(request_limit=MAX_CALLS)

    async def run(text: str) -> str:
        return (await agent.run(text, usage_limits=limits)).output

    async def stream(text: str) -> AsyncIterator[str]:
        async with agent.run_stream(text, usage_limits=limits) as result:
            async for delta in result.stream_text(delta=True, debounce_by=None):
                yield delta

    return Contestant(run, stream)


def openai_agents(url: str) -> Contestant:
    from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled

    set_tracing_disabled(True)
    model = OpenAIChatCompletionsModel(MODEL, sdk_client(url))
    agent = Agent(name="bench", instructions=SYSTEM, model=model, tools=[function_tool(t) for t in TOOLS])

    async def run(text: str) -> str:
        return (await Runner.run(agent, text, max_turns=MAX_CALLS)).final_output

    async def stream(text: str) -> AsyncIterator[str]:
        async for event in Runner.run_streamed(agent, text, max_turns=MAX_CALLS).stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                yield event.data.delta

    return Contestant(run, stream)


def agno(url: str) -> Contestant:
    from agno.agent import Agent
    from agno.models.openai import OpenAIChat

    model = OpenAIChat(id=MODEL, base_url=url, api_key=KEY, max_retries=0)
    agent = Agent(model=model, instructions=SYSTEM, tools=TOOLS, tool_call_limit=MAX_CALLS, telemetry=False)

    async def run(text: str) -> str:
        return (await agent.arun(text)).content

    async def stream(text: str) -> AsyncIterator[str]:
        async for event in agent.arun(text, stream=True):
            if event.event == "RunContent":
                yield event.content or ""

    return Contestant(run, stream)


def strands(url: str) -> Contestant:
    from strands import Agent, tool
    from strands.agent.conversation_manager import NullConversationManager
    from strands.models.openai import OpenAIModel

    client = sdk_client(url)  # shared: by default Strands opens a new one for every call
    models = {on: OpenAIModel(model_id=MODEL, stream=on, client=client) for on in (False, True)}
    tools = [tool(t) for t in TOOLS]

    def agent(streaming: bool) -> Any:  # a Strands agent holds its conversation, so one per run
        return Agent(
            model=models[streaming],
            tools=tools,
            system_prompt=SYSTEM,
            callback_handler=None,
            conversation_manager=NullConversationManager(),
        )

    async def run(text: str) -> str:
        return (await agent(False).invoke_async(text)).message["content"][0]["text"]

    async def stream(text: str) -> AsyncIterator[str]:
        async for event in agent(True).stream_async(text):
            yield event.get("data", "")

    agent(False)
    return Contestant(run, stream)


async def dict_loop(ask: Callable[[dict[str, Any]], Awaitable[dict[str, Any]]], text: str) -> str:
    """The smallest agent loop. `ask` maps a request body to the assistant message."""
    messages = opening(text)
    for _ in range(MAX_CALLS):
        message = await ask({"model": MODEL, "messages": messages, "tools": SCHEMAS})
        if not message.get("tool_calls"):
            return message["content"]
        messages.append(message)
        for call in message["tool_calls"]:
            result = await BY_NAME[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    raise RuntimeError("call limit reached")


def floor(url: str) -> Contestant:
    """aiohttp and msgspec, with no validation, limits or journal."""
    import aiohttp
    from msgspec.json import decode, encode

    headers = {"authorization": f"Bearer {KEY}", "content-type": "application/json"}
    session = aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=1000), raise_for_status=True)
    url += "/chat/completions"

    async def ask(body: dict[str, Any]) -> dict[str, Any]:
        async with session.post(url, data=encode(body)) as response:
            return decode(await response.read())["choices"][0]["message"]

    async def stream(text: str) -> AsyncIterator[str]:
        body, pending = {"model": MODEL, "messages": opening(text), "tools": SCHEMAS, "stream": True}, b""
        async with session.post(url, data=encode(body)) as response:
            async for data in response.content.iter_any():
                *events, pending = (pending + data).split(b"\n\n")
                for event in events:
                    for choice in () if event == b"data: [DONE]" else decode(event[6:])["choices"]:
                        yield choice["delta"].get("content") or ""

    return Contestant(lambda text: dict_loop(ask, text), stream)


AGENTS = {
    "edgewise": edgewise,
    "LangGraph": langchain,
    "Pydantic AI": pydantic_ai,
    "OpenAI Agents": openai_agents,
    "Agno": agno,
    "Strands": strands,
    "floor": floor,
}
