import json
import sys
from types import SimpleNamespace

import pytest

from edgewise.cli import main


@pytest.fixture
def cli(capfd, monkeypatch, tmp_path):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["edgewise", *map(str, args)])
        with pytest.raises(SystemExit) as stopped:
            main()
        out, err = capfd.readouterr()
        data = json.loads(out) if "--json" in args else None
        return SimpleNamespace(code=stopped.value.code or 0, out=out, err=err, json=data)

    return run
