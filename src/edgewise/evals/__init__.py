"""Trajectory evals, and comparisons of builds."""

from edgewise.evals.cases import Build, Called, Case, Expect, Suite

__all__ = ["Build", "Called", "Case", "Expect", "Suite"]
