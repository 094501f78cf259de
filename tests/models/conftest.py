import pytest
from aiohttp import web

from edgewise.models.presets import PRESETS
from tests.models.sdk import FORMATS
from tests.models.server import Server


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for preset in PRESETS.values():
        for variable in filter(None, (preset.url_variable, preset.key_variable)):
            monkeypatch.delenv(variable, raising=False)
    monkeypatch.delenv("EDGEWISE_MODEL", raising=False)
    monkeypatch.setenv("EDGEWISE_STORE", "memory")


@pytest.fixture
async def server():
    scripted = Server()
    app = web.Application()
    app.router.add_post("/{path:.*}", scripted.handle)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    scripted.url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    yield scripted
    await runner.cleanup()


@pytest.fixture(params=FORMATS)
def format(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["plain", "streamed"])
def stream(request):
    return request.param
