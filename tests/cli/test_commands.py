import json
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-m", "edgewise"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).with_name("shop.py"), tmp_path)
    monkeypatch.chdir(tmp_path)


def edgewise(*args):
    return subprocess.run([*COMMAND, *args], capture_output=True, text=True, encoding="utf-8")


def document(*args):
    done = edgewise(*args, "--json")
    return done.returncode, json.loads(done.stdout)


def test_arguments_are_read_by_type_and_the_same_id_returns_the_run():
    status, run = document("run", "shop.py:add", "007", "[1, 2]", "--scale", "-2", "--id", "x")
    assert (status, run["status"], run["output"], run["usage"]["calls"]) == (0, "done", {"007": -6}, 0)
    again = edgewise("run", "shop:add", "007", "[1, 2]", "-2", "--id", "x")
    assert (json.loads(again.stdout), "noise" in again.stdout + again.stderr) == ({"007": -6}, False)


def test_a_run_waits_is_answered_after_an_edit_and_is_shown():
    waiting = edgewise("run", "shop.py:support", "ana", "--id", "x")
    assert waiting.returncode == 3
    assert "model  test:function" in waiting.stderr
    assert "edgewise answer x:q1 <ANSWER>" in waiting.stderr
    assert document("runs", "--waiting")[1]["questions"][0]["subject"] == {"amount": 5}
    assert edgewise("answer", "x", "maybe").returncode == 2
    Path("shop.py").write_text("# edited\n" + Path("shop.py").read_text().replace('"Help."', '"Help kindly."'))
    answered = edgewise("answer", "x", "true", "--by", "bo")
    assert (answered.returncode, answered.stdout) == (0, "Refunded \\x1b[2J.\n")
    shown = edgewise("show", "x").stdout
    assert all(part in shown for part in ("true by bo", "drift", "Prompt tokens per call", "2 model calls"))
    assert [run["status"] for run in document("runs")[1]["runs"]] == ["done"]


def test_twenty_processes_answer_at_once_and_one_applies():
    edgewise("run", "shop.py:support", "ana", "--id", "x")
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    answers = [subprocess.Popen([*COMMAND, "answer", "x", "true"], **quiet) for _ in range(20)]
    assert sorted(answer.wait() for answer in answers) == [0] + [2] * 19
    assert Path("runs.db.refunds").read_text() == "5\n"


def test_a_dollar_limit_outlasts_its_command_until_it_is_raised():
    assert document("run", "shop.py:support", "ana", "--id", "x", "--max-usd", "0")[1]["error"]["limit"] == "usd"
    assert document("resume", "x")[0] == 1
    assert document("resume", "x", "--max-usd", "1")[0] == 3
    cancelled = edgewise("cancel", "x")
    assert (cancelled.returncode, cancelled.stdout) == (0, "unsent ana\n")


@pytest.mark.parametrize(
    ("args", "status", "said"),
    [
        (["run", "shop.py:ad"], 2, "shop.py:add"),
        (["run", "nowhere.py:add"], 2, "There is no file"),
        (["run", "shop.py:add", "a", "one"], 2, "numbers"),
        (["run", "shop.py:support", "--to"], 2, "--to needs a value"),
        (["run", "shop.py:clerk", "Help", "--max_usd", "1"], 2, "no option --max_usd"),
        (["runs", "--waiting", "--flow", "add"], 2, "takes only --principal"),
        (["resume", "nothing"], 2, "edgewise runs"),
        (["run", "shop.py:buggy"], 1, "return 1 / 0"),
        (["run", "shop.py:support", "a", "--model", "openai:gpt-5-mini"], 2, "OPENAI_API_KEY"),
    ],
)
def test_bad_input_gets_its_cause_and_no_traceback(args, status, said, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    done = edgewise(*args)
    assert (done.returncode, said in done.stderr, "Traceback" in done.stderr) == (status, True, False), done.stderr


def test_a_run_whose_code_is_gone_does_not_hold_up_other_expiries():
    source = "import edgewise as ew\n@ew.flow\nasync def f():\n    return await ew.review(1, expires=0, default='')\n"
    for name in ("kept", "gone"):
        Path(f"{name}.py").write_text(source)
        assert edgewise("run", f"{name}.py:f", "--id", name).returncode == 3
    Path("gone.py").unlink()
    status, swept = document("resume", "--expired")
    assert (status, {run["id"]: run["status"] for run in swept["runs"]}) == (1, {"gone": "waiting", "kept": "done"})


def test_a_missing_run_names_the_store_that_was_looked_in(monkeypatch):
    monkeypatch.delenv("EDGEWISE_STORE")
    assert str(Path(".edgewise", "runs.db").absolute()) in edgewise("show", "elsewhere").stderr


def test_the_version_is_shown():
    assert edgewise("--version").stdout == f"edgewise {version('edgewise')}\n"
