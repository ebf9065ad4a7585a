import asyncio
import json
from contextlib import contextmanager

import pytest

from rayagent import Agent, Runtime
from rayagent.core.replies import Capacity
from rayagent.execution.catalog import Catalog
from rayagent.models.catalog import look_up
from rayagent.models.model import Model
from rayagent.testing import ScriptedModel, http_error, raw, say, silence
from rayagent.testing.server import Server


@contextmanager
def serving(pages, name="m"):
    server = Server(lambda request: pages.get(request.path, http_error(404))(request))
    try:
        yield Model(name, base_url=f"http://127.0.0.1:{server.port}/v1")
    finally:
        server.stop()


def listing(**entry):
    return raw(json.dumps({"data": [{"id": "other", "context_length": 1}, {"id": "m", **entry}]}))


@pytest.mark.parametrize(
    ("page", "capacity"),
    [
        (
            listing(context_length=900, top_provider={"max_completion_tokens": 90}),
            Capacity(900, 90),
        ),
        (listing(max_input_tokens=900, max_tokens=90), Capacity(900, 90)),
        (listing(context_window=900, max_completion_tokens=90), Capacity(900, 90)),
        (listing(max_model_len=900), Capacity(900)),
        (listing(max_context_length=900), Capacity(900)),
        (listing(metadata={"max_request_context_length": 900}), Capacity(900)),
        (listing(metadata={"max_request_context_length": None}), Capacity()),
        (listing(context_length="big", top_provider=None, max_tokens=-1), Capacity()),
        (listing(id="another", context_length=900), Capacity()),
        (http_error(404), Capacity()),
        (raw("<html>"), None),
        (raw('{"data": 5}'), None),
        (http_error(401), None),
        (http_error(500), None),
        (silence(), None),
    ],
)
async def test_what_a_listing_says(page, capacity):
    with serving({"/v1/models": page}) as model:
        assert await look_up(model) == capacity


async def test_a_variant_has_its_base_models_limits():
    with serving({"/v1/models": listing(context_length=900)}, "m:nitro") as model:
        assert await look_up(model) == Capacity(900)


async def test_ollama_is_asked_about_the_loaded_model():
    pages = {
        "/v1/models": listing(id="m:latest", owned_by="library"),
        "/api/ps": raw(json.dumps({"models": [{"name": "m:latest", "context_length": 4096}]})),
    }
    with serving(pages) as model:
        assert await look_up(model) == Capacity(4096)
        pages["/api/ps"] = raw('{"models": []}')
        assert await look_up(model) is None


@pytest.mark.parametrize(
    ("first", "later"), [(http_error(503), Capacity(900)), (listing(), Capacity())]
)
async def test_only_a_catalog_that_gave_no_answer_is_asked_again(monkeypatch, first, later):
    monkeypatch.setattr("rayagent.execution.catalog.ASK_AGAIN_AFTER", 0)
    catalog, pages = Catalog(), {"/v1/models": first}
    with serving(pages) as model:
        assert await catalog.capacity(model) == Capacity()
        pages["/v1/models"] = listing(context_length=900)
        await asyncio.sleep(0.01)
        assert await catalog.capacity(model) == later


async def test_a_session_gets_the_limits_once_the_catalog_is_back(monkeypatch, tmp_path):
    monkeypatch.setattr("rayagent.execution.catalog.ASK_AGAIN_AFTER", 0.05)
    pages, limits = {"/v1/models": http_error(503)}, []

    def answer(request):
        limits.append(request.json["max_tokens"])
        return say("Hello.")(request)

    pages["/v1/chat/completions"] = answer
    with serving(pages) as model:
        async with Runtime(Agent("desk", model=model), store=tmp_path, local=True) as runtime:
            session = runtime.session("desk", "one")
            await (await session.send("Hi.")).wait()
            pages["/v1/models"] = listing(max_tokens=500)
            await asyncio.sleep(0.06)
            await (await session.send("Hi.")).wait()
    assert limits == [16_384, 500]


async def test_the_scripted_catalog_is_not_counted_as_a_request():
    with ScriptedModel(context_window=8000, max_output_tokens=500) as scripted:
        assert await look_up(scripted.model(name="any")) == Capacity(8000, 500)
    assert scripted.requests == []
