# Both commands need only Python 3.11+ and make: uv is installed into .uv/ unless it is on the PATH.
PYTHON ?= python3
UV := $(shell command -v uv || echo .uv/bin/uv)
# onnxruntime, which the retrieval extra needs, has no wheels for 3.15.
export UV_PYTHON ?= >=3.11,<3.15

.PHONY: demo test lint bench

demo: $(UV)
	$(UV) run --locked --no-dev --extra local python examples/billing.py

test: $(UV)
	$(UV) run --locked --all-extras pytest

lint: $(UV)
	$(UV) run --locked --all-extras ruff check .
	$(UV) run --locked --all-extras ruff format --check .
	$(UV) run --locked --all-extras mypy
	$(UV) run --locked --all-extras lint-imports
	$(UV) run --locked --all-extras edgewise check examples

bench: $(UV)
	$(UV) run --locked python benchmarks/peers/run.py

.uv/bin/uv:
	$(PYTHON) -m venv .uv
	.uv/bin/python -m pip install --quiet uv
