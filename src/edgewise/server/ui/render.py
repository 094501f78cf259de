"""Turns a template into a response. All values are escaped, and the browser is told to run only our own script."""

import asyncio
import hashlib
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from fastapi import Request, Response
from fastapi.staticfiles import StaticFiles
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from edgewise.journal import records as r
from edgewise.server.ui import text
from edgewise.types.wording import plural

STATIC = Path(__file__).with_name("static")
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; style-src-attr 'unsafe-inline'; "
        "img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

_templates = Environment(
    loader=PackageLoader("edgewise.server.ui"),
    autoescape=True,
    finalize=text.visible,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "money": text.money,
    "duration": text.duration,
    "iso": text.iso,
    "number": text.count,
    "plural": plural,
    "pretty": text.pretty,
    "parsed": text.parsed,
    "preview": text.preview,
    "data_url": text.data_url,
}
_templates.globals |= {
    "now": r.now,
    "logo": Markup((STATIC / "icon.svg").read_text()),  # as an <img>, it would be a second document to build
    "edition": hashlib.sha256(b"".join(file.read_bytes() for file in sorted(STATIC.iterdir()))).hexdigest()[:8],
}


def compile_templates() -> None:
    """Spare the first visitor the wait."""
    for name in _templates.list_templates():
        _templates.get_template(name)


class Assets(StaticFiles):
    """Their addresses hold the `edition`, so a browser need not ask again before it paints."""

    def file_response(self, *args: Any, **kwargs: Any) -> Response:
        response = super().file_response(*args, **kwargs)
        response.headers["Cache-Control"] = "max-age=31536000, immutable"
        return response


class Links:
    """Paths under wherever the pages are mounted."""

    def __init__(self, request: Request) -> None:
        self._root = quote(request.scope.get("root_path", ""))

    def __call__(self, section: str = "", name: str | None = None, **query: Any) -> str:
        path = f"{self._root}/{section}" if name is None else f"{self._root}/{section}/{quote(name, safe=':')}"
        given = urlencode({key: value for key, value in query.items() if value not in (None, "")})
        return f"{path}?{given}" if given else path


async def page(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    def render() -> bytes:
        return _templates.get_template(template).render(link=Links(request), **values).encode()

    # In a thread, so that a long page does not hold up the runs that the same server drives.
    return Response(await asyncio.to_thread(render), status, HEADERS, "text/html")
