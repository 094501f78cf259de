"""The manual's code runs, its links lead somewhere, and its reference matches the code."""

import ast
import asyncio
import inspect
import json
import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

import edgewise as ew
from edgewise.models import model
from tests.docs.reference import cli_reference

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def simplest(schema, root):
    if "$ref" in schema:
        return simplest(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if choices := schema.get("enum"):
        return choices[0]
    if options := schema.get("anyOf"):
        return simplest(options[0], root)
    if schema.get("type") == "object":
        return {name: simplest(part, root) for name, part in schema.get("properties", {}).items()}
    return {"string": "text", "integer": 1, "number": 1, "boolean": True, "array": []}.get(schema.get("type"))


@pytest.fixture
def stand_in(monkeypatch):
    """Where a page names a real model, one that gives the simplest valid answer replies."""
    real = model.Model.complete

    async def complete(self, request):
        if self._custom or self._base_url:
            return await real(self, request)
        schema = request.setup.output
        text = json.dumps(simplest(schema, schema)) if schema else "An answer."
        return ew.Reply(ew.Message("assistant", text), ew.Tokens(10, 5))

    monkeypatch.setattr(model.Model, "complete", complete)
    monkeypatch.setenv("EDGEWISE_MODEL", "openai:gpt-5-mini")


@pages
def test_the_code_runs(page, tmp_path, monkeypatch, stand_in):
    text, module = page.read_text(encoding="utf-8"), ModuleType("__main__")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", module)
    with asyncio.Runner() as runner:
        for block in re.finditer(r"^```python(.*)\n((?:.*\n)*?)```", text, re.MULTILINE):
            source = "\n" * (text.count("\n", 0, block.start()) + 1) + block[2]
            code = compile(source, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if "fragment" not in block[1] and inspect.iscoroutine(started := eval(code, vars(module))):
                runner.run(started)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pages
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name}" not in readme] == []


def test_the_reference_has_every_name_and_option():
    api = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in ew.__all__ if not re.search(rf"\b{name}\b", api)] == []
    written = (ROOT / "docs" / "cli.md").read_text(encoding="utf-8")
    assert written.endswith(cli_reference()), "Run: python -m tests.docs.reference"
