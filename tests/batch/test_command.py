import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.batch.kit import read_csv, tickets, write_csv

FLOW = f"{Path(__file__).with_name('program.py')}:first_word"


@pytest.fixture
def start(tmp_path):
    def start(input, *options, **env):
        command = [
            sys.executable,
            "-m",
            "edgewise",
            "batch",
            FLOW,
            input,
            "--key",
            "id",
            "--into",
            "category",
            *options,
        ]
        env = {**os.environ, "CALLS": str(tmp_path / "calls"), **env}
        return subprocess.Popen(command, env=env, cwd=tmp_path, stdout=-1, stderr=-1, text=True)

    return start


def end(process):
    out, err = process.communicate()
    return process.returncode, out, err


def calls(tmp_path):
    return (tmp_path / "calls").read_text().splitlines()


def test_killed_at_row_612_and_run_again(db, start, tmp_path):
    rows, options = tickets(800), ("--table", "tickets", "--concurrency", "8", "--json")
    db.fill(rows).set(5, category="set before")
    assert end(start(db.location, *options, AT="card 612", SIGNAL=str(signal.SIGKILL.value)))[0] == -signal.SIGKILL
    db.set(10, category="corrected")
    db.set(700, category="set between")

    status, out, err = end(start(db.location, *options))
    report, theirs = json.loads(out), {"5": "set before", "10": "corrected", "700": "set between"}
    assert (status, report["filled"], report["done"] + report["kept"]) == (0, 3, 797), err
    assert db.categories() == [theirs.get(id, text.split()[0]) for id, text in rows]
    made = calls(tmp_path)
    assert len(set(made)) == 798
    assert 1 <= len(made) - 798 <= 8


def test_two_processes_started_at_once_do_each_row_once(start, tmp_path):
    source = write_csv(tmp_path / "in.csv", tickets(100))
    processes = [start(source, "--out", "out.csv", "--concurrency", "1", "--json") for _ in range(2)]
    assert sorted(json.loads(end(process)[1])["done"] for process in processes) == [0, 100]
    assert len(calls(tmp_path)) == 100
    assert all(row[2] for row in read_csv(tmp_path / "out.csv"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_writes_what_is_done_and_repeats_no_call(start, tmp_path, number):
    source = write_csv(tmp_path / "in.csv", tickets(100))
    status, out, err = end(start(source, "--concurrency", "4", AT="card 30", SIGNAL=str(number.value)))
    assert (status, "Traceback" in err, "unfinished" in out) == (130, False, True)
    assert 30 <= sum(bool(row[2]) for row in read_csv(source)[1:]) == len(calls(tmp_path)) < 100


def test_the_exit_status_and_the_listing_say_what_is_left(start, tmp_path):
    source = write_csv(tmp_path / "in.csv", [(1, "card"), ("\x1b[2J", "twelfth"), (3, "unsure")])
    status, out, _ = end(start(source, "--dry-run"))
    assert (status, "3 to run" in out, "Expected bill: $0.0" in out) == (0, True, True)

    status, out, _ = end(start(source))
    assert (status, "\x1b" in out) == (1, False)
    assert all(part in out for part in ("failed  \\x1b[2J", "edgewise answer row-", "1 done, 1 failed, 1 waiting"))
    assert end(start(source, "--only", "3"))[0] == 3

    status, out, _ = end(start(source, "--column", "text=body", "--json"))
    assert (status, "no column 'body'" in json.loads(out)["error"]["message"]) == (2, True)


def test_price_lets_a_dry_run_bill_a_model_that_no_list_has(start, tmp_path):
    source = write_csv(tmp_path / "in.csv", tickets(3))
    unknown, priced = (
        json.loads(end(start(source, "--dry-run", "--json", "--model", "chat:mine", *price))[1])
        for price in ([], ["--price", "3,15"])
    )
    assert (unknown["expected_usd"], unknown["worst_usd"]) == (None, None)
    assert 0 < priced["expected_usd"] < priced["worst_usd"]
