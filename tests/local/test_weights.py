"""Finding, downloading and converting a model, with the real engine and a hub on loopback."""

import asyncio
import os
import threading

import pytest

from edgewise.models.local import LocalProvider, engine
from edgewise.models.provider import Request, Setup
from edgewise.types.errors import AccessDenied, Unavailable, UsageError
from edgewise.types.messages import Message
from tests.local.hub import Hub, tiny_model


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = Hub()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    for variable in [name for name in os.environ if name.startswith(("HF_", "HUGGINGFACE_"))]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("EDGEWISE_LOCAL_CONTEXT", "512")
    monkeypatch.setattr(engine, "_engines", {})
    yield server
    for started in engine._engines.values():
        started.process.kill()
    server.flowing.set()
    server.shutdown()
    server.server_close()


async def speaks(name):
    flag = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    reply = await LocalProvider(name).complete(Request(Setup(output=flag), [Message("user", "hi")], max_tokens=30))
    return reply.message.text in ('{"ok": true}', '{"ok": false}')


async def kill(name):
    running = engine.engine_for(name)
    running.process.kill()
    while not running.failure:
        await asyncio.sleep(0.01)


async def test_a_model_is_converted_once_and_then_needs_no_hub(hub, tmp_path, capfd):
    assert await speaks("acme/tiny")
    out, err = capfd.readouterr()
    assert out == ""
    assert err.index("Downloading acme/tiny (0.2 MB)") < err.index("Converting")
    assert not list(tmp_path.rglob("*.safetensors"))

    await kill("acme/tiny")
    hub.requests.clear()
    assert await speaks("acme/tiny")
    assert hub.requests == []


async def test_a_gguf_is_taken_by_path_and_by_hub_name(hub, tmp_path):
    await LocalProvider("acme/tiny").load()
    [path] = tmp_path.rglob("model.gguf")
    hub.repos["acme/one"] = {"only.gguf": path.read_bytes()}
    hub.repos["acme/two"] = {"q4.gguf": b"", "big/q8.gguf": path.read_bytes()}
    assert all(await asyncio.gather(speaks(str(path)), speaks("acme/one"), speaks("acme/two/big/q8.gguf")))
    with pytest.raises(AccessDenied, match=r"local:acme/two/q4\.gguf, local:acme/two/big/q8\.gguf"):
        await speaks("acme/two")


async def test_a_killed_download_leaves_nothing_broken(hub, tmp_path):
    hub.flowing.clear()
    call = asyncio.create_task(speaks("acme/tiny"))
    assert await asyncio.to_thread(hub.stalled.wait, 60)
    await kill("acme/tiny")
    with pytest.raises(Unavailable, match="The next call starts it again"):
        await call
    assert not list(tmp_path.rglob("model.gguf"))
    # As a kill during the conversion would leave it.
    (next(tmp_path.rglob("unfinished")) / "converted.gguf").write_bytes(b"GGUF, cut short")

    hub.flowing.set()
    assert await speaks("acme/tiny")
    assert not list(tmp_path.rglob("*.incomplete"))
    assert hub.downloads("tokenizer.json") == 1


async def test_two_processes_share_one_download(hub, capfd):
    hub.flowing.clear()
    first = asyncio.create_task(speaks("acme/tiny"))
    assert await asyncio.to_thread(hub.stalled.wait, 60)
    other = engine.Engine("acme/tiny")
    second = asyncio.create_task(other.run(None, print))
    said = ""
    while "Waiting for another process" not in (said := said + capfd.readouterr().err):
        await asyncio.sleep(0.05)
    hub.flowing.set()
    assert await first
    await second
    other.process.kill()
    assert hub.downloads("model.safetensors") == 1


async def test_a_model_that_cannot_convert_is_refused_before_its_weights_are_fetched(hub):
    hub.repos["acme/other"] = tiny_model(model_type="mamba")
    with pytest.raises(AccessDenied, match=r"architecture is 'mamba'.*name a GGUF file"):
        await speaks("acme/other")
    assert hub.downloads("model.safetensors") == 0


@pytest.mark.parametrize(
    ("name", "message"),
    [("acme/absent", "answered 404"), ("models/absent.gguf", "no model file at"), ("llama", "local:owner/repo")],
)
async def test_a_wrong_name_says_what_would_be_right(hub, name, message):
    with pytest.raises(AccessDenied, match=message):
        await speaks(name)


async def test_a_file_that_is_no_model_is_named(hub, tmp_path):
    (path := tmp_path / "page.gguf").write_text("<html>Sign in</html>")
    with pytest.raises(AccessDenied, match=r"Cannot load .*page\.gguf: .*magic"):
        await speaks(str(path))


async def test_a_hub_that_is_down_may_be_tried_again(hub):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(Unavailable, match="Could not download acme/tiny"):
        await speaks("acme/tiny")


async def test_a_bad_setting_is_named(hub, monkeypatch):
    monkeypatch.setenv("EDGEWISE_LOCAL_THREADS", "many")
    with pytest.raises(UsageError, match="EDGEWISE_LOCAL_THREADS is 'many'"):
        await speaks("acme/tiny")


async def test_a_missing_extra_names_the_install_command(hub, monkeypatch):
    monkeypatch.setattr(engine, "find_spec", lambda module: None)
    with pytest.raises(UsageError, match=r'pip install "\.\[local\]"'):
        await speaks("acme/tiny")
