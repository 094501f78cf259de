"""One model behind one URL: sends a request over HTTP, and reads the reply or the error."""

import asyncio
import json
import re
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from edgewise._loop import PerLoop
from edgewise.models.breaker import Breaker
from edgewise.models.limiter import Limiter, Ticket
from edgewise.models.provider import Request
from edgewise.models.replies import too_deep
from edgewise.models.wire.failures import Malformed, Reported, classify
from edgewise.models.wire.format import Format
from edgewise.models.wire.reader import Reader
from edgewise.models.wire.sse import Events
from edgewise.types.errors import AccessDenied, InvalidOutput, ModelError, Rejected, ReplyLost, Unavailable
from edgewise.types.messages import Message, Reply

MAX_BYTES = 16 * 2**20  # of one reply
BYTES_PER_TOKEN = 512  # more for each token of the output cap, since a stream wraps each in an event
ERROR_BYTES = 2**16  # that are read of an error
CONNECT_TIMEOUT = 10.0  # seconds
USAGE_WAIT = 5.0  # for the usage that follows the end of a streamed reply
CLOSE_WAIT = 0.1  # for the end of the body, without which the connection cannot be used again


def _open_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=2000), cookie_jar=aiohttp.DummyCookieJar())


_sessions = PerLoop(_open_session, aiohttp.ClientSession.close)


@lru_cache(maxsize=4096)
def _shared(url: URL, model: str, key: str) -> tuple[Limiter, Breaker]:
    return Limiter(cold=True), Breaker()


