"""Run a flow over the rows of a file or a table, as a job that is safe to run twice."""

from edgewise.types.extras import needs

with needs("batch"):
    from edgewise.batch.job import Job
from edgewise.batch.report import Estimate, Problem, Report

__all__ = ["Estimate", "Job", "Problem", "Report"]
