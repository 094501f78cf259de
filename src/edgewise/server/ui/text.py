"""Numbers, times and values as the pages word them."""

import base64
import re
from datetime import UTC, datetime
from typing import Any

from markupsafe import Markup
from msgspec import DecodeError, json

from edgewise.types.messages import Media

_YEAR_9000 = 221_845_392_000  # an expiry may lie beyond the last date that Python has
# Controls, direction overrides and zero-width characters, with which a value could pass for another.
_UNSEEN = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\xad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff"
    "\ud800-\udfff\U000e0000-\U000e007f]"
)


def visible(value: Any) -> Any:
    """Every value in a template passes through here, before it is escaped."""
    if isinstance(value, Markup) or not isinstance(value, str) or (value.isascii() and value.isprintable()):
        return value
    return _UNSEEN.sub(lambda found: f"⟨U+{ord(found[0]):04X}⟩", value)


def money(usd: float | None) -> str:
    if usd is None:
        return "unknown"
    if 0 < usd < 0.000001:
        return "<$0.000001"
    if 0 < usd < 1:
        whole, _, cents = f"{float(f'{usd:.3g}'):.6f}".rstrip("0").partition(".")
        return f"${whole}.{cents:0<2}"
    return f"${usd:,.2f}" if usd else "$0"


def duration(ms: float) -> str:
    if ms < 1000:
        return f"{max(ms, 0):.0f} ms"
    if ms < 60_000:
        return f"{ms / 1000:.3g} s"
    minutes, seconds = divmod(round(ms / 1000), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    return f"{days} d {hours} h" if days else f"{hours} h {minutes} min" if hours else f"{minutes} min {seconds} s"


def iso(ms: float) -> str:
    return datetime.fromtimestamp(min(ms / 1000, _YEAR_9000), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def count(number: float | None) -> str:
    return "unknown" if number is None else f"{number:,.0f}"


def pretty(value: Any) -> str:
    return json.format(json.encode(value), indent=2).decode()


def parsed(text: str) -> Any:
    """The data in a model's JSON, or else its text."""
    try:
        return json.decode(text) if text.lstrip()[:1] in ("{", "[") else text
    except (DecodeError, RecursionError):
        return text


def preview(value: Any, width: int = 140) -> str:
    """The start of a value, on one line."""
    if isinstance(value, dict):
        text = ", ".join(f"{name}: {_start(part, width)}" for name, part in list(value.items())[:8])
    else:
        text = _start(value, width)
    return shorten(text, width)


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"


def _start(value: Any, width: int) -> str:
    return " ".join((value if isinstance(value, str) else json.encode(value).decode())[: width * 4].split())


def data_url(media: Media) -> str | None:
    """For a picture that is safe to show. One at a URL is never fetched, and SVG could hold a script."""
    if media.data and media.mime in ("image/png", "image/jpeg", "image/gif", "image/webp"):
        return f"data:{media.mime};base64,{base64.b64encode(media.data).decode()}"
    return None
