import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from edgewise.retrieval import Calibration, EndpointEmbedder, Index, LocalEmbedder
from edgewise.types.errors import AccessDenied, RateLimited, Rejected, UsageError
from tests.retrieval.support import HashEmbedder


@pytest.fixture
async def endpoint():
    """An embeddings server that gives the replies in `faults` first."""
    faults, requests = [], []

    async def embeddings(request):
        requests.append((request.headers.get("Authorization"), body := await request.json()))
        if faults:
            return faults.pop(0)
        rows = enumerate((await HashEmbedder().embed(body["input"])).tolist())
        return web.json_response({"data": [{"index": n, "embedding": row} for n, row in rows][::-1]})

    app = web.Application()
    app.router.add_post("/v1/embeddings", embeddings)
    async with Server(app, host="127.0.0.1") as server:
        yield EndpointEmbedder("small", base_url=str(server.make_url("/v1/")), api_key="k3y"), faults, requests


async def test_an_endpoint_is_retried_and_its_rows_are_put_in_order(endpoint, shop):
    embedder, faults, requests = endpoint
    faults += [web.Response(status=status, headers={"Retry-After": "0"}) for status in (429, 503)]
    async with Index(shop, embedder=embedder) as index:
        results = await index.search("verify password")
    assert results.hits[0].path == "shop/passwords.py"
    assert results.confidence is None, "the default model's calibration says nothing about this one"
    assert (requests[0][0], requests[0][1]["model"]) == ("Bearer k3y", "small")
    assert np.allclose(await embedder.embed(["one", "two"]), await HashEmbedder().embed(["one", "two"]))


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        ({"status": 401, "text": "bad key k3y"}, AccessDenied),
        ({"status": 429, "headers": {"Retry-After": "86400"}}, RateLimited),
        ({"status": 307, "headers": {"Location": "/v1/embeddings"}}, AccessDenied),
        ({"text": "<html>"}, Rejected),
        ({"text": '{"data": [{"index": 0, "embedding": [1]}]}'}, Rejected),
    ],
)
async def test_a_bad_reply_is_a_typed_error_and_stores_nothing(endpoint, shop, reply, error):
    embedder, faults, requests = endpoint
    faults.append(web.Response(**reply))
    async with Index(shop, embedder=embedder) as index:
        with pytest.raises(error) as caught:
            await index.update()
        assert len(requests) == 1 and "k3y" not in str(caught.value)
        assert (await index.update()).unchanged == 0


async def test_vectors_that_are_not_numbers_are_refused(shop):
    class Broken(HashEmbedder):
        async def embed(self, texts, *, query=False):
            return await super().embed(texts) * np.nan

    async with Index(shop, embedder=Broken()) as index:
        with pytest.raises(Rejected, match="finite"):
            await index.update()


async def test_an_unknown_local_model_is_named():
    with pytest.raises(UsageError, match="no/such-model"):
        await LocalEmbedder("no/such-model").embed(["x"])


def test_a_fitted_calibration_recovers_known_chances():
    draw = np.random.default_rng(0)
    truth = Calibration(-4, {"cosine": 10})
    samples = [{"cosine": x, "constant": 1.0} for x in draw.uniform(0, 1, 4000)]
    fitted = Calibration.fit([(signals, draw.random() < truth(signals)) for signals in samples])
    assert max(abs(fitted(signals) - truth(signals)) for signals in samples) < 0.04
    with pytest.raises(UsageError, match="cannot answer"):
        Calibration.fit([(signals, True) for signals in samples])


@pytest.mark.real_model
async def test_the_real_model_finds_by_meaning_and_doubts_what_is_not_there(shop, store):
    async with Index(shop, store=store) as index:
        paraphrase = await index.search("How are credentials authenticated at sign-in?")
        direct = await index.search("How is a login password checked against its hash?")
        absent = await index.search("Where is the video stream transcoded?")
    assert paraphrase.hits[0].path == direct.hits[0].path == "shop/passwords.py"
    assert direct.confidence >= 0.75 > 0.25 > absent.confidence
