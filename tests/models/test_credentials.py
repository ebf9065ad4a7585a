"""Headers, queries, rotating tokens, httpx.Auth and client certificates. All of them are secret."""

import asyncio
import html
import json
import logging
import pickle
import ssl
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import quote

import httpx
import pytest
import trustme

from rayagent import Agent, ConfigError, Model, Runtime
from rayagent.models import connections
from rayagent.testing import ScriptedModel, http_error, raw
from tests.models.support import PROTOCOLS, ask, chunk, outcome, sse, until


class Issuer:
    """Hands out tokens, of which a server takes only the latest."""

    def __init__(self):
        self.issued, self.valid = count(1), None

    def fetch(self):
        self.valid = f"secret-token-{next(self.issued)}"
        return self.valid

    async def fetch_async(self):
        return self.fetch()

    def respond(self, request):
        given = request.headers["authorization"]
        return "Hello." if given == f"Bearer {self.valid}" else http_error(401, f"{given} expired.")


class Signing(httpx.Auth):
    def auth_flow(self, request):
        request.headers["x-signature"] = "secret-first"
        if (yield request).status_code == 401:
            request.headers["x-signature"] = "secret-second"
            yield request


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_headers_and_query_reach_the_server(protocol):
    with ScriptedModel("Hello.") as scripted:
        model = scripted.model(
            protocol=protocol,
            api_key="key",
            headers={"X-Team": "ml", "Authorization": "Basic abc"},
            query={"api-version": "2026-10-01", "note": "a&b=c"},
        )
        assert (await ask(model)).text == "Hello."
    (request,) = scripted.requests
    assert request.path.endswith("?api-version=2026-10-01&note=a%26b%3Dc")
    assert (request.headers["x-team"], request.headers["authorization"]) == ("ml", "Basic abc")


@pytest.mark.parametrize("fetch", ["fetch", "fetch_async"])
async def test_a_token_is_kept_until_it_is_refused_and_then_renewed_once_for_all(fetch):
    issuer = Issuer()
    with ScriptedModel(respond=issuer.respond) as scripted:
        model = scripted.model(api_key=getattr(issuer, fetch))
        for expected in ("secret-token-1", "secret-token-2"):
            replies = await asyncio.gather(*(ask(model) for _ in range(5)))
            assert ({reply.text for reply in replies}, issuer.valid) == ({"Hello."}, expected)
            issuer.valid = None


async def test_a_token_that_is_refused_twice_fails_and_neither_is_shown():
    issuer = Issuer()
    with ScriptedModel(
        respond=lambda _: http_error(401, "Neither secret-token-1 nor secret-token-2 is valid.")
    ) as scripted:
        reply = await ask(scripted.model(api_key=issuer.fetch))
    assert (outcome(reply), len(scripted.requests)) == (("fatal", "bad_key"), 2)
    assert "secret" not in reply.failure.message


async def test_a_plain_key_is_not_sent_twice():
    with ScriptedModel(http_error(401), "Hello.") as scripted:
        assert outcome(await ask(scripted.model(api_key="k"))) == ("fatal", "bad_key")


def fails():
    raise ConnectionError("POST /token?client_secret=secret")


class Failing(httpx.Auth):
    def auth_flow(self, request):
        yield fails()


@pytest.mark.parametrize(
    ("settings", "expected", "words"),
    [
        ({"api_key": fails}, ("transient", "credentials_failed"), "ConnectionError"),
        ({"auth": Failing()}, ("transient", "credentials_failed"), "ConnectionError"),
        ({"api_key": lambda: None}, ("fatal", "bad_key"), "must return the token"),
        ({"api_key": lambda: "secret\nx: y"}, ("fatal", "bad_key"), "one line"),
        ({"client_cert": "/absent.pem"}, ("fatal", "bad_key"), "client_cert"),
    ],
)
async def test_credentials_that_cannot_be_had(settings, expected, words):
    with ScriptedModel() as scripted:
        reply = await ask(scripted.model(**settings))
    assert (outcome(reply), scripted.requests) == (expected, [])
    assert words in reply.failure.message
    assert "secret" not in reply.failure.message


