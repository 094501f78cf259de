"""The flows that interfaces.py times. They are apart from it so that a command which loads them imports no more."""

from functools import cache

import edgewise as ew

ROOMY = ew.Limits(calls=10**6, tool_calls=10**6, turns=10**6, input_tokens=10**8)
MARK = "Found page"


@ew.tool(effect="read")
async def look(n: int, note: str = "") -> str:
    """Read one page."""
    return f"{MARK} {n}: {'lorem ipsum ' * 84}"


@ew.tool
async def save(n: int) -> int:
    return n


@ew.tool(effect="read")
async def same(text: str) -> str:
    return text


def tools(count: int) -> list:
    async def other(n: int, label: str = "", tags: list[str] | None = None) -> int:
        """Look up one record, by its number and its labels."""
        return n

    return [look, *(ew.tool(effect="read", name=f"other_{n}")(other) for n in range(count - 1))]


@cache
def agent_with(count: int, varied: bool = False) -> ew.Agent:
    instructions = (lambda: f"This is run {ew.context().run_id}.") if varied else "Use the tools, then answer."
    return ew.Agent(instructions=instructions, tools=tools(count), limits=ROOMY)


agent = agent_with(1)


@ew.flow(limits=ROOMY)
async def talk(text: str) -> str:
    return await agent(text)


@ew.flow(limits=ROOMY)
async def echo(text: str) -> str:
    return await same(text)


@ew.flow(limits=ROOMY)
async def reads(text: str) -> str:
    for n in range(int(text)):
        await look(n)
    return text


@ew.flow(limits=ROOMY)
async def writes(text: str) -> str:
    for n in range(int(text)):
        await save(n)
    return text


@ew.flow(limits=ROOMY)
async def reviewed(text: str) -> str:
    return await ew.review(await reads(text), output=str)
