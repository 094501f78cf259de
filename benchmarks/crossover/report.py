"""Rewrites the results in docs/crossover.md, and its plots, from results/. It runs no model.

python benchmarks/crossover/report.py [--model M] [--smaller M...] [--results FOLDER] [--doc FILE]
"""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path

import refunds
import run
import tasks

import edgewise as ew
from edgewise.evals import Comparison, Trial
from edgewise.evals.display import plots, tables
from edgewise.evals.display.plots import Axis, Point
from edgewise.evals.display.tables import Table, amount
from edgewise.types.wording import plural

DOC = tasks.ROOT / "docs/crossover.md"
PRICE = ew.Price(input=1, output=4)
TASKS = {"triage": "Triage", "billing": "Billing", "code_qa": "Code Q&A", "rules": "Rules"}
CONTESTS = [
    ("triage", "one_call", "free_agent"),
    ("triage", "one_call", "ruled_agent"),
    ("billing", "chain", "agent"),
    ("code_qa", "state_machine", "open_loop"),
]
BUILDS = {"triage": 4, "billing": 2, "code_qa": 2, "rules": len(refunds.suite().builds)}


def short(model: str) -> str:
    return model.rpartition("/")[2]


def markdown(table: Table) -> str:
    rows = [table.header, ["---"] * len(table.header), *table.rows]
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows]
    return "\n\n".join(filter(None, [table.title and f"**{table.title}**", "\n".join(lines), table.note]))


class Writer:
    def __init__(self, options: argparse.Namespace) -> None:
        self.doc, self.model, self.models = options.doc, options.model, [options.model, *options.smaller]
        self.planned = {(task, model): cases for task, model, cases in run.plan(options.model, options.smaller)}
        self.found = {key: self._compare(*key, options.results) for key in self.planned}

    def _compare(self, task: str, model: str, folder: Path) -> Comparison | None:
        """Only the cases that every build has finished count."""
        trials = list(run.results_of(folder, task, model).trials.values())
        builds: dict[str, list[Trial]] = {}
        for trial in trials:
            if sum(other.case == trial.case for other in trials) == BUILDS[task]:
                builds.setdefault(trial.build, []).append(trial)
        return Comparison(task, builds, price=PRICE) if builds else None

    def plot(self, name: str, svg: str, text: str) -> str:
        path = self.doc.with_suffix("") / f"{name}.svg"
        path.parent.mkdir(exist_ok=True)
        path.write_text(svg, "utf-8")
        return f"![{text}]({path.parent.name}/{path.name})"

    def section(self, name: str) -> str:
        if name in ("progress", "answers", "rules"):
            return "\n\n".join(getattr(self, name)())
        if not (found := self.found[name, self.model]):
            return "No case has been run on every build yet."
        size = f"{plural(len(found.cases), 'case')} on {short(self.model)}, one trial of each build on each."
        return "\n\n".join([size, markdown(tables.standings(found)), *getattr(self, name)(found)])

    def progress(self) -> Iterator[str]:
        rows = []
        for task, title in TASKS.items():
            for (each, model), found in self.found.items():
                if each == task:
                    cases = len(found.cases) if found else 0
                    commits = {trial.commit for trials in found.trials.values() for trial in trials} if found else ()
                    done = f"{cases} of {self.planned[task, model]}", str(BUILDS[task]), str(cases * BUILDS[task])
                    rows.append((title, short(model), *done, ", ".join(sorted(commits)) or "-"))
        yield markdown(Table("", ("task", "model", "cases run", "builds", "trials", "commits"), rows))

    def answers(self) -> Iterator[str]:
        loops = []
        for task, code, agent in CONTESTS:
            if found := self.found[task, self.model]:
                crossing = found.crossover(code, agent)
                where = tables.where_cheaper(crossing) if crossing else "not measured"
                both = (outcome(found, build) for build in (code, agent))
                loops.append((TASKS[task], *both, f"{found.contrast(agent, code).p:.2g}", where))
        header = "task", "code owns the steps", "the model does", "p", "unforeseen share at which the loop is cheaper"
        title = "Where does the loop earn its cost?"
        yield markdown(Table(title, header, loops)) if loops else f"**{title}** No trials yet."
        stops = []
        for model in self.models:
            if found := self.found["rules", model]:
                best = (best_of(found, where) for where in ("prompt", "code"))
                stops.append((short(model), *(outcome(found, build) for build in ("none", *best, "flow"))))
        header = "model", "no rules", "best with rules in the prompt", "best with rules in code", "no agent"
        title = "When should you stop adding rules?"
        yield markdown(Table(title, header, stops)) if stops else f"**{title}** No trials yet."

    def triage(self, found: Comparison) -> Iterator[str]:
        pairs = [(build, "pure_code") for build in found.others]
        pairs += [("free_agent", "one_call"), ("ruled_agent", "one_call"), ("ruled_agent", "free_agent")]
        yield self.plot("triage", plots.frontier(found), "Correctness against cost for the four triage builds")
        yield markdown(tables.contrasts(found, [found.contrast(*pair) for pair in pairs]))
        yield markdown(by_kind(found))
        crossings = [found.crossover(code, agent) for agent, code in pairs[:5]]
        yield markdown(tables.crossovers(found, list(filter(None, crossings))))
        yield markdown(tables.handovers(found))

    def billing(self, found: Comparison) -> Iterator[str]:
        yield markdown(tables.contrasts(found, found.contrasts))
        yield markdown(by_kind(found))
        asked = {case.id: case.input[1] for case in tasks.billing().cases}
        yield markdown(by_case(found, asked, "Each question"))
        yield markdown(tables.crossovers(found, found.crossovers))
        for each in found.crossovers:
            yield self.plot("billing", plots.crossing(each, found.unit), "Cost per right answer, chain and agent")
        yield markdown(tables.handovers(found))

    def code_qa(self, found: Comparison) -> Iterator[str]:
        machine, loop = (standing.summary.spreads for standing in found.standings.values())
        tokens, seconds = (
            [each["tokens"].mean for each in (machine, loop)],
            [each["seconds"] for each in (machine, loop)],
        )
        change = 1 - tokens[0] / tokens[1]
        rows = [
            (
                "tokens a question",
                *(f"{each:,.0f}" for each in tokens),
                f"{abs(change):.0%} {'fewer' if change >= 0 else 'more'}",
                "68% fewer",
            ),
            (
                "p99 seconds",
                *(f"{each.p99:,.0f}" for each in seconds),
                f"open loop ÷ state machine = {seconds[1].p99 / seconds[0].p99:.1f}",
                "4.6",
            ),
        ]
        yield markdown(Table("Against the reference figures", ("", *found.standings, "measured", "reference"), rows))
        yield markdown(by_case(found, {case: case for case in found.cases}, "Each question"))

    def rules(self) -> Iterator[str]:
        for model in self.models:
            if not (found := self.found["rules", model]):
                yield f"No case has been run on every build with {short(model)} yet."
                continue
            yield f"### {short(model)}"
            yield f"{plural(len(found.cases), 'case')}, one trial of each build on each."
            rows = [(name, *desk_figures(found, name)) for name in found.standings]
            header = "build", "right", "pass^1 (95%)", "paid wrongly", "no answer", "calls", "tokens"
            yield markdown(Table("", header, rows))
            yield " ".join(self._curves(found, short(model)))
            most = len(refunds.RULES)
            pairs = [(f"prompt-{most}", "none"), (f"code-{most}", "none"), ("flow", f"code-{most}")]
            yield markdown(tables.contrasts(found, [found.contrast(*pair) for pair in pairs]))

    def _curves(self, found: Comparison, model: str) -> Iterator[str]:
        steps = range(len(refunds.RULES) + 1)
        lines = {f"rules in {where}": [f"{where}-{n}" if n else "none" for n in steps] for where in ("prompt", "code")}
        lines["a flow, which needs no rule"] = ["flow" for _ in steps]
        summaries = {line: [found.standings[name].summary for name in names] for line, names in lines.items()}
        right = {line: [Point.of(n, s.pass_k[1]) for n, s in enumerate(each)] for line, each in summaries.items()}
        cost = {
            line: [Point(n, s.spreads["tokens"].mean) for n, s in enumerate(each)] for line, each in summaries.items()
        }
        across, size = Axis("sequencing rules", "count"), plural(len(found.cases), "case")
        for name, up, series in (
            ("right", Axis("pass^1", "share"), right),
            ("cost", Axis("tokens a case", "tokens"), cost),
        ):
            svg = plots.chart(f"{model}, {size}", across, up, series)
            yield self.plot(f"rules-{name}-{model}", svg, f"{up.label} against the number of rules, on {model}")


