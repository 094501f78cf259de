import os
import shutil
import subprocess

import pytest

from edgewise.retrieval import Repository
from edgewise.retrieval.files.secrets import redact
from edgewise.types.errors import UsageError
from tests.retrieval.support import write


def listed(root):
    return [path for path, _ in Repository(root).texts()]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_ignore_rules_agree_with_git(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    rules = {
        ".gitignore": "\ufeff*.log\r\n!keep.log\n/top.txt\nbuild/\n!build/kept.py\ndocs/**/*.tmp\n\\#x\n!\nbad\\\n"
        "out/*\n!out/in/\n[z-a]\nall/**\n!all/keep.py\n/\nspaced/  \n",
        "a/.gitignore": "!*.log\n/local.py\n",
        "only/.gitignore": "*\n!*/\n!*.py\n",
        ".git/info/exclude": "mine.py\n",
    }
    names = """x.log keep.log top.txt a/top.txt a/y.log a/local.py a/b/local.py build/kept.py a/build/z.py b/build #x
        docs/p/q/r.tmp r.tmp mine.py a/mine.py out/o.py out/in/i.py only/a.py only/a.txt only/d/b.py only/d/b.txt
        all/keep.py all/no.py all/d/no.py spaced/s.py"""
    write(tmp_path, rules | dict.fromkeys(names.split(), "x"))
    for folder in (tmp_path, tmp_path / "a", tmp_path / "docs"):
        command = ["git", "-c", "core.excludesFile=", "ls-files", "--others", "--exclude-standard"]
        assert listed(folder) == sorted(subprocess.check_output(command, cwd=folder, text=True).split())


def test_ignore_rules_hold_as_powershell_saves_them(tmp_path):
    write(tmp_path, {".gitignore": "private/\r\n".encode("utf-16"), "private/a.txt": "x"})
    assert listed(tmp_path) == [".gitignore"]


def test_a_folder_that_its_parent_ignores_can_be_named_directly(tmp_path):
    write(tmp_path, {".git/HEAD": "", ".gitignore": "scratch/\n", "scratch/lib/a.py": "x"})
    assert listed(tmp_path / "scratch" / "lib") == ["a.py"]


@pytest.mark.parametrize(
    "name",
    """.env .env.local .ENV prod.env .envrc deploy/server.pem tls.key id_ed25519 .npmrc .netrc .aws/config credentials
    credentials.json client_secret_1.json secrets.yaml app.secrets.toml prod.tfvars terraform.tfstate
    .env~ .env2 env.local .envs/.production/.postgres credentials.json.bak tls.key.old secrets.yaml~ secrets/db.txt
    deploy/secrets/db .docker/config.json .terraformrc""".split(),  # noqa: SIM905
)
def test_secret_files_are_neither_listed_nor_read(tmp_path, name):
    write(tmp_path, {name: "hunter2"})
    assert listed(tmp_path) == []
    with pytest.raises(UsageError, match="secret"):
        Repository(tmp_path).read(name)


def test_code_about_secrets_is_kept(tmp_path):
    names = ["credentials.ts", "env.py", "key.go", "process.env.d.ts", "secrets.py", "secrets/vault.py"]
    assert listed(write(tmp_path, dict.fromkeys(names, "x"))) == names


@pytest.mark.parametrize(
    ("path", "text", "secret"),
    [
        ("a.py", "KEY = 'AKIA" + "Q7" * 8 + "'", "Q7Q7"),
        ("a.md", "export TOKEN=ghp_" + "a1" * 18, "a1a1"),
        ("a.py", 'db_password = "correct-horse-9"', "horse"),
        ("a.py", 'password: str | None = "correct-horse-9"', "horse"),
        ("a.py", 'os.environ["DB_PASSWORD"] = "correct-horse-9"', "horse"),
        ("a.py", 'SECRET_KEY = b"correct-horse-9"', "horse"),
        ("a.go", 'password := "correct-horse-9"', "horse"),
        ("a.php", "['password' => 'correct-horse-9']", "horse"),
        ("Dockerfile.prod", "ENV DB_PASSWORD=hunter", "hunter"),
        ("app.yml", "secret_key_base: hunter", "hunter"),
        ("a.py", 'URL = "postgres://app:hunter2@db/app"', "hunter2"),
        ("compose.yml", "env:\n  POSTGRES_PASSWORD: hunter\n  PORT: 1", "hunter"),
        ("deploy.sh", "export DB_PASSWORD=hunter", "hunter"),
        ("a.json", '{"apiKey": "open sesame", "port": 1}', "sesame"),
        ("a.py", "-----BEGIN RSA PRIVATE KEY-----\n" + "MIIE" * 16 + "\n-----END RSA PRIVATE KEY-----\nx", "MIIE"),
    ],
)
def test_credentials_in_ordinary_files_are_masked_and_lines_keep_their_numbers(tmp_path, path, text, secret):
    read = Repository(write(tmp_path, {path: text})).read(path)
    assert secret not in read and "[redacted]" in read
    assert read.count("\n") == text.count("\n")


def test_ordinary_code_is_not_masked():
    code = 'token = "identifier"\npassword = form["password"]\nurl = "http://localhost:8000/@me"\nrisk-assessment-of-it'
    assert redact("a.py", code) == code
    assert redact("ci.yml", "token: ${{ secrets.TOKEN }}") == "token: ${{ secrets.TOKEN }}"


def test_binary_huge_and_generated_files_are_left_out(tmp_path):
    files = {"logo.png": b"\x89PNG\0\0", "huge.txt": "x\n" * 600_000, "bundle.js": "a=1;" * 5000, "uv.lock": "x"}
    files |= {"node_modules/m/i.js": "x", "env/pyvenv.cfg": "x", "env/lib/m.py": "x", "noise": bytes(range(128, 256))}
    assert listed(write(tmp_path, files | {"ok.py": "x"})) == ["ok.py"]


@pytest.mark.skipif(os.name == "nt", reason="needs links, pipes and arbitrary names")
def test_nothing_outside_can_be_reached(tmp_path):
    write(tmp_path, {"outside/private.txt": "x", "repo/a.py": "x", "repo/.env": "x", "repo/.git/config": "x"})
    root = tmp_path / "repo"
    links = {"file.txt": "../outside/private.txt", "folder": "../outside", "loop": ".", "notes.txt": ".env"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe")
    (root / "new\nline.py").write_text("x")
    assert listed(root) == ["a.py"]
    assert Repository(root).read("./a.py") == "x"
    escapes = ["../outside/private.txt", str(tmp_path / "outside/private.txt"), "folder/private.txt", "loop/a.py"]
    for path in [*links, *escapes, ".git/config", "pipe", "", ".", "a.py/x", "a\0.py"]:
        with pytest.raises(UsageError, match="Cannot read"):
            Repository(root).read(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    text = "def café():\n\f\n    return '\u2028'\n"
    write(tmp_path, {"a.py": text.replace("\n", newline).encode(encoding)})
    assert Repository(tmp_path).read("a.py") == text


def test_a_wrong_or_vast_folder_is_refused(tmp_path):
    with pytest.raises(UsageError, match="not a folder"):
        Repository(tmp_path / "absent")
    with pytest.raises(UsageError, match="more than 2 files"):
        Repository(write(tmp_path, dict.fromkeys("abc", "x")), max_files=2).paths()
