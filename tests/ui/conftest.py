import pytest

from edgewise.server.access import Access
from edgewise.server.ui import viewer
from tests.server.support import serve

__all__ = ["serve"]


@pytest.fixture
async def http(serve):
    """A client of the pages, as `edgewise ui` serves them."""
    return await serve(viewer(Access()))
