import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import edgewise as ew
from edgewise.types import errors
from tests.postgres import require_program

NAMES = """
    Agent Approval Context Conversation Event Flow Limits Media Message Model Price Principal Provider Question Reply
    Request Run Step Tokens Tool ToolCall Usage
    answer ask cancel context delete flow gather get_run map now random resume review rules runs sleep tool undo waiting
"""


def test_the_public_names_are_these_and_the_errors_in_the_tree():
    failures = [name for name, kind in vars(errors).items() if isinstance(kind, type) and issubclass(kind, Exception)]
    assert sorted(ew.__all__) == sorted([*NAMES.split(), *failures])
    assert all(hasattr(ew, name) for name in ew.__all__)
    assert all(name in errors.__doc__ for name in failures)


@pytest.mark.parametrize("module", ["edgewise", "edgewise.cli"])
def test_importing_loads_no_optional_dependency(module):
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True)
    optional = "xllamacpp numpy fastapi uvicorn jinja2 mcp temporalio psycopg fastembed opentelemetry openpyxl yaml"
    assert not set(optional.split()) & set(loaded.split())


@pytest.mark.parametrize(
    "checker", [["mypy", "--strict"], ["pyright", "--pythonpath", sys.executable]], ids=lambda c: c[0]
)
def test_a_users_type_checker_sees_the_result_types(checker, tmp_path):
    if checker[0] == "pyright":
        require_program("node", "nodejs")
    shutil.copy(Path(__file__).with_name("design_example.py"), tmp_path)
    command = [sys.executable, "-m", *checker, "design_example.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
