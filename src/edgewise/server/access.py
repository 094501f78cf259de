"""Who is calling, what they may see and answer, and where requests may come from. The API and the pages share it.

    access = Access(auth)                    # None, `Tokens`, or a FastAPI dependency that gives the principal
    app.add_middleware(Guard, access=access)

    @app.get("/runs/{id}")
    async def read(id: str, caller: Annotated[Caller, Depends(access.caller)]):
        info = await caller.info(id)         # `RunNotFound` unless it is theirs to see

Without auth there is one caller, who is on this machine and may do everything.
"""

import base64
import ipaddress
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

import msgspec
from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPBearer
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from edgewise.journal import open_store
from edgewise.journal.records import Asked
from edgewise.journal.store import RunFilter, RunInfo
from edgewise.runtime.context import Principal
from edgewise.runtime.driving.driver import owner_of
from edgewise.runtime.serving import read_tokens, token_lookup
from edgewise.types.errors import RunNotFound, UsageError

REVIEWER, ADMIN = "reviewer", "admin"
CALLER = "edgewise.caller"  # where `Access.caller` leaves its result in a request's scope
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::\d{1,5})?")


@dataclass(frozen=True)
class Caller:
    """One request's sender. `principal` is None if auth is off.

    A principal sees and cancels its own runs, and an admin those of everyone. A reviewer also sees the runs that
    have asked a question, and only a reviewer may answer one.
    """

    principal: Principal | None = None

    @property
    def is_reviewer(self) -> bool:
        return self.principal is None or REVIEWER in self.principal.roles

    @property
    def is_admin(self) -> bool:
        return self.principal is None or ADMIN in self.principal.roles

    @property
    def is_staff(self) -> bool:
        return self.is_admin or self.is_reviewer

    def owns(self, info: RunInfo) -> bool:
        return self.is_admin or info.principal == self.principal

    def narrow(self, where: RunFilter) -> RunFilter:
        """`where`, held to the runs that this caller may list. A reviewer may list all that are waiting."""
        if self.is_admin or (self.is_reviewer and where.status == "waiting"):
            return where
        return msgspec.structs.replace(where, principal=owner_of(self.principal))

    async def info(self, id: str) -> RunInfo:
        """A run's row. One that is not theirs to see raises `RunNotFound`, just as one that does not exist."""
        store = open_store()
        info = await store.get(id) if id.isprintable() else None
        if info and self.owns(info):
            return info
        if info and self.is_reviewer and any(isinstance(record, Asked) for record in await store.records(id)):
            return info
        raise RunNotFound(f"There is no run {id[:200]!r}.")

    def must_review(self) -> None:
        """Raise a 403 unless this caller may answer questions."""
        if not self.is_reviewer:
            raise HTTPException(403, f"Only a principal with the role {REVIEWER!r} may answer a question.")


class Tokens(HTTPBearer):
    """Auth by bearer token: `Tokens({token: ew.Principal("ana", roles=["reviewer"])})`.

    A browser cannot send one, so it is asked for a password instead, and the token is the password.
    """

    def __init__(self, principals: Mapping[str, str]) -> None:
        super().__init__(scheme_name="bearer")
        self._principal_of = token_lookup(principals)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """Read a JSON file such as `{"ana": {"token": "...", "roles": ["reviewer"]}}`."""
        return cls(read_tokens(path))

    async def __call__(self, request: Request) -> str:  # type: ignore[override]
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        try:
            token = base64.b64decode(given).partition(b":")[2] if scheme.lower() == "basic" else given.strip().encode()
        except ValueError:
            token = b""
        if scheme.lower() in ("bearer", "basic") and (found := self._principal_of(token)):
            return found
        challenge = 'Basic realm="edgewise"' if "text/html" in request.headers.get("accept", "") else "Bearer"
        raise HTTPException(
            401, "Send a valid token as `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": challenge}
        )


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(host: str) -> bool:
    return host in ("localhost", "127.0.0.1") or bool((address := _address(host)) and address.is_loopback)


