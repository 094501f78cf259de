"""Embedding models: one that runs in this process, and any server with an `/embeddings` endpoint."""

import asyncio
import os
import threading
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import urlsplit

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

from edgewise.types.errors import AccessDenied, ModelError, RateLimited, Rejected, Unavailable, UsageError

if TYPE_CHECKING:
    import aiohttp
    from fastembed import TextEmbedding

Vectors = NDArray[np.float32]

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_ATTEMPTS = 4
_MAX_WAIT = 30.0  # seconds
_loading = threading.Lock()


class Embedder(Protocol):
    @property
    def name(self) -> str:
        """Identifies the vector space. An index made under another name is rebuilt."""
        ...

    async def embed(self, texts: Sequence[str], *, query: bool = False) -> Vectors:
        """One row for each text. `query` marks questions, which some models treat apart from passages."""
        ...


class LocalEmbedder:
    """Any fastembed model, downloaded on first use. `threads` defaults to EDGEWISE_EMBED_THREADS, else every core."""

    def __init__(self, model: str = DEFAULT_MODEL, *, threads: int | None = None) -> None:
        setting = os.environ.get("EDGEWISE_EMBED_THREADS") or "0"
        if not setting.isdecimal():
            raise UsageError(f"EDGEWISE_EMBED_THREADS must be a whole number, not {setting!r}.")
        self.name = model
        self._threads = threads or int(setting) or None

    async def embed(self, texts: Sequence[str], *, query: bool = False) -> Vectors:
        return await asyncio.to_thread(self._embed, list(texts), query)

    def _embed(self, texts: list[str], query: bool) -> Vectors:
        with _loading:
            model = _load(self.name, self._threads)
        # A quantised model scales by the whole batch, so in a larger one a vector would depend on its neighbours.
        rows = (model.query_embed if query else model.passage_embed)(texts, batch_size=1)
        return np.array(list(rows), dtype=np.float32)


@cache
def _load(name: str, threads: int | None) -> "TextEmbedding":
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    if all(known["model"] != DEFAULT_MODEL for known in TextEmbedding.list_supported_models()):
        source = ModelSource(hf=DEFAULT_MODEL)
        TextEmbedding.add_custom_model(DEFAULT_MODEL, PoolingType.MEAN, True, source, 384, "onnx/model_quantized.onnx")
    # fastembed's own default is the shared temporary folder.
    folder = os.environ.get("FASTEMBED_CACHE_PATH") or str(user_cache_path("edgewise") / "embedding-models")
    try:
        return TextEmbedding(name, cache_dir=folder, threads=threads)
    except (ValueError, OSError) as error:
        raise UsageError(
            f"Cannot load the embedding model {name!r}. Check the name, and that its first use can reach the "
            f"model hub. fastembed said: {error}"
        ) from error


class EndpointEmbedder:
    """A server that speaks OpenAI's embeddings API. It is sent the repository's text, and `api_key` if given."""

    def __init__(self, model: str, *, base_url: str, api_key: str | None = None, timeout: float = 60) -> None:
        url = urlsplit(base_url)
        if url.scheme not in ("http", "https") or not url.hostname:
            raise UsageError("base_url must be an http or https URL, such as http://localhost:11434/v1.")
        self.name = f"{model} at {url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"
        self._model, self._timeout = model, timeout
        self._url = url._replace(path=url.path.rstrip("/") + "/embeddings").geturl()
        self._key = api_key

    async def embed(self, texts: Sequence[str], *, query: bool = False) -> Vectors:
        import aiohttp

        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        timeout = aiohttp.ClientTimeout(total=self._timeout)
        async with aiohttp.ClientSession(headers=headers, timeout=timeout, trust_env=True) as session:
            for attempt in range(_ATTEMPTS - 1):
                try:
                    return await self._request(session, texts)
                except ModelError as error:
                    wait = 0.5 * 2**attempt if error.retry_after is None else error.retry_after
                    if not error.retryable or wait > _MAX_WAIT:
                        raise
                    await asyncio.sleep(wait)
            return await self._request(session, texts)

    async def _request(self, session: "aiohttp.ClientSession", texts: Sequence[str]) -> Vectors:
        import aiohttp

        body = {"model": self._model, "input": list(texts), "encoding_format": "float"}
        try:
            async with session.post(self._url, json=body, allow_redirects=False) as response:
                if response.status != 200:
                    raise self._failure(response, await response.text(errors="replace"))
                return _vectors(await response.json(content_type=None), len(texts))
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unavailable(f"No reply from the embedding model {self.name}: {type(error).__name__}.") from error
        except (ValueError, KeyError, TypeError) as error:
            raise Rejected(f"{self.name} did not reply with one embedding for each text. Check base_url.") from error

    def _failure(self, response: "aiohttp.ClientResponse", text: str) -> ModelError:
        status, wait = response.status, response.headers.get("Retry-After", "")
        kinds = {401: AccessDenied, 403: AccessDenied, 404: AccessDenied, 429: RateLimited}
        kind = kinds.get(status, Unavailable if status >= 500 else Rejected)
        text = text.replace(self._key, "[key]") if self._key else text
        message = f"The embedding model {self.name} answered HTTP {status}: {text[:300]}"
        return kind(message, status=status, retry_after=float(wait) if wait.isdecimal() else None)


def _vectors(reply: Any, count: int) -> Vectors:
    rows = {item["index"]: item["embedding"] for item in reply["data"]}
    return np.array([rows[n] for n in range(count)], dtype=np.float32)


async def unit_vectors(embedder: Embedder, texts: Sequence[str], *, query: bool = False) -> Vectors:
    """Embed, check the result, and scale each row to length 1 so that a dot product is a cosine."""
    vectors = np.asarray(await embedder.embed(texts, query=query), dtype=np.float32)
    if vectors.ndim != 2 or len(vectors) != len(texts) or not vectors.size or not np.isfinite(vectors).all():
        raise Rejected(f"{embedder.name} must give one finite vector for each of {len(texts)} texts, and did not.")
    scaled: Vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-12))
    return scaled
