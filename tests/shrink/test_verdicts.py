"""Verdicts, and the orderings that are proposed as rules."""

import pytest

import edgewise as ew
from tests.shrink.traces import ANSWER, desk, library, shrunk

TOOLS = ["get_a", "get_b", "list_c", "find_d", "send_e"]


def shuffled(rng, _):
    """Every tool, with an argument that code could find: only the order is random."""
    id = f"T{rng.randrange(1000, 9999)}"
    return [f"See {id}", *((name, {"id": id}, {"id": id}) for name in rng.sample(TOOLS, 5)), ANSWER], rng.random() < 0.5


def drawn(rng, _):
    return ["Go", *((rng.choice(TOOLS), {}, "ok") for _ in range(rng.randint(1, 9))), ANSWER], rng.random() < 0.5


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("make", [shuffled, drawn])
async def test_random_order_gives_no_proposal(tmp_path, make, seed):
    report = await shrunk(tmp_path, make, count=60, seed=seed)
    assert (report.verdict, report.code, report.rules, report.model_calls_saved) == ("keep the agent", None, [], 0)


async def test_the_user_may_say_that_order_does_not_matter(tmp_path):
    assert (await shrunk(tmp_path, shuffled, any_order=True)).model_calls_saved > 0


def opaque(rng, _):
    return ["Go", *((name, {"x": rng.random()}, "ok") for name in ("extract", "transform", "load")), ANSWER]


def looped(rng, _):
    ids = [rng.randrange(10**6) for _ in range(rng.randint(1, 6))]
    return ["Go", ("list_due", {}, ids), *(("remind", {"id": id}, "ok") for id in ids), ("report", {}, "ok"), ANSWER]


def twice(rng, _):
    return ["Go", *(("scan", {"x": rng.random()}, "ok") for _ in range(2)), ANSWER]


def forked(rng, _):
    paid = rng.choice(["paid", "unpaid"])
    return ["Go", ("load", {}, {"state": paid}), ("ship" if paid == "paid" else "dun", {}, "ok"), ANSWER]


@pytest.mark.parametrize("make", [library, opaque, looped, twice, forked])
async def test_a_fixed_pipeline_is_to_be_written_as_code(tmp_path, make):
    report = await shrunk(tmp_path, make)
    assert (report.verdict, report.runs_on_known_paths) == ("write it as code", 40)
    assert report.predictable == report.model_calls > report.predictable_baseline


async def test_a_fork_that_the_model_decides_is_not_code(tmp_path):
    report = await shrunk(tmp_path, lambda rng, _: ["Go", (rng.choice(["ship", "dun"]), {}, "ok"), ANSWER])
    assert (report.verdict, report.runs_on_known_paths) == ("keep the agent", 40)


async def test_routine_lookups_before_real_choices_are_to_be_shrunk(tmp_path):
    report = await shrunk(tmp_path, desk)
    assert report.verdict == "shrink it"
    assert report.model_calls_saved <= report.predictable < report.model_calls


def careless(rng, number):
    """A run fails if it pays without a successful check, and now and then for another reason."""
    check = [[("check_limit", {}, "fine")], [("check_limit", {}, "Error: down")], []][max(0, number % 5 - 2)]
    steps = ["Go", *check, ("pay", {}, "ok"), *[("check_limit", {}, "fine")] * (number % 5 > 2), ANSWER]
    return steps, number % 5 < 3 and number % 10 != 0


async def test_an_ordering_comes_with_its_support_and_is_a_working_rule(tmp_path):
    (found,) = (await shrunk(tmp_path, careless)).rules
    assert found.rule == 'ew.rules.after("pay", "check_limit")'
    for support in (found.support, found.held_out):
        assert (support.passing_kept, support.passing, support.failing_broke, support.failing) == (20, 20, 16, 20)
    rule, check, pay = eval(found.rule), ew.rules.ToolUse("check_limit", b"{}"), ew.rules.ToolUse("pay", b"{}")
    assert rule.violations([pay, check])
    assert not rule.violations([check, pay])


async def test_a_step_that_failing_runs_skip_is_proposed_and_unscored_runs_give_nothing(tmp_path):
    def skipping(rng, number):
        return ["Go", *[("verify", {}, "ok")] * (number % 2), ANSWER], bool(number % 2)

    assert [each.rule for each in (await shrunk(tmp_path, skipping)).rules] == ['ew.rules.must_call("verify")']
    assert (await shrunk(tmp_path, lambda *given: (skipping(*given)[0], None))).rules == []
