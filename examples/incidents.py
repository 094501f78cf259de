"""Made-up production incidents for triage.py. A seed fixes the services, the depth, the cause and the red herrings.

A build is given an incident's `telemetry` and its alert. Only the code that marks the answer may read `truth`.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

Metric = Literal["latency_p99", "error_rate", "request_rate", "db_pool"]


@dataclass(frozen=True)
class Reading:
    usual: int
    now: int
    unit: str
    limit: int | None = None


@dataclass(frozen=True)
class Runbook:
    id: str
    text: str


@dataclass
class Telemetry:
    """What an on-call engineer can see. A log line is "HH:MM LEVEL text"."""

    logs: dict[str, list[str]] = field(default_factory=dict)
    metrics: dict[str, dict[Metric, Reading]] = field(default_factory=dict)


@dataclass(frozen=True)
class Truth:
    service: str
    at: str
    runbook: str


@dataclass(frozen=True)
class Incident:
    service: str  # whose p99 latency raised the alert
    at: str
    telemetry: Telemetry
    truth: Truth


RUNBOOKS = (
    Runbook("upstream-timeout", "Upstream timeout, p99 latency spike: raise the client timeout and add retries."),
    Runbook("pool-exhaustion", "DB connection pool exhausted: restore max_pool_size, and revert the config reload."),
    Runbook("traffic-surge", "Traffic surge, request queue full: add replicas and rate-limit the campaign."),
    Runbook("bad-deploy", "Unhandled exception after a deploy: roll back the release."),
    Runbook("expired-certificate", "TLS handshake failed, certificate expired: renew the certificate."),
    Runbook("disk-full", "Write failed, no space left on disk: turn off debug logging and rotate the files."),
    Runbook("lock-contention", "Queries blocked by a table lock: cancel the migration that holds the lock."),
)

# By runbook: the event that starts the fault, the error that follows, and the metrics that move.
CAUSES: dict[str, tuple[str, str, dict[Metric, Reading]]] = {
    "pool-exhaustion": (
        "config reload: max_pool_size 20 -> 5",
        "timed out waiting for a DB connection from the pool",
        {"db_pool": Reading(9, 5, "connections", 5)},
    ),
    "traffic-surge": (
        "campaign spring-sale started",
        "request queue full, shedding traffic",
        {"request_rate": Reading(200, 1900, "req/s")},
    ),
    "bad-deploy": ("deploy of release 4.12 finished", "unhandled exception: KeyError 'currency'", {}),
    # triage.py's hand-written code foresees none of these. The last one looks like a pool that is too small.
    "expired-certificate": ("certificate for db.internal reached its end date", "TLS handshake failed", {}),
    "disk-full": ("debug logging switched on", "write failed: no space left on disk", {}),
    "lock-contention": (
        "migration 0042 started",
        "query blocked by a table lock",
        {"db_pool": Reading(9, 20, "connections", 20)},
    ),
}

_SERVICES = ("checkout", "payment", "inventory", "search", "catalog", "pricing", "auth", "ledger", "shipping", "fraud")
_HERRINGS = (
    "INFO deploy of release 7.3 finished",
    "INFO config reload: banner_text changed",
    "WARN cache hit rate dipped to 91%",
    "WARN deprecated endpoint /v1/ping was used",
)


def reference() -> Incident:
    """checkout slows at 14:03, because a config reload at 13:58 cut payment's pool from 20 to 5."""
    return _build(["checkout", "payment"], ["inventory"], "pool-exhaustion", alert=14 * 60 + 3, lead=5)


def generate(seed: int) -> Incident:
    rng = random.Random(seed)
    names, depth = rng.sample(_SERVICES, len(_SERVICES)), rng.randint(0, 3)
    path, healthy = names[: depth + 1], names[depth + 1 : 2 * depth + 2]
    alert = rng.randrange(60, 23 * 60)
    incident = _build(path, healthy, rng.choice(list(CAUSES)), alert, lead=rng.randint(3, 12))
    for herring in rng.sample(_HERRINGS, rng.randint(1, 3)):
        log = incident.telemetry.logs[rng.choice(path + healthy)]
        if "deploy" in herring and any("deploy" in line for line in log):
            continue  # no evidence could tell two deploys of one service apart
        log.append(f"{_clock(alert - rng.randint(1, 14))} {herring}")
        log.sort()
    return incident


def _build(path: Sequence[str], healthy: Sequence[str], cause: str, alert: int, lead: int) -> Incident:
    """Each service on `path` calls the next one and one of `healthy`. The fault is in the last."""
    telemetry, at, began = Telemetry(), _clock(alert), _clock(alert - lead)
    for service in (*path, *healthy):
        failing = service in path
        telemetry.logs[service] = [f"{_clock(alert - 15)} INFO health check passed"]
        telemetry.metrics[service] = {
            "latency_p99": Reading(180, 3100 if failing else 185, "ms"),
            "error_rate": Reading(1, 140 if failing else 1, "per 1000"),
            "request_rate": Reading(200, 204, "req/s"),
            "db_pool": Reading(4, 4, "connections", 20),
        }
    for service, callee in zip(path, healthy, strict=False):
        telemetry.logs[service].append(f"{_clock(alert - 1)} INFO calling {callee} took 14 ms")
    for service, callee in pairwise(path):
        telemetry.logs[service].append(f"{at} ERROR upstream timeout calling {callee} after 3000 ms")

    event, error, moved = CAUSES[cause]
    culprit = path[-1]
    telemetry.logs[culprit] += [f"{began} INFO {event}", f"{_clock(alert - 1)} ERROR {error}"]
    telemetry.logs[culprit].sort()
    telemetry.metrics[culprit].update(moved)
    return Incident(path[0], at, telemetry, Truth(culprit, began, cause))


def _clock(minutes: int) -> str:
    return f"{minutes // 60:02}:{minutes % 60:02}"