async def test_any_auth_runs_its_own_flow():
    with ScriptedModel(http_error(401), "Hello.") as scripted:
        assert (await ask(scripted.model(auth=Signing()))).text == "Hello."
    sent = [request.headers["x-signature"] for request in scripted.requests]
    assert sent == ["secret-first", "secret-second"]


@pytest.mark.parametrize("settings", [{"auth": Signing()}, {"headers": {"api-key": "mine"}}])
def test_other_credentials_take_the_place_of_a_providers_key(settings):
    for environ in ({}, {"OPENAI_API_KEY": "theirs"}):
        assert Model("openai:gpt-x", **settings).resolved(environ).api_key is None


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"headers": {"x": "secret\r\nevil: 1"}}, "one line"),
        ({"headers": {"secret value": "x"}}, "name that cannot be set"),
        ({"headers": {"Content-Length": "0"}}, "name that cannot be set"),
        ({"headers": {"x": 1}}, "must be a string"),
        ({"query": "key=secret"}, "must be a dict"),
        ({"auth": ("user", "secret")}, "httpx.Auth"),
        ({"client_cert": b"secret"}, "PEM file"),
    ],
)
def test_bad_credentials_are_refused_without_being_quoted(settings, words):
    with pytest.raises(ConfigError, match=words) as refusal:
        Model("m", base_url="http://host/v1", **settings)
    assert "secret" not in str(refusal.value)


async def test_a_fetched_token_is_not_pickled():
    issuer = Issuer()
    with ScriptedModel("Hello.") as scripted:
        model = scripted.model(api_key=issuer.fetch)
        await ask(model)
    issuer.valid = None
    assert b"secret-token" not in pickle.dumps(model)


@pytest.mark.parametrize("for_one_turn", [False, True])
async def test_no_secret_reaches_the_store_a_log_or_an_error(tmp_path, caplog, for_one_turn):
    def echo(request):
        return http_error(400, f"Refused {request.path} with {request.headers}")

    caplog.set_level(logging.DEBUG)
    with ScriptedModel(respond=echo) as scripted:
        model = scripted.model(
            api_key=Issuer().fetch,
            headers={"x-team": "secret-header", "x-pin": "Bearer secret-pin"},
            query={"key": "secret query/1"},
            auth=Signing(),
        )
        agent = Agent("desk", model=scripted.model() if for_one_turn else model)
        async with Runtime(agent, store=tmp_path, local=True) as runtime:
            session = runtime.session(agent, "one")
            state = await (await session.send("Hi", model=model if for_one_turn else None)).wait()
    assert scripted.requests[0].headers["x-team"] == "secret-header"
    assert "x-team" in state.error.message
    stored = "".join(path.read_text() for path in tmp_path.rglob("*.json"))
    assert "HTTP Request: POST" in caplog.text
    assert "secret" not in state.error.message + stored + caplog.text + repr(model)


async def quoted(said, **settings):
    """What is left of a server's words in the error."""
    with ScriptedModel(raw(f"Said {said} here", status=400)) as scripted:
        message = (await ask(scripted.model(**settings))).failure.message
    return message.partition("Said ")[2].rpartition(" here")[0]


@pytest.mark.parametrize(
    "escape",
    [
        lambda text: json.dumps(text)[1:-1],
        lambda text: json.dumps(json.dumps(text)[1:-1])[1:-1],
        lambda text: json.dumps(text)[1:-1].replace("/", "\\/").replace("&", "\\u0026"),
        lambda text: repr(text)[1:-1],
        lambda text: quote(quote(text)),
        html.escape,
    ],
)
async def test_a_secret_is_struck_however_it_is_escaped(escape):
    header, query = 'one"two\\three/four&five', "sé'same 😀/open"
    said = f"{escape(header)} or {escape(query)}"
    assert await quoted(said, headers={"x-pin": header}, query={"k": query}) == "[key] or [key]"


