"""The pages over HTTP: what they say, and to whom."""

import asyncio
import html
import json
import re
import subprocess
import sys
import urllib.request

import pytest
from fastapi import FastAPI
from msgspec import to_builtins

import edgewise as ew
from edgewise.server import App
from edgewise.server.ui import listing, pages
from edgewise.testing import FunctionModel, ScriptedModel, call
from tests.server.support import TOKENS, bearer
from tests.ui import shop


def words(response):
    assert response.status_code == 200, response.text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def listed(response):
    return re.findall(r'<tr id="run-([^"]+)"', response.text)


async def answer(http, question, headers=None, **fields):
    shown = re.search(r'name="shown" value="(\w+)"', (await http.get(f"/ui/inbox/{question}", headers=headers)).text)
    return await http.post(f"/ui/inbox/{question}", data={"shown": shown[1], **fields}, headers=headers)


async def test_the_list_filters_pages_and_summarises(http, monkeypatch):
    monkeypatch.setattr(listing, "PAGE", 2)
    runs = [await shop.ticket.using(id=f"t{n}").run("explain", "A" * 100 * n) for n in (1, 2, 3)]
    await shop.moderate.using(id="m").run("a post")
    for query, ids in {
        "": ["m", "t3"],
        "before=t3": ["t2", "t1"],
        "flow=ticket&status=done&since=1h": ["t3", "t2"],
        "status=waiting": ["m"],
        "flow=moderate&status=done": [],
        "since=2999-01-01": [],
        "until=2001-01-01": [],
    }.items():
        assert listed(await http.get(f"/ui/?{query}")) == ids, query
    page = await http.get("/ui/?flow=ticket")
    assert "flow=ticket" in re.search(r'href="([^"]+)">Older', page.text)[1]
    median = float(re.search(r"Spend \$([\d.]+) median", words(page))[1])
    assert median == pytest.approx(runs[1].usage.usd, rel=0.01) and median < runs[2].usage.usd


@pytest.mark.parametrize(
    ("path", "status", "said"),
    [
        ("?status=good", 400, "Use one of: running"),
        ("?since=yesterday", 400, "A time is one of"),
        ("runs/nope", 404, "There is no run"),
        ("runs/%00", 404, "There is no run"),
        ("runs/r?step=99", 404, "no step 99"),
        ("runs/r?step=x", 400, "step: "),
        ("flows/nope", 404, "no such run"),
        ("flows/nope?run=r", 404, "no such run"),
        ("nope", 404, "no such page"),
    ],
)
async def test_a_bad_address_gets_a_page_that_says_why(http, path, status, said):
    await shop.moderate.using(id="r").run("a post")
    response = await http.get(f"/ui/{path}")
    assert (response.status_code, response.headers["content-type"][:9]) == (status, "text/html")
    assert said in response.text


async def test_each_request_is_shown_exactly_as_the_model_got_it(http):
    """Through a rule, a retry, evictions, cut results, a suspension and a repair."""

    @ew.tool(effect="read")
    async def read(page: int) -> str:
        return f"page {page} " + "text " * 600

    reads = [call(read, page=number) for number in range(12)]
    script = [call(shop.refund, order="planted"), ew.RateLimited("slow down", retry_after=0.01), *reads]
    model = ScriptedModel([*script, call(shop.lookup, order="A"), call(shop.refund, order="found A"), "many", 3])
    rules = [ew.rules.sourced(shop.refund, "order", from_=shop.lookup)]
    tools, limits = [read, shop.lookup, shop.refund], ew.Limits(input_tokens=4500)
    agent = ew.Agent(instructions="Read.", tools=tools, rules=rules, output=int, model=model, limits=limits)

    @ew.flow
    async def study() -> int:
        return (await ew.gather(agent("How many?"), shop.lookup("B")))[0]

    await study.using(id="r").run()
    run = await ew.answer("r", True)
    calls = [index for index, step in enumerate(run.trace) if step.kind == "model"]
    assert run.output == 3
    for index, request in zip(calls, model.requests, strict=True):
        shown = (await http.get(f"/ui/runs/r?step={index}&view=json")).json()["request"]
        assert shown["messages"] == json.loads(json.dumps(to_builtins(request.messages)))
        assert (shown["instructions"], shown["max_tokens"]) == ("Read.", request.max_tokens)
    page = words(await http.get("/ui/runs/r"))
    for part in ("rule fired", "attempt 2", "slow down", "evicted", "after eviction", "approved", "sent back"):
        assert part in page
    for index in range(len(run.trace)):
        assert words(await http.get(f"/ui/runs/r?step={index}&view=panel"))
    assert "rule fired" in words(await http.get(f"/ui/runs/r?step={calls[0]}&view=panel"))


