"""Each case is a label, then a program whose `main` (or else its top level) must get it."""

import re
from pathlib import Path

import pytest

from edgewise.check import check

OPENAI = """
import json, re, subprocess
from openai import OpenAI
client = OpenAI()
def llm(prompt):
    reply = client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": prompt}])
    return reply.choices[0].message.content
"""
CASES = re.findall(
    r"^# (\w+)( \w+)?: (.+)\n((?:(?!# \w+(?: \w+)?:).*\n)+)",
    Path(__file__).with_name("label_cases.txt").read_text("utf-8"),
    re.MULTILINE,
)


@pytest.mark.parametrize(("label", "cap", "title", "source"), CASES, ids=[case[2] for case in CASES])
def test_label(project, label, cap, title, source):
    functions = {each.name: each for each in project.check(OPENAI + source).functions}
    found = next(functions[name] for name in ("main", "Bot.main", "<module>") if name in functions)
    assert (found.label, found.bounded) == (label, cap != " unbounded"), found.reasons


def test_output_is_followed_into_other_modules(project):
    project.write("", "shop/__init__.py")
    project.write(OPENAI, "shop/model.py")
    project.write("from .model import llm\ndef finished(text):\n    return 'DONE' in llm(text)", "shop/judge.py")
    path = project.write("""
        from shop import judge
        def main(text):
            while not judge.finished(text):
                text += "!"
    """)
    main = check(path).functions[-1]
    assert (main.label, main.bounded, main.max_calls) == ("agent", False, None)
    assert [(line.file, project.line(line)[:14]) for line in main.reasons] == [
        ("shop/model.py", "reply = client"),
        ("app.py", "while not judg"),
    ]


def test_an_abstract_method_is_followed_into_files_that_are_not_imported(project):
    project.write("class Base:\n    def think(self, text):\n        raise NotImplementedError", "base.py")
    project.write(
        f"{OPENAI}from base import Base\nclass Real(Base):\n  def think(self, text): return llm(text)", "real.py"
    )
    main = check(
        project.write("from base import Base\ndef main(brain: Base):\n    return brain.think('hi')")
    ).functions[-1]
    assert (main.label, main.max_calls) == ("chain", None)


def test_source_is_never_run(project):
    check(project.write("open('ran', 'w')\nraise SystemExit(9)"))
    assert not (project.root / "ran").exists()
