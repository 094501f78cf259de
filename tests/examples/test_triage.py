import pytest
import triage
from incidents import CAUSES, generate, reference

import edgewise as ew
from edgewise.testing import ScriptedModel, call

CHANGE = "13:58 INFO config reload: max_pool_size 20 -> 5"
RIGHT = triage.Diagnosis(cause="The pool was cut.", service="payment", change=CHANGE, runbook="pool-exhaustion")
TRAP = triage.Diagnosis(cause="payment is slow.", service="checkout", change="14:03", runbook="upstream-timeout")
INVENTED = RIGHT.model_copy(update={"change": "13:43 pool size set to 5"})

OWN_LOGS = call("query_logs", service="checkout", time_range="13:43-14:08")
OWN_LOAD = [call("get_metrics", service="checkout", metric=metric) for metric in ("db_pool", "request_rate")]
PAYMENT_LOGS = call("query_logs", service="payment", time_range="13:43-14:08")
BY_SYMPTOM = call("search_runbook", query="checkout upstream timeout calling payment")
BY_CAUSE = call("search_runbook", query="connection pool")


async def run_on(incident, build, script=()):
    model = ScriptedModel(script)
    run = await build.using(model=model, deps=lambda: incident.telemetry).run(incident.service, incident.at)
    return run, model


def objections(model):
    return [message.text for message in model.requests[-1].messages[1:] if message.role == "user"]


def test_a_seed_fixes_an_incident_and_seeds_differ():
    incidents = [generate(seed) for seed in range(60)]
    assert incidents == [generate(seed) for seed in range(60)]
    assert {incident.truth.runbook for incident in incidents} == set(CAUSES)
    assert {len(incident.telemetry.logs) for incident in incidents} == {2, 4, 6, 8}


async def test_pure_code_is_right_about_the_causes_it_foresees_and_no_others():
    for incident in [reference(), *map(generate, range(30))]:
        run, _ = await run_on(incident, triage.pure_code)
        foreseen = incident.truth.runbook in ("pool-exhaustion", "traffic-surge", "bad-deploy")
        assert (triage.mistakes(run.result(), incident.truth) == []) == foreseen, incident


async def test_one_call_is_shown_the_change_and_its_runbook_in_every_incident():
    for incident in [reference(), *map(generate, range(30))]:
        change = f"{incident.truth.at} INFO {CAUSES[incident.truth.runbook][0]}"
        run, model = await run_on(incident, triage.one_call, [RIGHT.model_copy(update={"change": change})])
        prompt = model.requests[0].messages[0].text
        assert run.usage.calls == 1
        assert change in prompt
        assert incident.truth.runbook in prompt


async def test_one_call_has_an_invented_log_line_repaired():
    run, _ = await run_on(reference(), triage.one_call, [INVENTED, RIGHT])
    assert (run.output, run.usage.calls) == (RIGHT, 2)


@pytest.mark.parametrize("build", [triage.free_agent, triage.ruled_agent])
async def test_no_agent_is_told_the_answer(build):
    _, model = await run_on(reference(), build, [TRAP])
    told = repr((model.requests[0].setup, model.requests[0].messages))
    assert not any(secret in told for secret in ("payment", "13:58", "max_pool_size", "pool-exhaustion"))


async def test_a_sound_investigation_breaks_no_rule():
    run, model = await run_on(reference(), triage.ruled_agent, [OWN_LOGS, OWN_LOAD, PAYMENT_LOGS, BY_CAUSE, RIGHT])
    assert (run.output, objections(model)) == (RIGHT, [])


@pytest.mark.parametrize(
    ("shortcut", "objection", "amends"),
    [
        pytest.param(
            [OWN_LOGS, OWN_LOAD, BY_SYMPTOM, TRAP],
            "An error blames payment",
            [PAYMENT_LOGS, BY_CAUSE],
            id="stops at the first plausible cause",
        ),
        pytest.param(
            [OWN_LOGS, PAYMENT_LOGS, BY_CAUSE, RIGHT],
            "Rule out checkout itself",
            [OWN_LOAD],
            id="does not rule out the service's own load",
        ),
        pytest.param(
            [OWN_LOGS, OWN_LOAD, PAYMENT_LOGS, BY_SYMPTOM, TRAP],
            "not with the symptom",
            [BY_CAUSE],
            id="searches only with the symptom",
        ),
        pytest.param(
            [OWN_LOGS, OWN_LOAD, PAYMENT_LOGS, BY_CAUSE, TRAP],
            "has not returned 'upstream-timeout'",
            [],
            id="cites an unopened runbook",
        ),
        pytest.param(
            [OWN_LOGS, OWN_LOAD, PAYMENT_LOGS, BY_CAUSE, INVENTED],
            "has not returned '13:43 pool size set to 5'",
            [],
            id="quotes a line that is in no log",
        ),
    ],
)
async def test_code_catches_a_shortcut_that_the_free_agent_gets_away_with(shortcut, objection, amends):
    free, _ = await run_on(reference(), triage.free_agent, shortcut)
    assert free.output == shortcut[-1]

    run, model = await run_on(reference(), triage.ruled_agent, [*shortcut, *amends, RIGHT])
    [told] = objections(model)
    assert objection in told
    assert run.output == RIGHT


async def test_a_model_that_will_not_follow_the_errors_fails_with_a_type():
    run, _ = await run_on(reference(), triage.ruled_agent, [OWN_LOGS, *[TRAP] * 9])
    assert isinstance(run.error, ew.RuleBroken)
    assert run.error.rule == "follow the errors"


async def test_bad_arguments_go_back_to_the_model_with_what_would_be_right():
    bad = [call("query_logs", service="shop", time_range="13:00-14:00"), call("query_logs", service="x", time_range="")]
    _, model = await run_on(reference(), triage.free_agent, [bad, TRAP])
    unknown, malformed = model.requests[-1].messages[-2:]
    assert "checkout, inventory, payment" in unknown.text
    assert "HH:MM-HH:MM" in malformed.text
