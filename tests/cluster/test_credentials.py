"""Credentials that are code reach the workers, and keep their state there."""

import httpx

from rayagent import Agent, Model, Runtime, Scaling
from rayagent.testing import ScriptedModel, http_error
from tests.cluster.conftest import kill_actor
from tests.support.bank import script, use
from tests.support.waiting import until


async def test_a_rotating_token_and_an_auth_of_one_turn(shared_ray, tmp_path):
    fetches, valid = tmp_path / "fetches", ["secret-1"]

    # Local definitions, which like a script's cannot be imported by a worker.
    def fetch_token():
        with fetches.open("a") as file:
            file.write("+")
        return f"secret-{len(fetches.read_text())}"

    class Tenant(httpx.Auth):
        def auth_flow(self, request):
            request.headers["authorization"] = "Bearer secret-of-a-tenant"
            yield request

    def respond(request):
        token = request.headers["authorization"].removeprefix("Bearer ")
        return "Hello." if token in valid else http_error(401, f"{token} has expired.")

    with ScriptedModel(respond=respond) as scripted:
        limits = {"context_window": 9000, "max_output_tokens": 100}
        agent = Agent("desk", model=scripted.model(api_key=fetch_token, **limits))
        scaling = Scaling(spare_actors=0, calls_per_worker=10)
        async with Runtime(agent, store=tmp_path / "store", scaling=scaling) as runtime:

            async def ask(**options):
                return (
                    await (await runtime.session(agent, "s").send("Hi", **options)).wait()
                ).output

            assert ([await ask(), await ask()], fetches.read_text()) == (["Hello."] * 2, "+")
            valid[:] = ["secret-2"]
            assert (await ask(), fetches.read_text()) == ("Hello.", "++")
            valid[:] = ["secret-of-a-tenant"]
            assert await ask(model=Model("scripted", auth=Tenant())) == "Hello."
    stored = [path for path in (tmp_path / "store").rglob("*") if path.is_file()]
    assert not any(b"secret" in path.read_bytes() for path in stored)


async def test_a_tenants_secrets_outlive_its_actor(runtime, ledger):
    session = runtime.session("teller", "secretive", tenant="acme")
    steps = script(use("use_secret", key="first", gate="kill"), use("use_secret", key="second"))
    turn = await session.send(steps, metadata=ledger.metadata, secrets={"token": "planted-token"})
    await until(lambda: ledger.lines("secret"))
    await kill_actor(session)
    ledger.open("kill")
    assert (await turn.wait(120)).output == "sent [secret]|sent [secret]"
    seen = {(each["value"], each["tenant"]) for each in ledger.lines("secret")}
    assert seen == {("planted-token", "acme")}
    store = runtime._service.store
    assert not [key for key in await store.keys("tenants/") if b"planted" in await store.get(key)]