class Access:
    """A server's rules.

    Args:
        auth: `Tokens`, or any FastAPI dependency that returns a string or an `ew.Principal`, and otherwise
            returns None or raises `HTTPException`.
        hosts: The names, besides loopback's, under which clients reach the server. With auth, an IP address
            always serves, and "*" stands for any name.
        origins: The web pages, besides the server's own, that may call it, such as "https://app.example.com".

    Attributes:
        caller: The FastAPI dependency that gives a request's `Caller`, or ends the request with a 401.
    """

    def __init__(
        self, auth: Callable[..., Any] | None = None, *, hosts: Iterable[str] = (), origins: Iterable[str] = ()
    ) -> None:
        if not (auth is None or callable(auth)):
            raise UsageError(f"auth is Tokens(...) or a FastAPI dependency, not a {type(auth).__name__}.")
        if isinstance(hosts, str) or isinstance(origins, str):
            raise UsageError("hosts= and origins= each take a list.")
        self.auth = auth
        self.hosts = frozenset(host.lower() for host in hosts)
        self.origins = frozenset(origin.lower().rstrip("/") for origin in origins)
        if "*" in self.hosts and auth is None:
            raise UsageError("Any Host can be allowed only with auth. Give --tokens FILE, or name the hosts.")
        if wrong := [host for host in self.hosts if not re.fullmatch(r"\*|[a-z0-9._-]+", host)]:
            raise UsageError(f"A host is a name with no scheme or port, such as api.example.com, not {wrong[0]!r}.")
        if wrong := [origin for origin in self.origins if not re.fullmatch(r"[a-z-]+://[^/*\s]+", origin)]:
            raise UsageError(f"An origin is a scheme and a host, such as https://app.example.com, not {wrong[0]!r}.")
        self.caller: Callable[..., Awaitable[Caller]] = _anyone if auth is None else _caller_from(auth)

    def check_bind(self, host: str) -> None:
        """Refuse to listen beyond loopback without auth."""
        if self.auth is None and not is_loopback(host):
            raise UsageError(
                f"Listening on {host!r} would let other machines in, and no auth is configured. "
                "Give --tokens FILE, or stay on 127.0.0.1."
            )

    def objection(self, scope: Scope) -> str | None:
        """Why a request must not be served, if it must not."""
        headers, peer = Headers(scope=scope), (scope.get("client") or ("",))[0]
        # The app may be mounted in one that listens elsewhere, or sit behind a proxy.
        if self.auth is None and not is_loopback(peer) and _address(peer):
            return "This server has no auth, so it answers only its own machine."
        host = headers.get("host", "").lower()
        if not ((found := _HOST.fullmatch(host)) and self._serves(found[1] or found[2])):
            return f"This server does not answer to the Host {host[:100]!r}. Its operator can add it with --allow-host."
        origin = headers.get("origin", "").lower()
        if origin and origin not in self.origins and origin not in (f"http://{host}", f"https://{host}"):
            return f"Pages from {origin[:100]!r} may not call this server. Its operator can add --allow-origin."
        foreign = not origin and headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if foreign and scope.get("method") not in ("GET", "HEAD"):
            return "Pages from other sites may not post to this server."
        return None

    def _serves(self, name: str) -> bool:
        # A page can point a name of its own at this server (DNS rebinding), but not an address.
        return is_loopback(name) or bool({name, "*"} & self.hosts) or bool(self.auth and _address(name))


async def _anyone(request: Request) -> Caller:
    request.scope[CALLER] = caller = Caller()
    return caller


def _caller_from(auth: Callable[..., Any]) -> Callable[..., Awaitable[Caller]]:
    async def identify(request: Request, who: Annotated[Any, Depends(auth)]) -> Caller:
        if not who:
            raise HTTPException(401, "The request is not authenticated.", {"WWW-Authenticate": "Bearer"})
        if not isinstance(who, str):
            raise TypeError(f"auth= must give a string or an ew.Principal, not a {type(who).__name__}.")
        request.scope[CALLER] = caller = Caller(who if isinstance(who, Principal) else Principal(who))
        return caller

    return identify


class Guard:
    """ASGI middleware that answers 403 to a request from a wrong address, `Host` or `Origin`.

    It is also what stops cross-site form posts. Pages must not set `Referrer-Policy: no-referrer`, under which
    browsers send `Origin: null` from their own forms; "same-origin" is fine.
    """

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and (objection := self._access.objection(scope)):
            refusal = JSONResponse({"error": {"type": "Forbidden", "message": objection}}, 403)
            return await refusal(scope, receive, send)
        return await self._app(scope, receive, send)