async def test_parallel_branches_overlap_and_a_wait_takes_little_room(http):
    model = FunctionModel(lambda _: asyncio.sleep(0.1, "ok"), price=ew.Price(input=1000, output=0))

    @ew.flow(model=model, limits=ew.Limits(usd=2))
    async def both() -> None:
        await ew.gather(ew.ask("a"), ew.ask("b"))
        await ew.review("go on?", output=bool)

    run = await both.using(id="r").run()
    await asyncio.sleep(0.3)
    page = await http.get("/ui/runs/r")
    rows = re.findall(r'class="step (model|question) .*?left:([\d.]+)%;width:([\d.]+)%', page.text, re.DOTALL)
    first, second, wait = [(float(left), float(left) + float(width)) for _, left, width in rows]
    assert second[0] < first[1] and first[0] < second[1]
    assert wait[0] >= first[1] and wait[1] == pytest.approx(100, abs=0.1)
    assert f"of $2.00 {round(100 * run.usage.usd / 2)}% of the limit" in words(page)
    assert (await http.get("/ui/runs/r", headers={"X-Seen": page.headers["X-Version"]})).status_code == 204
    await ew.answer("r", True)
    assert (await http.get("/ui/runs/r", headers={"X-Seen": page.headers["X-Version"]})).status_code == 200


async def test_undone_interrupted_and_nested_steps_all_have_a_page(http):
    @ew.tool(undo=shop.lookup)
    async def book(order: str) -> None: ...

    helper = ew.Agent(name="helper", model=ScriptedModel(["helped"]))

    @ew.flow(model=ScriptedModel([call("helper", prompt="help"), "done"]))
    async def trip() -> None:
        await ew.now()
        await ew.Agent(tools=[helper])(["plan", ew.Media("image/png", b"png"), ew.Media("image/svg+xml", b"<svg/>")])
        await book("A")
        raise ValueError("no seats")

    run = await trip.using(id="r").run()
    page = words(await http.get("/ui/runs/r"))
    assert "no seats" in page and "lookup undo" in page and "helped" in page
    panels = "".join([(await http.get(f"/ui/runs/r?step={n}")).raise_for_status().text for n in range(len(run.trace))])
    assert "data:image/png" in panels and "data:image/svg" not in panels

    stuck = ew.Agent(model=FunctionModel(lambda _: asyncio.sleep(9))).using(id="cut")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(stuck("go"), 0.5)
    assert "Nothing is driving this run" in words(await http.get("/ui/runs/cut"))


async def test_a_long_timeline_is_paged(http, monkeypatch):
    monkeypatch.setattr(pages, "ROWS", 4)

    @ew.flow
    async def many() -> None:
        for number in range(10):
            await shop.lookup(f"#{number}#")

    await many.using(id="r")()
    for query, numbers in {"": "0123", "start=8": "89", "step=6": "4567"}.items():
        page = (await http.get(f"/ui/runs/r?{query}")).text
        assert "".join(re.findall(r'"hint">order: #(\d)#', page)) == numbers


async def test_an_approval_shows_all_of_its_arguments_and_what_cannot_be_seen(http):
    await shop.refund.run("pay \u202egro.live\u202c\u200f " + "x" * 150_000 + "END")
    page = words(await http.get("/ui/inbox"))
    assert "pay ⟨U+202E⟩gro.live⟨U+202C⟩⟨U+200F⟩" in page and "xEND" in page and "\u202e" not in page


async def test_an_answer_applies_once_and_only_to_what_was_shown(serve):
    http = await serve(shop.FLOWS)
    await shop.ticket.using(id="r").run("change", "cheap")
    stale = re.search(r'name="shown" value="(\w+)"', (await http.get("/ui/inbox")).text)[1]
    await ew.delete("r")
    await shop.ticket.using(id="r").run("change", "dear")
    assert (await http.post("/ui/inbox/r:q1", data={"shown": stale, "verdict": "approve"})).status_code == 409
    assert (await answer(http, "r:q1")).status_code == 400
    assert (await http.post("/ui/inbox/r:q1", content=b"\xff")).status_code == 400
    assert (await answer(http, "r:q1", verdict="refuse", note="too dear")).status_code == 303
    await http.app.service.settled("r")
    assert "refused by a person: too dear" in (await ew.get_run("r")).output
    assert (await http.post("/ui/inbox/r:q1", data={"shown": stale, "verdict": "approve"})).status_code == 409


@pytest.mark.parametrize(("verdict", "status"), [("failed", "failed"), ("retry", "waiting")])
async def test_a_write_that_did_not_happen_fails_or_runs_again(serve, verdict, status):
    http = await serve(shop.FLOWS)
    await shop.pay.using(id="r").run(5)
    await answer(http, "r:q1", verdict=verdict)
    await http.app.service.settled("r")
    run = await ew.get_run("r")
    assert (run.status, [each.id for each in run.questions]) == (status, ["r:q2"] * (verdict == "retry"))


async def test_the_viewer_says_when_it_cannot_resume_and_keeps_the_other_questions(http):
    @ew.flow
    async def closure() -> None:
        await ew.gather(ew.review("one"), ew.review("two"))

    await closure.using(id="r").run()
    page = words(await answer(http, "r:q1", answer="fine"))
    assert "recorded, but the run did not resume" in page and "ew.resume('r')" in page
    assert "Subject two" in page