class Endpoint:
    def __init__(self, format: Format, base_url: str, key: str, headers: Mapping[str, str], idle: float) -> None:
        base = URL(base_url)
        self._format, self._idle = format, idle
        self._url = base.with_path(base.path.rstrip("/").removesuffix(format.path) + format.path, keep_query=True)
        self._where = str(self._url.with_user(None).with_query(None))
        self.address = base.host, base.port
        self._proxy = proxy_for(base)
        self._headers = CIMultiDict({"Content-Type": "application/json", "User-Agent": "edgewise", **format.headers})
        if key:
            name = format.preset.key_header
            self._headers[name] = f"Bearer {key}" if name == "Authorization" else key
        self._headers.update(headers)
        secrets = [key, base.password or "", *base.query.values(), *(v.rpartition(" ")[2] for v in headers.values())]
        self._secrets = [secret for secret in secrets if len(secret) >= 8]
        # An unstreamed reply is silent until it is whole, so only a stream has an idle limit.
        self._plain = aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT)
        self._streamed = aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT, sock_read=idle)
        self.limiter, self.breaker = _shared(self._url, format.model, key)

    async def send(self, request: Request, ticket: Ticket) -> Reply:
        body = self._format.body(request)
        reader = self._format.reader(self._format.prefix, request)
        try:
            async with _sessions.get().post(
                self._url,
                data=body,
                headers=self._headers,
                proxy=self._proxy,
                allow_redirects=False,
                timeout=self._plain if request.on_text is None else self._streamed,
            ) as response:
                ticket.headers = response.headers
                if response.status >= 300:
                    raise classify(response.status, await self._read_error(response), response.headers)
                await self._read(response.content, reader, MAX_BYTES + BYTES_PER_TOKEN * request.max_tokens)
            reply = reader.reply()
        except Reported as reported:
            error = classify(200, self._scrubbed(json.dumps(reported.body)), ticket.headers or {})
            error.billable |= reader.begun
        except ModelError as raised:
            error = raised
        except aiohttp.ClientError as raised:
            error = self._explain(raised)
        except RecursionError:
            error = too_deep()
        else:
            self.breaker.failures = 0
            return reply
        return self._recover(error, request, body)

    def _recover(self, error: ModelError, request: Request, body: bytes) -> Reply:
        if isinstance(error, Malformed):
            return Reply(Message("assistant"), None, "malformed")
        if type(error) is Rejected:
            self._format.adapt(request, str(error).lower())
            if self._format.body(request) != body:
                error.retryable, error.retry_after = True, 0.0
        error.args = (self._scrub(f"{error} (POST {self._where})"),)
        raise error

    async def _read(self, content: aiohttp.StreamReader, reader: Reader, room: int) -> None:
        """Servers mislabel their replies, and stream or not as they please, so the first byte decides."""
        start = b""
        while not start and (data := await content.readany()):
            start, room = data.lstrip(b" \t\r\n\xef\xbb\xbf"), _spend(room, data)
        if start[:1] not in (b"{", b"["):
            return await self._read_events(content, reader, room, start)
        pieces = [start]
        while not content.at_eof():
            pieces.append(data := await content.readany())
            room = _spend(room, data)
        return reader.body(b"".join(pieces))

    async def _read_events(self, content: aiohttp.StreamReader, reader: Reader, room: int, data: bytes) -> None:
        if data[:1] == b"<":
            raise ReplyLost("the server sent a web page, not a reply. Check the base URL, which often ends in /v1.")
        events = Events()
        while data:
            for event in events.feed(data):
                reader.event(event)
            if reader.ended:
                data = await _linger(content, CLOSE_WAIT if reader.closed else min(USAGE_WAIT, self._idle))
            else:
                data = await content.readany()
            room = _spend(room, data)
        with suppress(ReplyLost):  # cut inside an event; what came before it decides
            reader.event(events.rest())
        if not reader.ended:
            raise ReplyLost("the reply stopped before its end.")

    async def _read_error(self, response: aiohttp.ClientResponse) -> object:
        body = b""
        while len(body) < ERROR_BYTES and (data := await _linger(response.content, USAGE_WAIT)):
            body += data
        return self._scrubbed(body[:ERROR_BYTES].decode(errors="replace") or response.reason or "")

    def _scrubbed(self, text: str) -> object:
        """Keys come out before the text is shortened, which could leave half of one."""
        text = self._scrub(text)
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return text

    def _scrub(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[key]")
        return text

    def _explain(self, error: aiohttp.ClientError) -> ModelError:
        if isinstance(error, aiohttp.ClientSSLError):
            return AccessDenied(
                f"no secure connection: {error}. Check the base URL, and SSL_CERT_FILE for a private CA."
            )
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return Unavailable(f"the proxy answered HTTP {error.status}. Check HTTPS_PROXY and NO_PROXY.")
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            cause = getattr(error, "strerror", None) or "timed out"
            proxy = " through the proxy" if self._proxy else ""
            return Unavailable(f"cannot connect{proxy}: {cause}. Check the base URL, and that the server is running.")
        if isinstance(error, aiohttp.SocketTimeoutError):
            return ReplyLost(f"the stream was silent for {self._idle:g} s. If it needs longer, raise idle_timeout=.")
        return ReplyLost(f"the connection broke before the reply was whole ({type(error).__name__}).")


def _spend(room: int, data: bytes) -> int:
    if len(data) > room:
        raise InvalidOutput(f"the reply is over the limit of {MAX_BYTES >> 20} MiB.", billable=True)
    return room - len(data)


async def _linger(content: aiohttp.StreamReader, seconds: float) -> bytes:
    """More of a body that has said enough, so that a drop or a stall now loses nothing."""
    if not content.at_eof():
        with suppress(TimeoutError, aiohttp.ClientError):
            async with asyncio.timeout(seconds):
                return await content.readany()
    return b""


def proxy_for(url: URL) -> URL | None:
    """Looked up once here: aiohttp's `trust_env` does it on every request, which costs more than the request."""
    host = url.host or ""
    if re.fullmatch(r"localhost|::1|127(\.\d+){3}", host) or urllib.request.proxy_bypass(f"{host}:{url.port}"):
        return None
    proxy = urllib.request.getproxies().get(url.scheme)
    return URL(proxy if "://" in proxy else f"http://{proxy}") if proxy else None
