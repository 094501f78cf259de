"""A comparison as one HTML file, with no script and nothing to fetch."""

from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from edgewise.evals.display import plots, tables
from edgewise.evals.figures.comparison import Comparison
from edgewise.evals.lines import FilePath
from edgewise.types.errors import UsageError

CASES = 500  # rows of the table of cases, with those on which the builds disagree first


def write_html(found: Comparison, path: FilePath) -> None:
    try:
        Path(path).write_text(html(found), "utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None


def html(found: Comparison) -> str:
    crossings = [plots.crossing(each, found.unit) for each in found.crossovers]
    charts = [plots.frontier(found), *crossings, plots.reliability(found), plots.latency(found)]
    rows = list(zip(*(standing.summary.cases for standing in found.standings.values()), strict=True))
    rows.sort(key=lambda row: len({each.passed / each.trials for each in row}) == 1)
    template = files(__package__).joinpath("page.html").read_text("utf-8")
    return (
        Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
        .from_string(template)
        .render(
            found=found,
            tables=tables.of_comparison(found, listed=50),
            charts=list(filter(None, charts)),
            rows=rows[:CASES],
            sources={name: tables.provenance(standing.summary) for name, standing in found.standings.items()},
        )
    )