@pytest.mark.parametrize(
    ("settings", "part"),
    [
        ({"headers": {"cookie": "a=1; sid=c00kie=value; b=2"}}, "c00kie=value"),
        ({"headers": {"cookie": 'sid="c00kie%3Avalue"'}}, "c00kie:value"),
        ({"auth": httpx.BasicAuth("ann", "open:sesame")}, "open:sesame"),
        ({"auth": httpx.BasicAuth("ann", "hunter2")}, "hunter2"),
        ({"auth": httpx.BasicAuth("key-as-the-user", "")}, "key-as-the-user"),
        ({"headers": {"authorization": "Basic not-base-64"}}, "not-base-64"),
    ],
)
async def test_a_part_of_a_header_is_struck(settings, part):
    assert await quoted(part, **settings) == "[key]"


async def test_a_value_too_small_to_be_a_secret_is_left_in_a_message():
    said = "messages.1: stream must be true on v2, unlike in production"
    headers = {"x-a": "1", "x-b": "true", "x-c": "on", "x-d": "v2", "x-e": "prod"}
    assert await quoted(said, headers=headers) == said


@pytest.mark.parametrize("auth", [None, httpx.BasicAuth("user", "password")])
async def test_a_redirect_leaves_no_secret_in_a_log(caplog, auth):
    def redirect(request):
        return raw("", status=307, headers={"location": f"/moved{request.path}"})

    caplog.set_level(logging.DEBUG)
    with ScriptedModel(respond=redirect) as scripted:
        reply = await ask(scripted.model(query={"key": "secret query/1"}, auth=auth))
    # Only httpx's own transport logs, and only a request with `auth` takes that.
    assert ("/moved/v1/chat/completions?key=[key]" in caplog.text) == bool(auth)
    assert "secret" not in caplog.text + reply.failure.message


async def test_each_turn_gets_its_own_credentials_over_the_agents(tmp_path):
    def token_of(tenant):
        return lambda: f"token-{tenant}"

    with ScriptedModel(respond=lambda _: "Hello.") as scripted:
        agent = Agent("desk", model=scripted.model(api_key="ours", headers={"x-team": "ml"}))
        async with Runtime(agent, store=tmp_path, local=True) as runtime:
            own = [Model("other", api_key=token_of(tenant)) for tenant in "ab"]
            for model in (*own, Model("other", headers={"x-user": "7"})):
                await (await runtime.session(agent, "one").send("Hi", model=model)).wait()
    sent = [(each.headers["authorization"], each.headers["x-team"]) for each in scripted.requests]
    assert sent == [(f"Bearer {key}", "ml") for key in ("token-a", "token-b", "ours")]
    assert scripted.requests[2].headers["x-user"] == "7"


async def test_a_turn_on_the_agents_own_credentials_outlives_a_restart(tmp_path):
    with ScriptedModel(raw([threading.Event()]), "Hello.") as scripted:

        def agent():
            return Agent("desk", model=scripted.model(api_key=lambda: "token", headers={"x": "y"}))

        async with Runtime(first := agent(), store=tmp_path, local=True) as runtime:
            warmer = replace(first.model, temperature=1)
            turn = await runtime.session("desk", "one").send("Hi", model=warmer)
            await until(lambda: scripted.requests)
        async with Runtime(agent(), store=tmp_path, local=True) as runtime:
            state = await runtime.session("desk", "one").turn(turn.id).wait(timeout=60)
    assert (state.output, scripted.requests[1].headers["authorization"]) == (
        "Hello.",
        "Bearer token",
    )


@pytest.fixture
def authority(tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    connections._ssl_context.cache_clear()
    yield authority
    connections._ssl_context.cache_clear()


@pytest.fixture
def mutual_tls(authority):
    """A model that answers with the name in its client's certificate."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            name = self.connection.getpeercert()["subjectAltName"][0][1]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(sse(chunk("stop", content=name)).encode())

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.configure_trust(context)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


async def test_a_client_certificate_is_presented_and_can_be_renewed(
    authority, mutual_tls, tmp_path
):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    model = Model("m", base_url=mutual_tls, client_cert=(certificate, key))
    for name in ("first.example", "second.example"):
        issued = authority.issue_cert(name)
        issued.cert_chain_pems[0].write_to_path(certificate)
        issued.private_key_pem.write_to_path(key)
        assert (await ask(model)).text == name
    assert (await ask(Model("m", base_url=mutual_tls))).failure.reason == "transient"
