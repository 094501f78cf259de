"""What newcomers get wrong is refused with its cause, and never passes for something else."""

import gc

import pytest

import edgewise as ew
from edgewise.runtime.driving.loading import load
from edgewise.testing import ScriptedModel


def pay(account: str, reservation_id: int = 0) -> int:
    return 17


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"allow": lambda acount: acount != "frozen"}, "acount"),
        ({"approval": lambda cents: cents > 5}, "cents"),
        ({"undo": lambda acount: None}, "acount"),
        ({"undo": lambda one, other: None}, "one and other"),
    ],
)
def test_a_wrong_name_in_a_policy_or_an_undo_is_refused_at_once(settings, named):
    with pytest.raises(ew.UsageError, match=named):
        ew.tool(**settings)(pay)


async def test_a_policy_can_take_the_principal_and_all_the_arguments():
    tool = ew.tool(
        allow=lambda args: args["account"] != "frozen",
        approval=lambda principal: principal != "owner",
        undo=lambda reservation: None,
    )(pay)
    assert await tool.using(principal="owner")("a") == 17
    assert (await tool.using(principal="clerk").run("a")).status == "waiting"
    assert isinstance((await tool.using(principal="owner").run("frozen")).error, ew.Denied)


async def test_a_bug_in_a_write_is_named_in_the_wait_that_it_causes():
    @ew.tool
    async def broken() -> None:
        raise NameError("typo")

    with pytest.raises(ew.Waiting, match="NameError: typo"):
        await broken()


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: ew.ask(None), "is None"),
        (lambda: ew.ask([{"role": "user", "content": "hi"}]), "history="),
        (lambda: ew.ask("q", temperature=0), "ew.Model"),
        (lambda: ew.ask("q", output=["a", "b"], model=ScriptedModel([])), "Literal"),
        (lambda: ew.ask("q", limits={"usd": 1}), "ew.Limits"),
        (lambda: ew.ask("q", check=lambda text: ["wrong"], model=ScriptedModel(["a"])), "could mean either"),
        (lambda: ew.gather([]), r"\*items"),
        (lambda: ew.answer(object(), True), "question.id"),
        (lambda: ScriptedModel("hello"), "a list"),
    ],
)
async def test_a_wrong_call_says_what_is_right(mistake, advice):
    with pytest.raises(ew.UsageError, match=advice):
        await mistake()


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_a_result_that_was_not_awaited_is_called_that():
    @ew.flow
    async def forgetful() -> int:
        return ew.tool(pay)("a")

    assert "`await` missing" in str((await forgetful.run()).error)
    gc.collect()


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_a_script_that_runs_on_import_is_told_to_guard_that_line(tmp_path):
    script = tmp_path / "eager.py"
    script.write_text("import asyncio\nasyncio.run(asyncio.sleep(0))\n")
    with pytest.raises(ew.UsageError, match=r"eager.py:2: .*__main__"):
        load(f"{script}:flow")
    gc.collect()
