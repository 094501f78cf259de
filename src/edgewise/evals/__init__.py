"""Trajectory evals, and comparisons of builds. See docs/evals.md."""

from edgewise.evals.comparing import compare, compare_recorded
from edgewise.evals.display.page import write_html
from edgewise.evals.evaluating import Report, evaluate, score_traces
from edgewise.evals.figures.comparison import Comparison
from edgewise.evals.recording import record, replay
from edgewise.evals.results import Trial
from edgewise.evals.scoring.trajectory import Trajectory
from edgewise.evals.suites.cases import Build, Called, Case, Expect, Suite
from edgewise.evals.suites.loading import load_suite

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
