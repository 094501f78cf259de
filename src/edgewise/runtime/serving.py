"""What the HTTP server and the MCP server share: bearer tokens, a socket, and the fact that they serve."""

import hashlib
import json
import os
import re
import socket
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import msgspec

from edgewise.runtime.context import Principal
from edgewise.types.errors import UsageError

T = TypeVar("T")
SHORTEST_TOKEN = 16

_serving = False


def begin_serving() -> None:
    global _serving
    _serving = True


def is_serving() -> bool:
    """Whether this process serves flows, over HTTP or MCP or as a worker, so that arguments may be a stranger's.

    It holds for the whole process, because a caller's words also reach nested flows, tools and resumed runs.
    """
    return _serving


class _Account(msgspec.Struct, forbid_unknown_fields=True):
    token: str
    roles: tuple[str, ...] = ()


def read_tokens(path: str | os.PathLike[str]) -> dict[str, Principal]:
    """Each token's principal, from a JSON file such as `{"ana": {"token": "...", "roles": ["reviewer"]}}`."""
    try:
        accounts = msgspec.convert(json.loads(Path(path).read_bytes()), dict[str, _Account])
    except (OSError, ValueError, RecursionError) as error:
        form = '{"NAME": {"token": "...", "roles": ["reviewer"]}}'
        raise UsageError(f"Cannot read the tokens in {path}: {error}. The file is JSON, as {form}") from None
    principals = {account.token: Principal(name, account.roles) for name, account in accounts.items()}
    if len(principals) < len(accounts):
        raise UsageError(f"Two principals in {path} have the same token. Give each its own.")
    return principals


def token_lookup(principals: Mapping[str, T]) -> Callable[[bytes], T | None]:
    """A function that gives a token's principal, in a time that says nothing about any token."""
    if not (principals and isinstance(principals, Mapping)):
        raise UsageError("There are no tokens, so nobody could call the server. Add one, as {token: principal}.")
    for token, principal in principals.items():
        if not (principal and re.fullmatch(rf"[!-~]{{{SHORTEST_TOKEN},}}", token)):
            raise UsageError(
                f"The token of {principal!r} needs a principal, and at least {SHORTEST_TOKEN} ASCII characters "
                "with no space. Make one with: python -c 'import secrets; print(secrets.token_urlsafe())'"
            )
    known = {hashlib.sha256(token.encode()).digest(): who for token, who in principals.items()}
    return lambda token: known.get(hashlib.sha256(token).digest())


def open_listener(host: str, port: int) -> tuple[socket.socket, str]:
    """A listening socket and its base URL. Port 0 takes any free one."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise UsageError(f"Cannot listen on {host}, port {port}: {error}. Pick another with --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # accepted connections inherit it
    return listener, f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
