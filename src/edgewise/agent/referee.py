"""Applies an agent's rules, and records what a model was refused."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from edgewise.agent.rule import WAIVER, Evidence, Rule
from edgewise.journal import records as r
from edgewise.runtime.gate.branch import Branch
from edgewise.types.errors import RuleBroken
from edgewise.types.events import Note

WARNINGS = 3  # for each rule, before it raises


class Referee:
    def __init__(self, branch: Branch, prompt: str) -> None:
        self._branch, self._prompt = branch, prompt
        self._breaches: Counter[str] = Counter()

    def objection(self, rules: Sequence[Rule], subject: Any) -> tuple[str, str] | None:
        """The first rule that a call's arguments or an answer would break, and what to tell the model."""
        evidence = Evidence(self._branch.seen_uses(), self._branch.uses, self._prompt)
        if waived := WAIVER.get():
            rules = [rule for rule in rules if not waived(rule)]
        for rule in rules:
            if problem := rule.test(subject, evidence):
                return rule.description, problem
        return None

    def record(self, refused: r.Refused) -> r.Refused:
        """A refusal is recorded, so that it replays as it was even if the rules or the wording change."""
        branch = self._branch
        branch.admit()
        branch.run.log(refused)
        if branch.scope.sink:
            branch.scope.sink.emit(Note(refused.key, refused.cause, refused.text))
        return refused

    def count(self, refused: r.Refused) -> None:
        if refused.cause == "rule":
            self._breaches[refused.rule] += 1

    def forgive(self) -> None:
        """Start again on each rule whose warnings are used up."""
        self._breaches = Counter({rule: count for rule, count in self._breaches.items() if count <= WARNINGS})

    def enforce(self) -> None:
        for rule, count in self._breaches.items():
            if count > WARNINGS:
                raise RuleBroken(f"The model broke the rule {rule} {count} times, and was told each time.", rule=rule)
