"""Token ids, from a server's reply to a trainer's input."""

import json
from contextlib import AsyncExitStack
from pathlib import Path

import httpx
import pytest

from rayagent import Agent, Client, ConfigError, Conflict, Model, Runtime, Session, tool
from rayagent.batches import to_skyrl, to_verl
from rayagent.testing import cut, http_error
from tests.batches.token_server import END, TokenServer, counting_to, recorded
from tests.serve.support import serving


@tool(effect="read")
def count(number: int) -> int:
    """Give the next number."""
    return number + 1


@pytest.fixture
async def start(tmp_path):
    async with AsyncExitStack() as stack:

        async def start(answer, flavour="vllm", agent=None, **settings):
            server = stack.enter_context(TokenServer(answer, flavour).running())
            model = server.model(**{"record_tokens": True} | settings)
            desk = Agent("desk", model=model, tools=[count], instructions="Count.", **agent or {})
            runtime = await stack.enter_async_context(Runtime(desk, store=tmp_path, local=True))
            return server, runtime, runtime.session(desk, "s")

        yield start


async def ask(session, text="Go."):
    return await (await session.send(text)).wait()


@pytest.mark.parametrize("stream", [None, True])
@pytest.mark.parametrize("flavour", ["vllm", "sglang"])
async def test_every_step_has_the_ids_that_were_served(start, flavour, stream):
    server, _, session = await start(counting_to(2), flavour, {"version": "a1"}, stream=stream)
    assert [(await ask(session)).output for _ in range(2)] == ["Counted 2."] * 2
    trajectory = await session.trajectory()
    assert recorded(trajectory) == [each[1:] for each in server.served]
    assert {each[0]["stream"] for each in server.served} == {bool(stream)}
    version = "a1" if flavour == "vllm" else "from the server"
    assert {(each.model, each.version) for each in trajectory.steps} == {("scripted", version)}
    [segment] = trajectory.segments
    assert segment.prompt_ids + segment.response_ids == [
        *server.served[-1][1],
        *server.served[-1][2],
    ]
    sampled = [
        id for id, is_own in zip(segment.response_ids, segment.loss_mask, strict=True) if is_own
    ]
    assert sampled == [id for each in server.served for id in each[2]]


async def test_storage_grows_with_the_new_ids_also_where_a_template_drops_reasoning(
    start, tmp_path
):
    _, _, session = await start(lambda _: {"content": "Yes.", "reasoning_content": "Hm."})
    for _ in range(30):
        await ask(session, "x" * 200)
    entries = [json.loads(each.read_bytes()) for each in sorted(tmp_path.rglob("journal/*/*"))]
    kept = [
        one["for_training"] for e in entries for one in e["milestones"] if "for_training" in one
    ]
    assert {len(each["tokens"]["prompt"]) for each in kept[1:]} == {5 + 207 + 11}
    assert ["offered" in each for each in kept] == [True] + [False] * 29
    trajectory = await session.trajectory()
    assert [each.reason for each in trajectory.segments] == ["start"] + ["prompt_changed"] * 29
    assert trajectory.messages[-1] == {
        "role": "assistant",
        "content": "Yes.",
        "reasoning_content": "Hm.",
    }


async def test_a_summary_begins_a_segment_and_is_no_step(start):
    server, _, session = await start(lambda _: {"content": "Yes."})
    for _ in range(3):
        await ask(session, "x" * 4000)
    await session.compact()
    await ask(session)
    trajectory = await session.trajectory()
    assert [each.reason for each in trajectory.segments] == ["start", "compaction"]
    assert recorded(trajectory) == [each[1:] for each in server.served if each[0].get("logprobs")]
    assert len(trajectory.steps) == 4 and len(trajectory.messages) == 1 + 8


async def test_an_attempt_that_broke_off_leaves_nothing(start):
    steps = [cut("Half a "), {"content": "Whole."}]
    server, _, session = await start(lambda _: steps.pop(0), stream=True)
    assert (await ask(session)).output == "Whole."
    assert recorded(await session.trajectory()) == [server.served[0][1:]]
    assert b"Half" not in bytes(each for each in server.served[0][1] if each != END)


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda events: events[0]["choices"][0].pop("token_ids"), "gave 1 ids of the reply for 5"),
        (lambda events: events[0].pop("prompt_token_ids"), "gave 0 ids of the prompt for 36"),
        (lambda events: events[1]["choices"][0].pop("logprobs"), "gave 4 logprobs for 5"),
        (lambda events: events[-1].pop("usage"), "gave 5 ids of the reply for 0"),
    ],
)
async def test_missing_ids_fail_the_turn(start, spoil, said):
    server, _, session = await start(lambda _: {"content": "Yes."}, stream=True)
    server.spoil = spoil
    error = (await ask(session)).error
    assert error.code == "missing_tokens" and said in error.message
    assert (len(server.requests), (await session.trajectory()).steps) == (1, [])


