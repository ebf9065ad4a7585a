"""The routes over all agents and tenants, on which the console is built."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from rayagent import Agent, Client, Image, Quotas, RayAgentError, Runtime
from rayagent.core import durations
from rayagent.errors import ConfigError
from rayagent.handles import Session
from rayagent.serve import Grant
from rayagent.serve.access import Access
from rayagent.testing import ScriptedModel, http_error
from tests.fleet.support import respond, shop
from tests.serve.support import SESSIONS, S, refusal, serving_agents

STAFF = {"x-role": "staff"}
PNG = b"\x89PNG\r\n\x1a\n"


def authorize(request, agent, session, action):
    role, tenant = request.headers.get("x-role"), request.headers.get("x-tenant")
    if role == "staff":
        return Grant(all_tenants=True, by=request.headers.get("x-name"))
    if role == "split":
        return Grant(tenant={"shop": "acme", "desk": "globex"}[agent])
    return (
        not str(session).startswith(("hidden", "r-"))
        and (role == "operator" or action == "read")
        and Grant(tenant=tenant)
    )


def of(tenant, role="operator"):
    return {"x-tenant": tenant, "x-role": role}


@pytest.fixture
async def api(tmp_path):
    with ScriptedModel(respond=respond) as script:
        agents = [shop(script), shop(script, "desk")]
        options = {"access": Access(authorize), "quotas": Quotas(cost_per_day=1000)}
        async with serving_agents(tmp_path, script, agents, **options) as served:
            yield served


async def ask(api, id, text="Hello", tenant="acme", agent="shop"):
    session = Session(api.service, agent, id, tenant=tenant)
    await (await session.send(text)).wait(60)
    return session


async def got(api, path, headers=STAFF, **params):
    response = await api.http.get(path, headers=headers, params=params)
    assert response.is_success, response.text
    return response.json()


async def listed(api, headers=STAFF, **params):
    return [each["id"] for each in (await got(api, "/v1/sessions", headers, **params))["sessions"]]


async def test_a_listing_covers_what_the_caller_may_reach_and_no_more(api):
    await ask(api, "a")
    await ask(api, "b", "fail", "globex", "desk")
    await ask(api, "c", tenant=None)
    await ask(api, "d", agent="desk")
    await ask(api, "hidden")
    assert await listed(api) == ["hidden", "d", "c", "b", "a"]
    assert await listed(api, of("acme")) == ["d", "a"]
    assert await listed(api, {"x-role": "split"}) == ["hidden", "b", "a"]
    assert await listed(api, tenant="acme", agent="desk") == ["d"]
    page = await got(api, "/v1/sessions", limit=2)
    assert await listed(api, after=page["next"]) == ["c", "b", "a"]
    other = await api.http.get("/v1/sessions?tenant=globex", headers=of("acme"))
    assert refusal(other) == (403, "forbidden")


async def test_only_staff_name_a_tenant(api):
    await ask(api, "s", tenant="é/1")
    named = {"rayagent-tenant": "%C3%A9%2F1"}
    assert (await got(api, S, STAFF | named))["tenant"] == "é/1"
    assert refusal(await api.http.get(S, headers=STAFF)) == (404, "not_found")
    for headers in (of("acme"), {}):
        assert refusal(await api.http.get(S, headers=headers | named)) == (403, "forbidden")
    with pytest.raises(ConfigError, match="either"):
        Grant(tenant="acme", all_tenants=True)


async def test_the_overview_adds_up_and_leads_to_a_failure_that_a_later_turn_has_covered(api):
    api.script.add(http_error(401))
    await ask(api, "a")
    await ask(api, "a", "And now?")
    await ask(api, "b", tenant="globex", agent="desk")
    overview = await got(api, "/v1/overview")
    total = overview["total"]
    assert (total["turns"], total["failures"]) == (3, {"bad_key": 1})
    assert 0 < total["median_seconds"] <= total["p95_seconds"]
    for part in ("periods", "agents", "tenants"):
        assert sum(each["cost"] for each in overview[part]) == pytest.approx(total["cost"])
    used = {each["tenant"]: each["used"] for each in overview["quotas"]}
    assert used == pytest.approx({each["tenant"]: each["cost"] for each in overview["tenants"]})
    assert overview["pool"]["awake_sessions"] == 2

    own = await got(api, "/v1/overview", of("globex"))
    assert (own["total"]["turns"], own["pool"], len(own["quotas"])) == (1, None, 1)
    assert await listed(api, failure="bad_key") == ["a"]
    assert await listed(api, failure="bad") == []
    later = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    assert await listed(api, active_since=later) == []
    assert await listed(api, active_until=later) == ["b", "a"]


@pytest.mark.parametrize("seconds", [0.004, 0.3, 1, 47, 3600])
def test_a_quantile_is_within_a_tenth(seconds):
    counts = {durations.bucket(seconds): 90, durations.bucket(10 * seconds): 10}
    assert durations.quantile(counts, 0.5) == pytest.approx(seconds, rel=0.1)
    assert durations.quantile(counts, 0.95) == pytest.approx(10 * seconds, rel=0.1)


async def test_the_inbox_has_the_longest_wait_first_whatever_came_since(api):
    first = await ask(api, "z", "refund")
    await ask(api, "a", "refund", agent="desk")
    [before, _] = (await got(api, "/v1/inbox"))["items"]
    await first.send("Any news?")
    inbox = await got(api, "/v1/inbox", limit=1)
    assert (inbox["items"], inbox["more"], before["session"]["id"]) == ([before], True, "z")
    readers = (await got(api, "/v1/inbox", of("acme", "reader")))["items"]
    assert [before["may_answer"], *(each["may_answer"] for each in readers)] == [True, False, False]


@pytest.mark.parametrize("at_once", [False, True])
async def test_forks_get_one_verdict(api, at_once):
    source = await ask(api, "s", "ship")
    family = [source, await source.fork("f"), await source.fork("g")]
    [item] = (await got(api, "/v1/inbox"))["items"]
    assert [each["id"] for each in (item["session"], *item["also_in"])] == ["s", "f", "g"]

    async def settle(id, applied):
        headers = STAFF | {"rayagent-tenant": "acme", "x-name": id}
        path = f"{SESSIONS}/{id}/calls/{item['call_id']}/settlement"
        body = {"applied": applied, "everywhere": True}
        return (await api.http.post(path, json=body, headers=headers)).status_code

    if at_once:
        statuses = await asyncio.gather(settle("f", True), settle("g", False))
    else:
        await family[1].settle(item["call_id"], True, by="f")
        refused = await settle("g", False)
        assert len((await source.status()).unknown_effects) == 1
        statuses = [await settle("g", True), refused]
    assert sorted(statuses) == [200, 409]
    winner = (True, "f") if statuses[0] == 200 else (False, "g")
    for id in "sfg":
        [answer] = (await got(api, f"{SESSIONS}/{id}/answers", of("acme")))["answers"]
        assert (answer["answer"], answer["by"]) == winner


async def test_only_an_image_is_served_as_one(api):
    session = Session(api.service, "shop", "s", tenant="acme")
    await session.put_file("page.html", "<script></script>")
    await (await session.send(["Look.", Image(PNG, "image/svg+xml")])).wait(60)
    state = await api.service.stored_state(session._address)
    image = await api.http.get(f"{S}/images/{state.messages[0].images[0].blob}", headers=of("acme"))
    assert (image.content, image.headers["content-type"]) == (PNG, "image/png")
    for blob in (state.files["page.html"].blob, "..%2Fsnapshot.gz"):
        refused = await api.http.get(f"{S}/images/{blob}", headers=of("acme"))
        assert refusal(refused) == (404, "not_found")


async def test_a_batchs_scores_fall_into_ten_ranges(api, tmp_path):
    def grade(result):
        return {"a": 0.3, "b": 1.0}[result.id] - result.sample / 10

    rows = [{"id": id, "input": f"Row {id}"} for id in "ba"]
    agent = Agent("shop", model=api.script.model())
    async with Runtime(agent, store=tmp_path, local=True, sweep=False) as runtime:
        assert (
            len([e async for e in runtime.map(agent, rows, name="r", samples=2, score=grade)]) == 4
        )
    report = await got(api, "/v1/agents/shop/batches/r")
    assert [each["samples"] for each in report["scores"]] == [0, 0, 1, 1, 0, 0, 0, 0, 0, 2]
    assert [(each["title"], each["mean_score"]) for each in report["rows"]] == [
        ("Row a", pytest.approx(0.25)),
        ("Row b", pytest.approx(0.95)),
    ]
    assert (await got(api, "/v1/batches"))["batches"] == [report["batch"]]
    assert (await got(api, "/v1/batches", of("acme")))["batches"] == []
    assert (await got(api, "/v1/agents/shop/batches/r", {"x-role": "operator"}))["rows"] == []


async def test_a_client_names_a_tenant_if_it_is_staffs(api):
    await ask(api, "a", ["Hello", Image(PNG)], tenant="é/1")
    async with Client(api.url, headers=STAFF) as client:
        session = client.session("shop", "a", tenant="é/1")
        assert [each.type async for each in session.events(follow=False)][-1] == "turn.finished"
        [image] = (await session.messages())[0].images
        assert (await session.image(image.blob)).data == PNG
        assert await client.session("shop", "a").messages() == []
    async with Client(api.url, headers=of("acme")) as client:
        with pytest.raises(RayAgentError, match="not that tenant's"):
            await client.session("shop", "a", tenant="é/1").status()


@pytest.mark.parametrize("order", ["id", "recent"])
async def test_a_client_lists_and_counts_every_tenant_that_it_may_see(api, order):
    for tenant in (None, "acme", "globex"):
        await ask(api, "a", tenant=tenant)
    for headers, seen in [(STAFF, {None, "acme", "globex"}), (of("acme"), {"acme"})]:
        async with Client(api.url, headers=headers) as client:
            assert {each.tenant async for each in client.sessions(order=order)} == seen
            assert await client.count() == len(seen)

    found, params = [], {"all_tenants": True, "limit": 1, "order": order}
    for _ in range(3):
        page = await got(api, SESSIONS, **params)
        found, params["after"] = found + page["sessions"], page["next"]
    assert ({each["tenant"] for each in found}, page["next"]) == ({None, "acme", "globex"}, None)
    assert [each["tenant"] for each in (await got(api, SESSIONS))["sessions"]] == [None]
