import subprocess
import sys

import pytest

from edgewise import mcp


@pytest.fixture
def repo(tmp_path):
    """A git repository with one commit and one untracked file."""
    path = tmp_path / "repo"
    path.mkdir()
    for command in ("init -q", "config user.name Test", "config user.email test@example.com"):
        subprocess.run(["git", *command.split()], cwd=path, check=True)
    subprocess.run(["git", "commit", "-q", "--allow-empty", "-m", "First"], cwd=path, check=True)
    (path / "notes.txt").write_text("hello\n")
    return str(path)


@pytest.fixture
async def git(repo):
    client = mcp.Client([sys.executable, "-m", "mcp_server_git", "-r", repo], reads=["git_status", "git_log"])
    yield client
    await client.close()
