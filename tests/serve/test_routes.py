from base64 import b64encode
from urllib.parse import quote

import pytest

from rayagent.testing import call, say
from tests.serve.support import SESSIONS, S, refusal, serving

PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)


async def test_a_turn_is_accepted_then_awaited(api, hold):
    api.script.add(say("One moment.", hold=hold))
    accepted = await api.http.post(f"{S}/turns", json={"input": "Hi"})
    assert (accepted.status_code, accepted.json()["status"]) == (202, "running")
    assert accepted.headers["location"] == f"{S}/turns/{accepted.json()['id']}"
    assert (await api.http.get(S)).json()["status"] == "running"

    hold.set()
    ended = (await api.http.get(accepted.headers["location"], params={"wait": True})).json()
    assert (ended["status"], ended["output"]) == ("completed", "One moment.")


async def test_an_idempotency_key_names_one_input(api):
    key = {"idempotency-key": "k1"}
    assert await api.turn("Hi", headers=key) == await api.turn("Hi", headers=key)
    assert len(api.script.requests) == 1
    other = await api.http.post(f"{S}/turns", json={"input": "Bye"}, headers=key)
    assert refusal(other) == (409, "request_conflict")


async def test_cancel_and_reject(api, hold):
    api.script.add(say("Slowly", hold=hold))
    turn = (await api.http.post(f"{S}/turns", json={"input": "Hi"})).headers["location"]
    busy = await api.http.post(f"{S}/turns", json={"input": "Me", "when_busy": "reject"})
    assert refusal(busy) == (409, "session_busy")
    cancelled = await api.http.post(f"{turn}/cancel?wait=true")
    assert (cancelled.status_code, cancelled.json()["status"]) == (200, "cancelled")


@pytest.mark.parametrize(("approve", "outcome"), [(True, "ok"), (False, "denied")])
async def test_a_decision(api, approve, outcome):
    api.script.add(call("refund", cents=5))
    turn = await api.turn()
    decision = f"{S}/calls/{turn['pending'][0]['call_id']}/decision"
    for _ in range(2):
        answered = await api.http.post(decision, json={"approve": approve, "by": "desk"})
        assert (answered.status_code, answered.json()["pending"]) == (200, [])
    contrary = await api.http.post(decision, json={"approve": not approve})
    assert refusal(contrary) == (409, "already_answered")

    await api.http.get(f"{S}/turns/{turn['id']}?wait=true")
    events = {event["type"]: event for event in await api.history()}
    assert (events["input.received"]["by"], events["tool.finished"]["outcome"]) == ("desk", outcome)


async def test_a_client_side_result(api):
    api.script.add(call("ask", question="Size?"))
    turn = await api.turn()
    path = f"{S}/calls/{turn['pending'][0]['call_id']}/result"
    assert (await api.http.post(path, json={"result": {"size": 9}})).status_code == 200
    await api.http.get(f"{S}/turns/{turn['id']}?wait=true")
    assert api.script.requests[-1].messages[-1]["content"] == '{"size":9}'


async def test_a_settlement(api):
    api.script.add(call("ship"))
    await api.turn()
    [effect] = (await api.http.get(S)).json()["unknown_effects"]
    path = f"{S}/calls/{effect['call_id']}/settlement"
    assert (await api.http.post(path, json={"applied": True})).json()["unknown_effects"] == []


async def test_images_reach_the_model(api):
    data = b64encode(PNG).decode()
    await api.turn(["What is it?", {"data": data}, {"url": "https://example.com/a.png"}])
    parts = api.script.requests[0].messages[-1]["content"]
    urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
    assert urls == [f"data:image/png;base64,{data}", "https://example.com/a.png"]


async def test_a_file_is_a_download_and_never_a_page(api):
    api.script.add(call("catalogue"))
    await api.turn()
    address = next(iter(api.service.hosting._awake()))
    [path] = (await api.service._journal(address).load()).state.files
    for spelling in (path, quote(path, safe="")):
        file = await api.http.get(f"{S}/files/{spelling}")
        assert file.text == "<script>" + "item " * 20_000
    assert file.headers["content-type"] == "application/octet-stream"
    assert file.headers["x-content-type-options"] == "nosniff"
    assert refusal(await api.http.get(f"{S}/files/..%2Fsnapshot.gz")) == (400, "invalid_input")


async def test_compaction(api):
    for number in range(4):
        await api.turn(f"Question {number}. " * 200)
    compacted = await api.http.post(f"{S}/compact?wait=true")
    assert (compacted.status_code, compacted.json()["status"]) == (200, "completed")
    assert "context.compacted" in [event["type"] for event in await api.history()]


async def test_deletion(api):
    await api.turn()
    for _ in range(2):
        assert (await api.http.delete(S)).status_code == 204
    assert refusal(await api.http.get(S)) == (404, "not_found")
    assert (await api.http.get(SESSIONS)).json() == {"sessions": [], "next": None}


async def test_what_does_not_exist_is_404_and_is_not_woken(api):
    for path in ("", "/messages", "/events", "/turns/t1-1", "/turns/x/events", "/files/a"):
        assert refusal(await api.http.get(S + path)) == (404, "not_found"), path
    assert refusal(await api.http.post(f"{S}/compact")) == (404, "not_found")
    assert not api.service.hosting._awake()
    assert await api.service.store.keys("sessions/") == []

    assert refusal(await api.http.get("/v1/agents/nobody/sessions")) == (404, "not_found")
    assert refusal(await api.http.get("/v2")) == (404, "not_found")
    assert refusal(await api.http.put(S)) == (405, "method_not_allowed")


async def test_any_session_id_works_when_percent_encoded(api):
    ids = ["a/b", "a%2Fb", "a/turns", "../../x", "会话 ü?#", "a+b", "A/B", "x" * 512]
    for id in ids:
        path = f"{SESSIONS}/{quote(id, safe='')}"
        await api.turn(id, path)
        assert (await api.http.get(path)).json()["id"] == id
        messages = (await api.http.get(f"{path}/messages")).json()["messages"]
        assert [each["content"] for each in messages] == [id, "Hello there."]
    assert (await api.turn(session="/v1/agents/back%20office/sessions/1"))["status"] == "completed"


async def pages(http, path, field, limit):
    found, params = [], {"limit": limit}
    while True:
        page = (await http.get(path, params=params)).json()
        found.append(page[field])
        if page["next"] is None:
            return found
        params["after"] = page["next"]


async def test_paging(api):
    for number in range(5):
        await api.turn(str(number))
        await api.turn(session=f"{SESSIONS}/n{number}")

    messages = await pages(api.http, f"{S}/messages", "messages", 4)
    assert [[each["content"] for each in page[::2]] for page in messages] == [
        ["0", "1"],
        ["2", "3"],
        ["4"],
    ]
    sessions = await pages(api.http, SESSIONS, "sessions", 4)
    assert [[each["id"] for each in page] for page in sessions] == [
        ["n0", "n1", "n2", "n3"],
        ["n4", "s"],
    ]
    agents = await pages(api.http, "/v1/agents", "agents", 1)
    assert [[each["name"] for each in page] for page in agents] == [["back office"], ["shop"]]


async def test_a_broken_store_is_not_ready(tmp_path):
    async with serving(tmp_path / "store") as api:
        assert (await api.http.get("/readyz")).json() == {"status": "ok"}
        (tmp_path / "store").rmdir()
        (tmp_path / "store").symlink_to("store")
        assert refusal(await api.http.get("/readyz")) == (503, "store_unavailable")
        assert (await api.http.get("/healthz")).status_code == 200
