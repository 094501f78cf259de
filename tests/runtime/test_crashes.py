import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

WRITES = ["charge card", "release meal", "release seat", "reserve meal", "reserve seat"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the program forks a process for each trial")
def test_killed_at_every_commit_point_no_write_repeats_and_no_answer_is_lost(tmp_path):
    program = Path(__file__).with_name("crash_program.py")
    done = subprocess.run([sys.executable, program, tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    trials = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(trials) > 40
    for trial in trials:
        answers = [line for line in trial["world"] if line.startswith("answered")]
        assert sorted(line for line in trial["world"] if line not in answers) == WRITES, trial
        assert len(answers) == len(set(answers)), trial
        assert (trial["status"], trial["approvals"]) == ("failed", 1), trial
        assert "printer" in trial["error"]
        assert trial["calls"] <= 3  # two, and one that was in flight
    assert any(sum(line.startswith("answered") for line in trial["world"]) > 1 for trial in trials)