async def test_the_viewer_reports_code_that_no_longer_loads(http, tmp_path):
    source = tmp_path / "gone.py"
    source.write_text("import edgewise as ew\n@ew.flow\nasync def ask() -> str:\n    return await ew.review('?')\n")
    command = sys.executable, "-m", "edgewise", "run", f"{source}:ask", "--id", "r"
    await (await asyncio.create_subprocess_exec(*command, cwd=tmp_path)).wait()
    source.write_text("def broken(")
    assert "Cannot import" in words(await answer(http, "r:q1", answer="fine"))
    assert (await ew.get_run("r")).status == "paused"
    assert "No graph" in words(await http.get("/ui/flows/ask"))


async def test_each_principal_sees_its_own_runs_and_only_a_reviewer_answers(serve):
    http = await serve(shop.FLOWS, auth=TOKENS)
    await shop.ticket.using(id="asks", principal="ana").run("change", "A-1")
    await shop.ticket.using(id="quiet", principal="ana").run("explain", "A-2")
    await shop.moderate.using(id="bens", principal="ben").run("a post")

    async def get(who, path):
        return await http.get(f"/ui/{path}", headers=bearer(who))

    unknown = await http.get("/ui/", headers={"Accept": "text/html"})
    assert (unknown.status_code, unknown.headers["www-authenticate"][:5]) == (401, "Basic")
    assert [listed(await get(who, "")) for who in ("ben", "rita", "root")] == [["bens"], [], ["bens", "quiet", "asks"]]
    assert not re.search("ticket|A-1", words(await get("ben", "")) + words(await get("ben", "inbox")))
    for path in ("runs/asks", "runs/asks?view=json", "inbox/asks:q1", "flows/ticket?run=asks", "inbox?answered=asks"):
        statuses = [(await get(who, path)).status_code for who in ("ana", "ben", "rita", "root")]
        assert statuses == [200, 404, 200, 200], path
    assert (await get("rita", "runs/quiet")).status_code == 404
    assert "<form" not in (await get("ana", "inbox")).text
    assert (await http.post("/ui/inbox/asks:q1", data={"verdict": "approve"}, headers=bearer("ana"))).status_code == 403
    assert (await answer(http, "asks:q1", bearer("rita"), verdict="approve")).status_code == 303


async def test_a_principal_reads_no_instructions_no_unguarded_reply_and_no_bug(serve):
    http = await serve(shop.FLOWS, auth=TOKENS)
    model = ScriptedModel(["The PIN is 4711."])
    agent = ew.Agent(instructions="House rules.", model=model, output_guard=lambda text: text.replace("4711", "****"))

    @ew.flow
    async def leaky() -> None:
        await agent("PIN?")
        raise RuntimeError("db://secret-host")

    run = await leaky.using(id="r", principal="ana").run()
    await shop.pay.using(id="p", principal="ana").run(5)
    paths = ["runs/p", "runs/p?view=json", "inbox", "runs/r", "runs/r?view=json"]
    paths += [f"runs/r?step={n}&view={view}" for n in range(len(run.trace)) for view in ("panel", "json")]
    for who, secrets in {"ana": set(), "root": {"4711", "House rules", "secret-host"}}.items():
        seen = [(await http.get(f"/ui/{path}", headers=bearer(who))).raise_for_status().text for path in paths]
        assert set(re.findall(r"(?<=PIN is )4711|House rules|secret-host", "".join(seen))) == secrets


async def test_the_viewer_keeps_the_servers_guards(http):
    await shop.moderate.using(id="r").run("a post")
    assert (await http.get("/ui/", headers={"Host": "rebound.example"})).status_code == 403
    for header in ({"Origin": "https://elsewhere.example"}, {"Sec-Fetch-Site": "cross-site"}):
        assert (await http.post("/ui/inbox/r:q1", headers=header)).status_code == 403
    assert (await http.post("/ui/inbox/r:q1", content=b"x" * (2 << 20))).status_code == 413
    assert "frame-ancestors 'none'" in (await http.get("/ui/inbox")).headers["content-security-policy"]


async def test_links_follow_the_app_to_where_it_is_mounted(serve):
    outer = FastAPI()
    outer.mount("/ai", App(shop.FLOWS))
    http = await serve(outer)
    await shop.moderate.using(id="r").run("a post")
    links = set(re.findall(r'(?:href|src|action)="(/[^"]*)"', (await http.get("/ai/ui/runs/r")).text))
    assert len(links) > 6
    for link in links:
        assert link.startswith("/ai/ui/") and (await http.get(html.unescape(link))).status_code == 200


def test_the_command(tmp_path):
    asyncio.run(shop.moderate.using(id="r").run("a post"))
    command = [sys.executable, "-m", "edgewise", "ui", "--port", "0", "--json"]
    for wrong, said in ((["--store", "typo.db"], "no store at typo.db"), (["--host", "0.0.0.0"], "no auth")):
        refused = subprocess.run([*command, *wrong], cwd=tmp_path, capture_output=True, text=True, timeout=60)
        assert refused.returncode == 2 and said in refused.stderr
    with subprocess.Popen([*command, "--store", "runs.db"], cwd=tmp_path, stdout=subprocess.PIPE) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            assert b"a post" in urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read()
        finally:
            process.terminate()
    assert process.returncode == 0
