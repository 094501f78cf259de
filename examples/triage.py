"""Find the cause of a latency alert in four ways, from all code to all agent.

    python examples/triage.py        # every build on the reference incident
    python examples/triage.py --seed 7 --build one_call
    edgewise run examples/triage.py:one_call checkout 14:03

The tools read the `Telemetry` in the run's deps, or the reference incident's if there is none.
"""

import argparse
import asyncio
import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import get_args

from incidents import RUNBOOKS, Incident, Metric, Reading, Runbook, Telemetry, Truth, generate, reference
from pydantic import BaseModel, Field

import edgewise as ew
from edgewise.rules import ToolUse

MAX_SERVICES = 8  # that code follows from one alert


class Diagnosis(BaseModel):
    cause: str = Field(description="The root cause, in one sentence")
    service: str = Field(description="The service where it started")
    change: str = Field(description="The log line of the change that started it, copied with its time")
    runbook: str = Field(description="The id of the runbook for that cause")


def telemetry(service: str) -> Telemetry:
    found: Telemetry = ew.context().deps or reference().telemetry
    if service not in found.logs:
        raise ew.ToolError(f"There is no service {service!r}. The services are {', '.join(sorted(found.logs))}.")
    return found


@ew.tool(effect="read")
async def query_logs(service: str, time_range: str) -> list[str]:
    """Read one service's log lines. time_range is HH:MM-HH:MM."""
    if not (match := re.fullmatch(r"(\d\d:\d\d) ?- ?(\d\d:\d\d)", time_range)):
        raise ew.ToolError("Give time_range as HH:MM-HH:MM.")
    return [line for line in telemetry(service).logs[service] if match[1] <= line[:5] <= match[2]]


@ew.tool(effect="read")
async def get_metrics(service: str, metric: Metric) -> Reading:
    """Read one metric of one service: its usual value, and its value now."""
    return telemetry(service).metrics[service][metric]


@ew.tool(effect="read")
async def search_runbook(query: str) -> list[Runbook]:
    """Open the runbook that best matches some keywords."""
    best = max(RUNBOOKS, key=lambda runbook: len(words(query) & words(runbook.text)))
    return [best] if words(query) & words(best.text) else []


def words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]{4,}", text.lower())) - {"after", "from", "that", "with", "error"}


def errors(lines: Sequence[str]) -> list[str]:
    return [line for line in lines if line[6:].startswith("ERROR")]


def blamed(lines: Sequence[str]) -> list[str]:
    """The dependencies that a service's errors point to."""
    return re.findall(r"calling (\w+)", "\n".join(errors(lines)))


def window(at: str) -> str:
    alert = datetime.strptime(at, "%H:%M")
    return f"{alert - timedelta(minutes=20):%H:%M}-{alert + timedelta(minutes=5):%H:%M}"


@dataclass
class Evidence:
    service: str
    logs: list[str]
    abnormal: dict[str, Reading]


async def gather_evidence(service: str, at: str) -> list[Evidence]:
    """Follow the errors from the alerting service down through its dependencies."""
    found: list[Evidence] = []
    queue = [service]
    for _ in range(MAX_SERVICES):
        if len(found) == len(queue):
            break
        name = queue[len(found)]
        logs = await query_logs(name, window(at))
        abnormal = {}
        for metric in get_args(Metric):
            reading = await get_metrics(name, metric)
            if reading.now > 2 * reading.usual or reading.now == reading.limit:
                abnormal[metric] = reading
        found.append(Evidence(name, logs, abnormal))
        queue += [callee for callee in dict.fromkeys(blamed(logs)) if callee not in queue]
    return found


# 1. Pure code: free and instant, and right only about the causes that its author thought of.


@ew.flow
async def pure_code(service: str, at: str) -> Diagnosis:
    last = (await gather_evidence(service, at))[-1]
    if "db_pool" in last.abnormal:
        trigger, query = "pool", "connection pool exhausted"
    elif "request_rate" in last.abnormal:
        trigger, query = "started", "traffic surge"
    else:
        trigger, query = "deploy", "exception after a deploy"
    changes = [line for line in last.logs if " INFO " in line and trigger in line]
    if not changes:
        return Diagnosis(cause="unknown", service=last.service, change="", runbook="")
    [runbook] = await search_runbook(query)
    return Diagnosis(cause=query, service=last.service, change=changes[-1], runbook=runbook.id)


# 2. Code gathers the evidence, and one call weighs it.

TASK = "You are on call. Find the root cause of the alert: the change that started the fault, not its symptoms."
LIMITS = ew.Limits(turns=16, output_tokens=300)


def alert(service: str, at: str) -> str:
    return f"Alert: the p99 latency of {service} spiked at {at}. Logs cover {window(at)}."


@ew.flow(limits=LIMITS)
async def one_call(service: str, at: str) -> Diagnosis:
    last = (await gather_evidence(service, at))[-1]
    symptoms = errors(last.logs)
    events = [line for line in last.logs if line not in symptoms]
    facts = [
        alert(service, at),
        "\n".join([f"The errors lead to the service {last.service}. Its errors, which are symptoms:", *symptoms]),
        {"abnormal metrics": last.abnormal, "runbooks": await search_runbook(" ".join(symptoms))},
        "\n".join(["Its other log lines, of which one may be the change:", *events]),
    ]

    def is_logged(found: Diagnosis) -> str | None:
        return None if found.change in events else f"change must be one of these lines, with its time: {events}"

    return await ew.ask(facts, output=Diagnosis, instructions=TASK, check=is_logged)


