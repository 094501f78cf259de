"""Who owns the edges of a program, and what can its worst run cost? The answers come from its source alone.

source/                            finds and parses the files
reader/                            turns them into trees of `steps`, with `tables/` in place of installed packages
labels, bill/, findings/, graph    each walk those trees
explain, results, text             put the answers in the form that is reported
report, flows                      the entry points, which share `analysis`
"""

from edgewise.check.flows import FlowReport, check_flow
from edgewise.check.graph import mermaid
from edgewise.check.report import Report, check
from edgewise.check.results import Bill, Edge, Finding, Function, Graph, Node, Total

__all__ = [
    "Bill",
    "Edge",
    "Finding",
    "FlowReport",
    "Function",
    "Graph",
    "Node",
    "Report",
    "Total",
    "check",
    "check_flow",
    "mermaid",
]
