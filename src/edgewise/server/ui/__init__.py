"""The trace viewer and the review inbox. Pages are rendered here, and one small script keeps them live."""

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.responses import RedirectResponse
from starlette.routing import Mount, Route

from edgewise.server.access import Access, Guard
from edgewise.server.body_limit import BodyLimit
from edgewise.server.ui import render, resume
from edgewise.server.ui.pages import Pages

__all__ = ["Pages", "viewer"]

LARGEST_ANSWER = 1 << 20  # bytes


def viewer(access: Access) -> Starlette:
    """The pages alone, as `edgewise ui` serves them."""
    render.compile_templates()
    return Starlette(
        routes=[Route("/", RedirectResponse("/ui/")), Mount("/ui", Pages(access, resume.answer))],
        middleware=[Middleware(Guard, access=access), Middleware(BodyLimit, limit=LARGEST_ANSWER)],
    )
