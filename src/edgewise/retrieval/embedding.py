"""Embedding models: one that runs in this process, and any server with an `/embeddings` endpoint."""

import asyncio
import os
import threading
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol

import aiohttp
import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path
from yarl import URL

from edgewise.models.retry import backoff
from edgewise.models.wire.endpoint import proxy_for
from edgewise.models.wire.failures import classify
from edgewise.types.errors import ModelError, Rejected, Unavailable, UsageError

if TYPE_CHECKING:
    from fastembed import TextEmbedding

Vectors = NDArray[np.float32]

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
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
        base = URL(base_url)
        if base.scheme not in ("http", "https") or not base.host:
            raise UsageError("base_url must be an http or https URL, such as http://localhost:11434/v1.")
        path = base.path.rstrip("/")
        self.name = f"{model} at {base.host_port_subcomponent}{path}"
        self._model, self._key, self._timeout = model, api_key, aiohttp.ClientTimeout(total=timeout)
        self._url = base.with_path(f"{path}/embeddings", keep_query=True)

    async def embed(self, texts: Sequence[str], *, query: bool = False) -> Vectors:
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        async with aiohttp.ClientSession(headers=headers, timeout=self._timeout, proxy=proxy_for(self._url)) as session:
            tries = 0
            while True:
                try:
                    return await self._request(session, texts)
                except ModelError as error:
                    if (wait := backoff(error, tries := tries + 1)) is None:
                        error.args = (f"The embedding model {self.name} failed: {error}",)
                        raise
                    await asyncio.sleep(wait)

    async def _request(self, session: aiohttp.ClientSession, texts: Sequence[str]) -> Vectors:
        body = {"model": self._model, "input": list(texts), "encoding_format": "float"}
        try:
            async with session.post(self._url, json=body, allow_redirects=False) as response:
                if response.status >= 300:
                    text = await response.text(errors="replace")
                    scrubbed = text.replace(self._key, "[key]") if self._key else text
                    raise classify(response.status, scrubbed, response.headers)
                return _vectors(await response.json(content_type=None), len(texts))
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unavailable(f"no reply ({type(error).__name__}). Check the base URL and the server.") from error
        except (ValueError, TypeError, KeyError) as error:
            raise Rejected("the reply is not one embedding for each text. Check the base URL.") from error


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
