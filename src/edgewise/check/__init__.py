"""Who owns the edges of a program, and what can its worst run cost? The answers come from its source alone.

`reader` turns source into trees of `steps`. `labels`, `bounds`, `findings` and `graph` each walk those trees.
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
