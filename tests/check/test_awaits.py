"""`missing-await` is an error, so it must be silent on every way of awaiting."""

from textwrap import dedent, indent

import pytest

from edgewise.check import check

ABOVE = """
import asyncio, functools
from asgiref.sync import async_to_sync
from edgewise import review as confirm
@ew.tool(effect="write")
def send(text: str) -> str: ...
@ew.flow
async def inner(text: str) -> str: ...
helper = ew.Agent()
class Desk:
    shared = ew.Agent()
    def __init__(self):
        self.agent = ew.Agent()
    @ew.tool(effect="read")
    def look(self): ...
@async_to_sync
@ew.flow
async def blocking(): ...
async def either(fn):
    if isinstance(fn, ew.Tool):
        return await fn("a")
    fn("a")
"""


def missing(project, body: str) -> list:
    head = "async def main(x: str, xs: list[str], desk: Desk, given: ew.Agent, kind: type[ew.Agent]):"
    report = project.check(f"{ABOVE}{head}\n{indent(dedent(body), '    ')}")
    assert "unreadable" not in [each.code for each in report.findings]
    return [each for each in report.findings if each.code == "missing-await"]


@pytest.mark.parametrize(
    "body",
    [
        "send(x)",
        "inner(x)",
        "helper(x)",
        "helper.run(x)",
        "inner.using(id='a')(x)",
        "functools.partial(send, x)()",
        "given(x)",
        "desk.agent(x)",
        "desk.shared(x)",
        "desk.look()",
        "ew.sleep(1)",
        "ew.map(send, xs)",
        "ew.gather(send(x), send(x))",
        "[send(each) for each in xs]",
        "if ew.review(x, output=bool): await send(x)",
        "if x and not confirm(x): return",
        "while x and confirm(x): break",
        "assert confirm(x)",
        "return [each for each in xs if confirm(each)]",
        "match ew.ask(x):\n    case 'a': pass",
        "return ew.random() < 0.5",
        "return ew.ask(x) or 'none'",
        "x += ew.ask(x)",
        "return await ew.ask(f'{send(x)}')",
        "return ew.now().year",
        "return await ew.ask(x).strip()",
        "return ew.ask(x)[0]",
        "for each in ew.map(send, xs): pass",
        "a, b = ew.gather(send(x), send(x))",
        "sent = send(x)",
        "ok: bool = confirm(x)\nif ok: return f'{ok}'",
        "if ok := confirm(x): return ok.real",
    ],
)
def test_a_call_that_is_never_awaited(project, body):
    [found] = missing(project, body)
    assert (found.severity, project.line(found)) == ("error", body.splitlines()[0])


@pytest.mark.parametrize(
    "body",
    [
        "if await confirm(x): return f'{await send(x)}' + (await ew.ask(x)).strip()",
        "await ew.gather(send(x), *[send(each) for each in xs], *(inner(each) for each in xs))",
        "await ew.map(lambda each: send(each), xs)",
        "asyncio.run(inner(x))",
        "asyncio.create_task(coro=inner(x))",
        "jobs = [send(x)] + [send(x)]\njobs += [send(x)]\njobs.append(send(x))",
        "jobs = {'a': send(x)}\njobs['b'] = desk.job = send(x)",
        "a, b = send(x), send(x)\nawait a\nawait b",
        "return send(x)",
        "yield send(x)",
        "job = send(x)\nprint(f'{job}')\nawait job",
        "job = send(x) if x else None\nif job is not None: await job",
        "job = x and send(x)\nawait (job or inner(x))",
        "job = send(x)\nasync def later(): await job",
        "job = send(x)\nother = job\nawait other",
        "global job\njob = send(x)",
        "if job := send(x): await job",
        "await (job := send(x))",
        "send(x).close()",
        "async for event in helper.stream(x): pass",
        "helper.using(id='a')\nkind().name\new.context().key",
        "blocking()",
        "await either(send)",
        "send = print\nsend(x)",
        "(send if isinstance(x, int) else print)(x)",
        "send(x)  # edgewise: ignore[missing-await]",
    ],
)
def test_right_code(project, body):
    assert missing(project, body) == []


def test_each_harm_is_named(project):
    assert [each.message for each in missing(project, "send(x)\nif confirm(x): pass\nreturn ew.now().year")] == [
        "send is never awaited, so it does not run.",
        "confirm is never awaited, so it does not run, and the test takes it for true.",
        "ew.now is never awaited, so it does not run, and a coroutine is used in place of its result.",
    ]


def test_tools_from_another_module_and_calls_at_the_top_level(project):
    project.write("import edgewise as ew\n@ew.tool(effect='read')\ndef look(): ...\nlook()", "tools.py")
    source = "import tools\nfrom tools import look\ntools.look()\nseen = look()\nprint(f'{seen}')\nexported = look()"
    found = [(each.file, each.line) for each in check(project.write(source)).findings if each.code == "missing-await"]
    assert found == [("app.py", 3), ("app.py", 4)]
