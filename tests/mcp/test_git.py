"""Against the real mcp-server-git, over stdio."""

import json
import subprocess
import sys

import pytest

import edgewise as ew
from edgewise.testing import ScriptedModel, call


def subjects(repo):
    return subprocess.check_output(["git", "log", "--format=%s"], cwd=repo, text=True).splitlines()


async def test_an_agent_commits_under_rules_and_an_approval(git, repo):
    commit = git.tool("git_commit", approval=True)
    model = ScriptedModel(
        [
            call("git_commit", repo_path=repo, message="Too soon"),
            call("git_add", repo_path=repo, files="notes.txt"),
            call("git_add", repo_path=repo, files=["notes.txt"]),
            call("git_commit", repo_path=repo, message="Add notes"),
            "Committed.",
        ]
    )
    agent = ew.Agent(tools=[git], rules=[ew.rules.after(commit, "git_add")], model=model)
    with pytest.raises(ew.Waiting) as waiting:
        await agent("Commit my notes.")
    assert subjects(repo) == ["First"]
    run = await ew.answer(waiting.value.questions[0].id, True)

    assert (run.output, subjects(repo)) == ("Committed.", ["Add notes", "First"])
    told = [message.text for message in model.requests[-1].messages if message.role == "tool"]
    assert "Call git_add before git_commit" in told[0]
    assert "files: 'notes.txt' is not of type 'array'" in told[1]
    offered = {tool.name: tool for tool in model.requests[0].setup.tools}
    assert offered["git_status"].description and offered["git_status"].parameters["required"] == ["repo_path"]


async def test_a_servers_hints_make_no_tool_a_read(git):
    assert (await git.spec("git_diff")).annotations.read_only_hint
    effects = {tool.name: tool.effect for tool in await git.load()}
    assert (effects["git_diff"], effects["git_status"]) == ("write", "read")


FLOW = """
import os, sys
import edgewise as ew
from edgewise import mcp

git = mcp.Client([sys.executable, "-m", "mcp_server_git"])
add, commit = git.tool("git_add"), git.tool("git_commit", approval=True)

@ew.flow
async def save(repo: str) -> str:
    await add(repo_path=repo, files=["notes.txt"])
    return await commit(repo_path=repo, message="Add notes")
"""


def test_a_waiting_run_is_answered_from_another_process(repo, tmp_path):
    def edgewise(*args):
        done = subprocess.run([sys.executable, "-m", "edgewise", *args, "--json"], cwd=tmp_path, capture_output=True)
        assert done.stderr == b""
        return done.returncode, json.loads(done.stdout)

    (tmp_path / "saving.py").write_text(FLOW)
    status, run = edgewise("run", "saving.py:save", repo)
    assert (status, subjects(repo)) == (3, ["First"])
    status, run = edgewise("answer", run["id"], "true")
    assert (status, subjects(repo), run["usage"]["tool_calls"]) == (0, ["Add notes", "First"], 2)
