"""Arguments, results and tool names in the forms that other people's tools give them."""

import ast
import json

import pytest

from edgewise.prefetch import Call, Seen, at, pending
from tests.shrink.traces import ANSWER, shrunk


def meters(ask=lambda id: {"id": id}, give=lambda ids: {"meters": ids}, names=("get_account", "get_meter")):
    def make(rng, _):
        account = f"ACC-{rng.randrange(10**4, 10**5)}"
        ids = rng.sample(["gas", "water", "heat", "solar", "day", "night", "pump", "barn"], rng.randint(1, 4))
        return [
            f"Account {account} please",
            (names[0], ask(account), give(ids)),
            *((names[1], ask(id), {"reading": rng.random()}) for id in ids),
            ANSWER,
        ]

    return make


def saves_every_lookup(report):
    return (report.model_calls_saved, report.extra_reads) == (report.model_calls - report.test_runs, 0)


@pytest.mark.parametrize(
    "ask",
    [
        lambda id: {"filter": {"id": id, "live": True}, "full": True},
        lambda id: {"ids": [id]},
        lambda id: {"where": [{"field": "id", "equals": id}]},
    ],
)
async def test_a_value_inside_an_argument_is_traced(tmp_path, ask):
    assert saves_every_lookup(await shrunk(tmp_path, meters(ask=ask)))


@pytest.mark.parametrize(
    "give",
    [
        lambda ids: {"content": [{"type": "text", "text": json.dumps({"meters": ids})}]},
        lambda ids: json.dumps(json.dumps({"meters": ids})),
        lambda ids: str({"live": True, "owner": None, "meters": ids}),
        lambda ids: {"meters": dict.fromkeys(ids, "up")},
        lambda ids: {"status": "failed", "error": "Overload", "meters": ids},
    ],
)
async def test_a_list_is_found_however_the_result_wraps_it(tmp_path, give):
    assert saves_every_lookup(await shrunk(tmp_path, meters(give=give)))


async def test_a_fraction_is_passed_on(tmp_path):
    def make(rng, number):
        place = {"lat": rng.random(), "lon": rng.random()}
        return [f"At S-{number}", ("get_site", {"id": f"S-{number}"}, place), ("get_weather", place, "Rain"), ANSWER]

    assert saves_every_lookup(await shrunk(tmp_path, make))


def test_a_read_with_a_missing_value_deep_inside_is_skipped():
    assert pending(lambda _: [("get", {"where": [{"id": at({}, "id")}]})], Seen()) == []


@pytest.mark.parametrize(
    "text",
    [
        '{"error": "No such job"}',
        '{"success": false, "statusCode": 404, "error": "No such job", "job": "J1", "data": null}',
        "{'error': 'No such job'}",
    ],
)
def test_an_error_with_no_data_is_a_failure(text):
    assert not Call("get_job", {"id": "J1"}, text).ok


@pytest.mark.parametrize("text", ["{'a': print('ran')}", "{'a': " + "[" * 5000, "{'a': 1j}", "['\\ud800']"])
def test_a_result_that_only_looks_like_printed_data_stays_text(text, capsys):
    assert Call("get", {}, text).result == text
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "result"),
    [
        ("archive_search_result", {"archived": 1}),
        ("disable_lookup", {"enabled": False}),
        ("purge_fetch_cache", {"freed": 12}),
        ("check_meter_out", {"due": "Friday"}),
        ("list_meter_for_sale", {"ok": True}),
        ("recalibrate_lookup", "Done."),
    ],
)
async def test_a_write_with_a_reading_word_in_its_name_stays_with_the_model(tmp_path, name, result):
    def make(rng, number):
        steps = meters()(rng, number)
        return [*steps[:2], (name, steps[1][1], result), *steps[2:]]

    report = await shrunk(tmp_path, make)
    assert "get_meter" in report.code
    assert f'yield "{name}"' not in report.code


async def test_a_tool_that_changes_what_a_read_gives_is_a_write(tmp_path):
    def make(rng, number):
        who = {"id": f"M-{number}"}
        look = [("get_points", who, {"points": points}) for points in (50, 0)]
        return [f"I am M-{number}", look[0], ("fetch_reward", who, {"voucher": rng.random()}), look[1], ANSWER]

    assert "fetch_reward" not in ((await shrunk(tmp_path, make)).code or "")


@pytest.mark.parametrize("end", ['"', "'", "\\", "\0", '")', "\n#"])
async def test_a_values_punctuation_cannot_end_its_pattern(tmp_path, end):
    def make(rng, _):
        size = f"{rng.randrange(10, 99)}{end}"
        return [f"Any pipe of {size} left?", ("get_pipe", {"size": size}, {"left": 3}), ANSWER]

    assert saves_every_lookup(await shrunk(tmp_path, make))


async def test_the_keys_inside_an_argument_stay_text(tmp_path):
    odd = "\"'\n}};print(x);{#\\\u2028"
    names = (f"get_a{odd}", f"get_b{odd}")
    report = await shrunk(tmp_path, meters(lambda id: {odd: {odd: [id]}}, lambda ids: {odd: ids}, names))
    assert saves_every_lookup(report)
    assert "print" not in {node.id for node in ast.walk(ast.parse(report.code)) if isinstance(node, ast.Name)}
