"""Both builds of the code assistant. The model is scripted, and retrieval is real unless a test says otherwise."""

import importlib
import os
from pathlib import Path

import pytest

import edgewise as ew
from edgewise import mcp
from edgewise.check import check
from edgewise.retrieval import Index
from edgewise.runtime import serving
from edgewise.testing import FunctionModel, ScriptedModel, call
from tests.retrieval.support import CIRCULAR, HashEmbedder, write
from tests.server.support import reaches, serve

__all__ = ["serve"]

EXAMPLES = Path(__file__).parents[2] / "examples"
QUESTION = "How is a login password checked against its hash?"


@pytest.fixture(autouse=True)
def qa(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.delenv("CODE_QA_ROOT", raising=False)
    monkeypatch.setattr(serving, "_serving", False)
    return importlib.import_module("code_qa")


@pytest.fixture
def open_loop(qa):
    return importlib.import_module("code_qa_open_loop")


@pytest.fixture
def confidence(qa, monkeypatch):
    """Swaps in a quick embedder, under which every search has the confidence given."""

    def set_to(chance):
        calibration = None if chance is None else lambda signals: chance
        monkeypatch.setattr(qa, "index_of", lambda repo: Index(repo, embedder=HashEmbedder(), calibration=calibration))

    return set_to


def finding(path="shop/passwords.py", start=5, end=8):
    return {"answer": "With scrypt.", "citations": [{"path": path, "start_line": start, "end_line": end}]}


@pytest.mark.real_model
async def test_search_indexes_first_and_gives_places(qa, shop):
    places = await qa.search(str(shop), QUESTION)
    assert places[0].model_dump() == {"path": "shop/passwords.py", "start_line": 1, "end_line": 8} | {
        "score": max(place.score for place in places)
    }


@pytest.mark.real_model
async def test_a_clear_question_takes_two_calls_and_one_with_no_answer_goes_to_review(qa, shop):
    model = ScriptedModel(["code_analysis", finding(), "code_analysis"])
    reply = await qa.answer.using(model=model)(str(shop), QUESTION)
    assert (reply.answer, reply.answered_by, len(model.requests)) == ("With scrypt.", "model", 2)
    assert "5 def verify_password" in model.requests[1].messages[-1].text
    run = await qa.answer.using(model=model).run(str(shop), "Where is the video stream transcoded?")
    assert (run.status, run.usage.calls) == ("waiting", 1)


@pytest.mark.parametrize(("chance", "status"), [(0.75, "done"), (0.749, "waiting"), (None, "waiting")])
async def test_the_threshold(qa, shop, confidence, chance, status):
    confidence(chance)
    run = await qa.answer.using(model=ScriptedModel(["code_analysis", finding()])).run(str(shop), QUESTION)
    assert run.status == status


@pytest.mark.parametrize("wrong", [finding("shop/other.py"), finding(end=9), finding(start=8, end=5), finding(start=0)])
async def test_a_stray_citation_is_repaired_or_reviewed_and_never_returned(qa, shop, confidence, wrong):
    confidence(0.9)
    reply = await qa.answer.using(model=ScriptedModel(["code_analysis", wrong, finding()]))(str(shop), QUESTION)
    assert [cited.model_dump() for cited in reply.citations] == finding()["citations"]
    run = await qa.answer.using(model=ScriptedModel(["code_analysis", *[wrong] * 9])).run(str(shop), QUESTION)
    assert (run.status, run.usage.calls) == ("waiting", 5)


async def test_a_summary_is_one_call_after_the_plan_and_builds_no_index(qa, shop):
    model = ScriptedModel(["summary", "A shop."])
    reply = await qa.answer.using(model=model)(str(shop), "What is this project?")
    assert (reply.route, reply.answer) == ("summary", "A shop.")
    assert "small web shop" in model.requests[1].messages[-1].text
    assert not os.path.exists(os.environ["EDGEWISE_INDEX"])


async def test_a_summary_needs_no_readable_readme(qa, shop):
    write(shop, {"README.md": b"\0"})
    reply = await qa.answer.using(model=ScriptedModel(["summary", "A shop."]))(str(shop), "What is this project?")
    assert reply.answer == "A shop."


async def test_an_unknown_request_is_answered_by_a_person(qa, shop):
    flow = qa.answer.using(model=ScriptedModel(["unknown"]))
    run = await flow.run(str(shop), "Make it better")
    await ew.answer(run.questions[0].id, "Which part?")
    reply = (await flow.resume(run.id)).output
    assert (reply.route, reply.answer, reply.answered_by) == ("unknown", "Which part?", "person")


@pytest.mark.parametrize(
    ("repo", "question", "field"),
    [(name, "x", "repo") for name in ("", "absent", "README.md", "..", "out", ".git", "a\0")]
    + [(".", text, "question") for text in (" ", "x" * 2001, None)],
)
async def test_a_bad_request_names_its_field_before_any_call(qa, shop, monkeypatch, repo, question, field):
    monkeypatch.setenv("CODE_QA_ROOT", str(write(shop, {".git/config": "x"})))
    (shop / "out").symlink_to(shop.parent)
    with pytest.raises(ew.InvalidArguments) as caught:
        await qa.answer.using(model=ScriptedModel([]))(repo, question)
    assert list(caught.value.fields) == [field]


async def test_when_served_it_gives_400_202_and_200(qa, shop, serve, monkeypatch, confidence):
    confidence(0.9)
    http = await serve(qa, model=ScriptedModel(["unknown", "code_analysis", finding()]))

    async def post(repo, question=QUESTION, flow="answer"):
        return await http.post(f"/flows/{flow}", json={"repo": repo, "question": question})

    for flow in ("answer", "search"):
        rootless = await post(str(shop), flow=flow)
        assert rootless.status_code == 400 and "CODE_QA_ROOT" in rootless.text
    monkeypatch.setenv("CODE_QA_ROOT", str(shop.parent))
    bad = await post("..", " ")
    assert bad.status_code == 400 and set(bad.json()["error"]["fields"]) == {"repo", "question"}

    waiting = await post("shop", "Make it better")
    assert waiting.status_code == 202
    await http.post(f"{waiting.headers['Location']}/answer", json={"value": "Which part?"})
    assert (await reaches(http, waiting.headers["Location"], "done"))["output"]["answer"] == "Which part?"

    answered = await post("shop")
    assert (answered.status_code, answered.json()["output"]["citations"]) == (200, finding()["citations"])


async def test_over_mcp_it_reads_only_under_the_root_even_through_another_flow(qa, shop, monkeypatch, confidence):
    @ew.flow
    async def outer(repo: str, question: str) -> list[qa.Location]:
        return await qa.search(repo, question)

    confidence(0.9)
    assert await outer(str(shop), QUESTION)
    token = "t" * 16
    server = mcp.Server([qa.search, outer])
    async with server.listening(tokens={token: "ana"}) as url, mcp.Client(url, token=token) as client:
        for name in ("search", "outer"):
            with pytest.raises(ew.ToolFailed, match="CODE_QA_ROOT" if name == "search" else "did not finish"):
                await client.tool(name)(repo=str(shop), question=QUESTION)
        monkeypatch.setenv("CODE_QA_ROOT", str(shop.parent))
        assert await client.tool("search")(repo="shop", question=QUESTION)


@pytest.mark.real_model
@pytest.mark.parametrize(("cited", "status"), [("src/user.ts", "done"), ("src/nowhere.ts", "waiting")])
async def test_circular_types_end_within_the_routers_bound(qa, tmp_path, cited, status):
    (found,) = [each for each in check(EXAMPLES / "code_qa.py").functions if each.name == "answer"]
    assert (found.label, found.max_calls) == ("router", 8)
    # The plan takes its last attempt, so that a review comes after the worst run that there is.
    model = ScriptedModel([*["resolve more types"] * 3, "code_analysis", *[finding(cited, 2, 2)] * 50])
    repo = write(tmp_path / "loop", CIRCULAR)
    run = await qa.answer.using(model=model).run(str(repo), "Which types do the User and Team interfaces refer to?")
    assert (run.status, len(model.requests)) == (status, 5 if status == "done" else found.max_calls)


async def test_the_open_loop_has_working_tools_that_stay_in_the_repository(open_loop, shop, tmp_path, confidence):
    write(tmp_path, {"private.txt": "hunter2", "shop/.env": "hunter2"})
    (shop / "link.txt").symlink_to(tmp_path / "private.txt")
    steps = {
        "shop/invoices.py": call("list_files", folder="shop"),
        "5 def verify_password": call("read_file", path="shop/passwords.py", start_line=5),
        "web/retry.ts:8:": call("grep", text="SETTIMEOUT("),
        "2-11: function retryWithBackoff": call("list_symbols", path="web/retry.ts"),
        "shop/invoices.py:1-3: function": call("find_definition", name="invoice_total"),
        "tests/test_invoices.py:2:": call("find_references", name="invoice_total"),
    }
    escapes = ["../private.txt", str(tmp_path / "private.txt"), "link.txt", ".env"]
    probes = [*(call("read_file", path=path) for path in escapes), call("grep", text="hunter")]
    model = ScriptedModel([list(steps.values()), probes, finding(end=99), finding()])
    reply = await open_loop.answer.using(model=model)(str(shop), QUESTION)
    results = [message.text for message in model.requests[-1].messages if message.role == "tool"]
    assert [expected for expected, result in zip(steps, results, strict=False) if expected in result] == list(steps)
    assert len(results) == 11 and "hunter2" not in "".join(results)
    assert reply.citations[0].end_line == 8


async def test_circular_types_keep_the_open_loop_going_until_a_limit_stops_it(open_loop, tmp_path):
    names = ["User", "Team", "Org"]
    model = FunctionModel(lambda request: call("find_definition", name=names[len(request.messages) // 2 % 3]))
    with pytest.raises(ew.LimitExceeded):
        await open_loop.answer.using(model=model)(str(write(tmp_path / "loop", CIRCULAR)), "What does User hold?")
