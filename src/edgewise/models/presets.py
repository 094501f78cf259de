"""The providers that a model's name can start with. Each is a row of data over one of three wire formats."""

import os
from typing import Any, Literal
from urllib.parse import urlsplit

from msgspec import Struct

from edgewise.types.errors import UsageError


class Preset(Struct, frozen=True, kw_only=True):
    format: Literal["chat", "responses", "anthropic"] = "chat"
    url: str = ""
    url_variable: str = ""
    url_suffix: str = ""  # added to a URL that has no path
    key_variable: str = ""
    key_header: str = "Authorization"
    needs_key: bool = True
    key_hosts: tuple[str, ...] = ()  # endings of the hosts that may get the key when no URL of its own is known
    prices: str = ""  # the provider's id in genai-prices
    timeout: float = 300.0

    # Bounds, in input tokens, on what the server adds to a prompt.
    template_tokens: int = 256
    preamble_tokens: int = 320  # once for tools, and once for an output schema
    image_tokens: int | None = None

    # Chat Completions only.
    # "native": response_format always. "alone": only without tools, which it would suppress. "json": no schemas.
    output: Literal["native", "alone", "json"] = "alone"
    cap_field: str = "max_tokens"
    stream_usage: bool = True  # usage in a stream must be asked for
    call_ids: str = r"[\w.:-]{1,40}"  # the ids that the server takes
    unsigned_call: dict[str, Any] | None = None  # fields for a call that another provider made


_OPENAI: dict[str, Any] = {
    "template_tokens": 32,
    "preamble_tokens": 160,
    "image_tokens": 6200,
    "output": "native",
    "cap_field": "max_completion_tokens",
}
_OPENAI_HOST: dict[str, Any] = {"url": "https://api.openai.com/v1", "key_variable": "OPENAI_API_KEY"}
_AZURE_HOST: dict[str, Any] = {
    "url_variable": "AZURE_OPENAI_ENDPOINT",
    "url_suffix": "/openai/v1",
    "key_variable": "AZURE_OPENAI_API_KEY",
    "key_header": "api-key",
    "key_hosts": (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com"),
}

PRESETS = {
    "openai": Preset(format="responses", prices="openai", **_OPENAI_HOST, **_OPENAI),
    "openai-chat": Preset(prices="openai", **_OPENAI_HOST, **_OPENAI),
    "azure": Preset(format="responses", prices="azure", **_AZURE_HOST, **_OPENAI),
    "azure-chat": Preset(prices="azure", **_AZURE_HOST, **_OPENAI),
    "anthropic": Preset(
        format="anthropic",
        url="https://api.anthropic.com/v1",
        url_suffix="/v1",
        key_variable="ANTHROPIC_API_KEY",
        key_header="x-api-key",
        prices="anthropic",
        template_tokens=64,
        preamble_tokens=820,
        image_tokens=4800,
        call_ids=r"[\w-]{1,64}",
    ),
    "gemini": Preset(
        url="https://generativelanguage.googleapis.com/v1beta/openai",
        key_variable="GEMINI_API_KEY",
        prices="google",
        template_tokens=32,
        unsigned_call={"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}},
    ),
    "groq": Preset(
        url="https://api.groq.com/openai/v1",
        key_variable="GROQ_API_KEY",
        prices="groq",
        cap_field="max_completion_tokens",
    ),
    "openrouter": Preset(url="https://openrouter.ai/api/v1", key_variable="OPENROUTER_API_KEY", prices="openrouter"),
    "deepseek": Preset(
        url="https://api.deepseek.com", key_variable="DEEPSEEK_API_KEY", prices="deepseek", output="json"
    ),
    "mistral": Preset(
        url="https://api.mistral.ai/v1",
        key_variable="MISTRAL_API_KEY",
        prices="mistral",
        stream_usage=False,
        call_ids=r"[a-zA-Z0-9]{9}",
    ),
    "ollama": Preset(url="http://localhost:11434/v1", url_suffix="/v1", needs_key=False, timeout=1800.0),
    "vllm": Preset(
        url="http://localhost:8000/v1",
        url_variable="VLLM_BASE_URL",
        url_suffix="/v1",
        key_variable="VLLM_API_KEY",
        needs_key=False,
    ),
    "chat": Preset(url_variable="EDGEWISE_BASE_URL", key_variable="EDGEWISE_API_KEY", needs_key=False, key_hosts=("",)),
}


def locate(name: str, preset: Preset, base_url: str | None, api_key: str | None) -> tuple[str, str]:
    """The base URL and the key for the model `name`. A key from the environment goes only to its own host."""
    home = os.environ.get(preset.url_variable, "").strip() or preset.url
    url = (base_url or home).strip().rstrip("/")
    if not url:
        raise UsageError(f"{name} needs its server's URL. Set {preset.url_variable}, or pass base_url= to ew.Model.")
    scheme, host, port = _origin(url)
    if api_key is None and (_origin(home) == (scheme, host, port) if home else host.endswith(preset.key_hosts)):
        api_key = os.environ.get(preset.key_variable, "")
        if preset.needs_key and not api_key.strip():
            raise UsageError(f"{name} needs a key. Set {preset.key_variable}, or pass api_key= to ew.Model.")
    key = (api_key or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"The key for {name} holds a line break or a character outside ASCII. Copy it again.")
    parts = urlsplit(url)
    return parts._replace(path=parts.path or preset.url_suffix).geturl(), key


def _origin(url: str) -> tuple[str, str, int]:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        pass
    shown = url.rpartition("@")[2].partition("?")[0]
    raise UsageError(f"{shown!r} is not a base URL. It should look like http://localhost:8000/v1.")
