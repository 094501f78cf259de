"""Flows, tools, reviews and branches, and the one gate that every effect passes: see `branch.Branch`."""
