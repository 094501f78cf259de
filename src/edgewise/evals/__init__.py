"""Trajectory evals, and comparisons of builds."""
