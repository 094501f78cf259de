"""From a model's name to a GGUF file on this machine, downloading and converting it at most once."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock, Timeout
from huggingface_hub import cached_assets_path, hf_hub_download, model_info
from huggingface_hub.errors import HfHubHTTPError, HTTPError  # type: ignore[attr-defined]

from edgewise.types.errors import AccessDenied, Unavailable

_HUB_NAME = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(?:/(?P<file>(?:\w[\w.-]*/)*\w[\w.-]*\.gguf))?")
_FORMS = "Name a GGUF file (local:path/to/file.gguf), one on the hub (local:owner/repo/file.gguf) or local:owner/repo."


def locate(name: str) -> Path:
    """The model's file. Once it is in the cache, this makes no request."""
    if (path := Path(name).expanduser()).is_file():
        return path
    if not (match := _HUB_NAME.fullmatch(name)) or match["repo"].endswith(".gguf"):
        raise AccessDenied(f"There is no model file at {path.absolute()}. {_FORMS}")
    try:
        return _cached(match["repo"], match["file"])
    except (HTTPError, ConnectionError, FileNotFoundError) as error:
        if isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403, 404):
            raise AccessDenied(
                f"{name} is not a file here, and the model hub answered {error.response.status_code} for it. "
                f"Check the name, and set HF_TOKEN if the model is private or gated. {_FORMS}"
            ) from error
        raise Unavailable(f"Could not download {name}: {error}. Check the network and try again.") from error
    except OSError as error:
        raise AccessDenied(f"Could not save {name}: {error}. Free some space, or set HF_HOME.") from error


def _cached(repo: str, file: str | None) -> Path:
    folder = cached_assets_path("edgewise", namespace=repo, subfolder=file or "default")
    target, work = folder / "model.gguf", folder / "unfinished"
    if target.exists():
        return target
    lock = FileLock(folder / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        _say(f"Waiting for another process that is fetching {repo}.")
        lock.acquire()
    try:
        if not target.exists():
            # The hub client keeps the files that a killed process finished, but never returns to the rest.
            for leftover in work.rglob("*.incomplete"):
                leftover.unlink()
            with (finished := _fetch(repo, file, work)).open("r+b") as stream:
                os.fsync(stream.fileno())
            finished.replace(target)
            shutil.rmtree(work)
    finally:
        lock.release()
    return target


def _fetch(repo: str, file: str | None, work: Path) -> Path:
    from edgewise.models.local.convert import DESCRIPTION, Checkpoint  # numpy is slow to import

    info = model_info(repo)
    files = [sibling.rfilename for sibling in info.siblings or ()]
    shards = [name for name in files if re.fullmatch(r"model[\w-]*\.safetensors", name)]
    if file or not shards:
        file = _choose(repo, file, [name for name in files if name.endswith(".gguf")])
        _download(repo, info.sha, [file], work, announce=True)
        return work / file
    _download(repo, info.sha, [name for name in files if name in DESCRIPTION], work, announce=False)
    checkpoint = Checkpoint(repo, work)
    _download(repo, info.sha, shards, work, announce=True)
    checkpoint.convert(work / "converted.gguf")
    return work / "converted.gguf"


def _choose(repo: str, wanted: str | None, offered: Sequence[str]) -> str:
    whole = [name for name in offered if not re.search(r"-\d{5}-of-\d{5}\.gguf$", name)]
    if wanted in whole or (wanted is None and len(whole) == 1):
        return wanted or whole[0]
    if not whole:
        raise AccessDenied(f"{repo} has no model in a single GGUF file. {_FORMS}")
    raise AccessDenied(f"Name one of the GGUF files of {repo}: " + ", ".join(f"local:{repo}/{name}" for name in whole))


def _download(repo: str, revision: str | None, files: Sequence[str], work: Path, *, announce: bool) -> None:
    if announce:
        size = sum(hf_hub_download(repo, name, revision=revision, dry_run=True).file_size or 0 for name in files)
        amount = f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
        _say(f"Downloading {repo} ({amount}). This happens once; the model is kept in {work.parent}.")
    for name in files:
        hf_hub_download(repo, name, revision=revision, local_dir=work)


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
