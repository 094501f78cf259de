"""Stores that released versions wrote. They are never edited, and every later version must pass on them."""

import shutil
from pathlib import Path

import pytest

import edgewise as ew
from edgewise.journal import open_store
from tests.journal.fixtures.stored_flows import effects


@pytest.mark.parametrize("name", ["format-1.db"])
async def test_an_earlier_store_opens_whole_and_its_runs_go_on(name, tmp_path):
    shutil.copy(Path(__file__).with_name("fixtures") / name, tmp_path / "runs.db")
    effects.clear()
    statuses = {run.id: run.status for run in await ew.runs(principal="ana")}
    assert statuses == {each: each for each in ("done", "waiting", "cancelled", "failed")} | {"crashed": "paused"}

    done = await ew.resume("done")
    assert (done.output, done.usage.calls, [step.by for step in done.trace if step.by]) == ("Charged.", 2, ["bo"])
    assert len(await open_store().conversation("ana", "done")) == 4
    assert [question.kind for question in (await ew.resume("crashed")).questions] == ["unknown"]
    assert (await ew.resume("cancelled")).status == "cancelled"
    assert effects == []

    assert (await ew.answer("waiting", True)).output == "Charged."
    assert (await ew.resume("failed")).status == "waiting"
    assert (await ew.cancel("failed")).status == "cancelled"
    assert effects == ["charge 499", "model", "model", "release failed"]
