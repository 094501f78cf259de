"""Trajectory evals, and comparisons of builds. See docs/evals.md."""

from edgewise.evals.cases import Build, Called, Case, Expect, Suite
from edgewise.evals.comparing import compare, compare_recorded
from edgewise.evals.comparison import Comparison
from edgewise.evals.evaluating import Report, evaluate, score_traces
from edgewise.evals.page import write_html
from edgewise.evals.recording import record, replay
from edgewise.evals.results import Trial
from edgewise.evals.suites import load_suite
from edgewise.evals.trajectory import Trajectory

__all__ = [
    "Build",
    "Called",
    "Case",
    "Comparison",
    "Expect",
    "Report",
    "Suite",
    "Trajectory",
    "Trial",
    "compare",
    "compare_recorded",
    "evaluate",
    "load_suite",
    "record",
    "replay",
    "score_traces",
    "write_html",
]