def outcome(found: Comparison, build: str) -> str:
    summary = found.standings[build].summary
    return f"`{build}`: {summary.passed}/{summary.trials} right, {summary.spreads['tokens'].mean:,.0f} tokens each"


def best_of(found: Comparison, where: str) -> str:
    """The most often right, and of those the cheapest."""
    builds = {name: standing for name, standing in found.standings.items() if name.startswith(where)}
    return min(builds, key=lambda name: (-builds[name].summary.passed, builds[name].cost))


def desk_figures(found: Comparison, build: str) -> Iterator[str]:
    trials, summary = found.trials[build], found.standings[build].summary
    yield from (f"{summary.passed}/{summary.trials}", tables.share(summary.pass_k[1]))
    yield str(sum("issue_refund" in trial.tools and not trial.case.endswith("due") for trial in trials))
    yield str(sum(not trial.answered for trial in trials))
    yield from (amount(summary.spreads[measure].mean, measure) for measure in ("calls", "tokens"))


def by_kind(found: Comparison) -> Table:
    def right(trials: list[Trial], unforeseen: bool) -> str:
        verdicts = [trial.passed for trial in trials if trial.unforeseen is unforeseen]
        return f"{sum(verdicts)}/{len(verdicts)}"

    rows = [
        (name, right(trials, False), right(trials, True), str(sum(not trial.answered for trial in trials)))
        for name, trials in found.trials.items()
    ]
    return Table("Right, by kind of input", ("build", "foreseen", "unforeseen", "no answer"), rows)


def by_case(found: Comparison, labels: dict[str, str], title: str) -> Table:
    def cell(trial: Trial) -> str:
        verdict = "right" if trial.passed else "wrong" if trial.answered else "no answer"
        return f"{verdict}, {trial.tokens:,} tokens"

    rows = [(labels[row[0].case], *map(cell, row)) for row in zip(*found.trials.values(), strict=True)]
    return Table(title, ("", *found.trials), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=run.MODEL)
    parser.add_argument("--smaller", nargs="*", default=run.SMALLER)
    parser.add_argument("--results", type=Path, default=run.RESULTS)
    parser.add_argument("--doc", type=Path, default=DOC, help="where to write the page, if not in place")
    writer = Writer(parser.parse_args())
    region = re.compile(r"<!-- (\w+) -->\n.*?<!-- /\1 -->", re.DOTALL)
    text = region.sub(
        lambda at: f"<!-- {at[1]} -->\n\n{writer.section(at[1])}\n\n<!-- /{at[1]} -->", DOC.read_text("utf-8")
    )
    writer.doc.write_text(text, "utf-8")
    print(*writer.progress())