# 3. A free agent: the method is only advice in its prompt.

TOOLS = [query_logs, get_metrics, search_runbook]
METHOD = (
    f"{TASK} Read the service's logs. Check its db_pool and request_rate. If its errors name another service, "
    "read that service's logs too. Then search the runbook with the words of the root cause, and answer."
)
unruled = ew.Agent(instructions=METHOD, tools=TOOLS, output=Diagnosis)


@ew.flow(limits=LIMITS)
async def free_agent(service: str, at: str) -> Diagnosis:
    return await unruled(alert(service, at))


# 4. The same agent and prompt, with the method enforced by code.


def logs_read(calls: Sequence[ToolUse]) -> dict[str, list[str]]:
    logs: dict[str, list[str]] = {}
    for call in calls:
        if call.ok and call.name == "query_logs":
            logs.setdefault(call.args["service"], []).extend(call.result)
    return logs


def follow_the_errors(draft: Diagnosis, seen: ew.rules.Evidence) -> str | None:
    """The first plausible cause is not enough: every service that an error blames must be looked at."""
    failing = {service: lines for service, lines in logs_read(seen.calls).items() if errors(lines)}
    unread = [callee for lines in failing.values() for callee in blamed(lines) if callee not in failing]
    if unread:
        return f"An error blames {unread[0]}. Call query_logs for {unread[0]}, over the whole range of the alert."
    return None if failing else "You have read no errors yet. Call query_logs for the service in the alert."


def rule_out_own_load(draft: Diagnosis, seen: ew.rules.Evidence) -> str | None:
    """The service that raised the alert may blame another, and still be short of connections or overrun itself."""
    service = re.findall(r"latency of (\S+)", seen.prompt)[0]
    read = [call.args for call in seen.calls if call.ok and call.name == "get_metrics"]
    missing = [metric for metric in ("db_pool", "request_rate") if {"service": service, "metric": metric} not in read]
    return f"Rule out {service} itself: call get_metrics for its {' and its '.join(missing)}." if missing else None


def searched_for_the_cause(calls: Sequence[ToolUse]) -> bool:
    """Some search used a word that only the last failing service's logs hold."""
    cause: set[str] = set()
    symptom: set[str] = set()
    for service, lines in logs_read(calls).items():
        symptom.add(service)
        (cause if errors(lines) and not blamed(lines) else symptom).update(words(" ".join(lines)))
    queries = [call.args["query"] for call in calls if call.ok and call.name == "search_runbook"]
    return any(words(query) & (cause - symptom) for query in queries)


ruled = ew.Agent(
    instructions=METHOD,
    tools=TOOLS,
    output=Diagnosis,
    rules=[
        ew.rules.Rule("follow the errors", None, follow_the_errors),
        ew.rules.Rule("rule out the service's own load", None, rule_out_own_load),
        ew.rules.require(
            searched_for_the_cause,
            "Call search_runbook with words from the logs of the last failing service, not with the symptom.",
        ),
        ew.rules.cites("runbook", from_=search_runbook, field="id"),
        ew.rules.cites("change", from_=query_logs),
    ],
)


@ew.flow(limits=LIMITS)
async def ruled_agent(service: str, at: str) -> Diagnosis:
    return await ruled(alert(service, at))


BUILDS = {"pure_code": pure_code, "one_call": one_call, "free_agent": free_agent, "ruled_agent": ruled_agent}


def mistakes(diagnosis: Diagnosis, truth: Truth) -> list[str]:
    right = {
        "service": diagnosis.service == truth.service,
        "change": truth.at in diagnosis.change,
        "runbook": diagnosis.runbook == truth.runbook,
    }
    return [part for part in right if not right[part]]


async def report(name: str, incident: Incident, model: str) -> None:
    started = time.perf_counter()
    run = await BUILDS[name].using(model=model, deps=lambda: incident.telemetry).run(incident.service, incident.at)
    if run.status == "done":
        wrong = mistakes(run.output, incident.truth)
        print(f"{name}: {'wrong ' + ', '.join(wrong) if wrong else 'right'}\n  {run.output}")
    else:
        print(f"{name}: {run.status}\n  {run.error}")
    print(
        f"  {run.usage.calls} model calls, {run.usage.tool_calls} tool calls, {run.usage.input_tokens} tokens in, "
        f"{run.usage.output_tokens} out, {time.perf_counter() - started:.1f} s (run {run.id})"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Run the triage builds on one incident.")
    parser.add_argument("--seed", type=int, help="generate an incident; the default is the reference one")
    parser.add_argument("--build", choices=BUILDS, action="append", help="the default is all four")
    options = parser.parse_args()
    chosen = reference() if options.seed is None else generate(options.seed)
    print(f"{alert(chosen.service, chosen.at)}\n{chosen.truth}\n")
    for build in options.build or BUILDS:
        asyncio.run(report(build, chosen, os.environ.get("EDGEWISE_MODEL") or "local:HuggingFaceTB/SmolLM3-3B"))