async def test_a_refusal_to_give_them_is_not_taken_for_one_of_a_tool(start):
    refusal = http_error(400, "logprobs is not supported with tools + stream")
    server, _, session = await start(lambda _: refusal, stream=True)
    assert "Leave stream=True out" in (await ask(session)).error.message
    assert len(server.requests) == 1


async def test_a_reply_can_come_whole_without_its_ids(start):
    server, _, session = await start(counting_to(1), record_tokens=False, stream=False)
    assert (await ask(session)).output == "Counted 1."
    assert {"logprobs", "stream_options"}.isdisjoint(server.served[0][0])
    assert recorded(await session.trajectory()) == [(None, None, None)] * 2


def test_settings_that_cannot_record_are_refused():
    with pytest.raises(ConfigError, match="only with protocol='chat'"):
        Model("m", base_url="http://localhost/v1", protocol="messages", record_tokens=True)
    model = Model("m", base_url="http://localhost/v1", record_tokens=True)
    with pytest.raises(ConfigError, match="would keep the text"):
        Runtime(Agent("a", model=model, after_reply=lambda ctx, text: None), local=True)


async def test_the_export_has_what_trainers_take(start):
    server, runtime, _ = await start(counting_to(1), version="7")
    rows = [{"id": "q", "input": "Go.", "metadata": {"k": 1}}]
    results = [
        each
        async for each in runtime.map("desk", rows, name="b", samples=2, score=lambda r: r.sample)
    ]
    records = [each async for each in runtime.export("b", format="tokens")]
    assert {(e["id"], e["sample"], e["reward"]) for e in records} == {("q", 0, 0), ("q", 1, 1)}
    assert len({each["group"] for each in records}) == 1 and records[0]["versions"] == ["7", "7"]
    published = json.loads(Path(__file__).with_name("trainers.json").read_text())
    for name, made in (("verl", to_verl(records[0])), ("skyrl", to_skyrl(records, lambda *id: id))):
        assert set(published[name]["required"]) <= set(made) <= set(published[name]["fields"])
    assert to_skyrl(records[::-1]) == to_skyrl(records) and to_skyrl(records)["rewards"] == [0, 1]
    _, prompt, reply, _ = server.served[-1]
    assert to_verl(records[0])["prompt_ids"] + to_verl(records[0])["response_ids"] == prompt + reply

    chats = [each async for each in runtime.export("b")]
    sent = server.served[-1][0]
    assert chats[0]["messages"] == [
        *sent["messages"],
        {"role": "assistant", "content": "Counted 1."},
    ]
    assert (chats[0]["tools"], chats[0]["metadata"]) == (sent["tools"], {"k": 1})
    assert {each["session"]: each["score"] for each in chats} == {
        e.session: e.score for e in results
    }


async def test_an_export_of_tokens_has_no_gap(start):
    _, runtime, _ = await start(counting_to(0), record_tokens=False)
    await anext(runtime.map("desk", ["Go."], name="b"))
    with pytest.raises(Conflict, match="with no token ids"):
        await anext(aiter(runtime.export("b", format="tokens")))


async def test_a_client_gets_the_same_trajectory(start, tmp_path, monkeypatch):
    monkeypatch.delenv("RAYAGENT_API_KEY", raising=False)
    server, _, _ = await start(counting_to(0))
    async with serving(tmp_path / "served") as api, Client(api.url) as client:
        own = Session(api.service, "shop", "s")
        await (await own.send("Go.", model=server.model(record_tokens=True))).wait()
        assert recorded(await client.session("shop", "s").trajectory()) == [server.served[0][1:]]


@pytest.mark.llama
async def test_on_llama_cpp_the_ids_decode_to_the_prompt_and_the_reply(llama, tmp_path):
    @tool(effect="read")
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    model = Model("tiny", base_url=llama, record_tokens=True, max_output_tokens=60)
    agent = Agent("desk", model=model, tools=[add])
    async with Runtime(agent, store=tmp_path, local=True) as runtime:
        turn = await ask(session := runtime.session(agent, "s"), "Use add to compute 17 plus 25.")
        trajectory = await session.trajectory()
    assert turn.status == "completed", turn.error

    def post(route, **body):
        return httpx.post(llama.replace("v1", route), json=body, trust_env=False).json()

    first, last = trajectory.steps
    for step, messages in ((first, trajectory.messages[:1]), (last, trajectory.messages[:3])):
        prompt = post("apply-template", messages=messages, tools=trajectory.tools)["prompt"]
        assert post("detokenize", tokens=step.prompt_token_ids)["content"] == prompt
        assert len(step.logprobs) == len(step.token_ids) and max(step.logprobs) <= 0
    assert '"name": "add"' in post("detokenize", tokens=first.token_ids)["content"]
    assert post("detokenize", tokens=last.token_ids)["content"] == f"{turn.output}<|im_end|>"
