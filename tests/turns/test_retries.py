"""The six reasons for which a model is asked again, and the failures for which it is not."""

import itertools
import json

import pytest

from rayagent import Limits, Usage, tool
from rayagent.core.rules import attempts, turns
from rayagent.testing import (
    call,
    cut,
    http_error,
    overflow,
    raw,
    say,
    server_tool_timeout,
    silence,
    stall,
    truncated,
)
from tests.models.test_wire_cases import CASES
from tests.turns.support import is_summary

KEY = "sk-a-very-secret-key"
# A healthy attempt has to beat this timeout too, so only tests about silence set it.
SOON = Limits(first_token_timeout=1)


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(attempts, "_RETRY_PAUSE", 0.001)


@tool(effect="read")
def look() -> str:
    return "seen"


async def retries(rig):
    events = await rig.events("model.retrying")
    return [(event.reason, event.attempt, event.discarded) for event in events]


def routes(rig):
    return [request.headers["x-session-id"] for request in rig.requests]


async def test_silence_gets_the_same_request_again(start, monkeypatch):
    monkeypatch.undo()
    rig = await start(silence(), "Hello.", limits=SOON)
    assert (await rig.ask()).output == "Hello."
    first, second = rig.requests
    assert (first.body, first.abandoned) == (second.body, True)
    assert await retries(rig) == [("first_token_timeout", 2, False)]
    assert (await rig.events("model.retrying"))[0].delay == 0.25
    assert await rig.history() == [("user", "Go."), ("assistant", "Hello.")]


async def test_silence_is_not_retried_without_time_for_it(start):
    rig = await start(silence(), limits=Limits(first_token_timeout=1, turn_timeout=1.99))
    error = (await rig.ask()).error
    assert (error.code, len(rig.requests)) == ("first_token_timeout", 1)
    assert "turn_timeout" in error.message


@pytest.mark.parametrize(
    ("step", "reason"), [(stall("One, "), "stalled"), (cut("One, "), "transient")]
)
async def test_text_that_was_shown_stands_and_is_continued(start, step, reason):
    rig = await start(step, "two.", limits=Limits(stall_timeout=0.5))
    assert (await rig.ask()).output == "One, two."
    assert rig.sent()[:2] == [("user", "Go."), ("assistant", "One, ")]
    assert "Continue" in rig.last_words()
    assert await retries(rig) == [(reason, 2, False)]
    assert await rig.history() == [("user", "Go."), ("assistant", "One, "), ("assistant", "two.")]
    assert len(set(routes(rig))) == 1


async def test_a_partial_call_is_dropped(start):
    fragment = {"index": 0, "id": "c", "function": {"name": "look", "arguments": "{}"}}
    chunk = {"choices": [{"index": 0, "delta": {"tool_calls": [fragment]}}]}
    rig = await start(raw(f"data: {json.dumps(chunk)}\n\n"), "Done.", tools=[look])
    assert (await rig.ask()).output == "Done."
    assert (await rig.results(), rig.sent()) == ([], [("user", "Go.")])


async def test_retry_after_is_obeyed_and_shown(start):
    rig = await start(http_error(429, retry_after=0.2), http_error(503, retry_after=300))
    turn = await rig.session.send("Go.")
    await rig.until_event("model.retrying", 2)
    first, second = await rig.events("model.retrying")
    assert (first.delay, second.delay) == (0.2, 300)
    assert (second.at - first.at).total_seconds() >= 0.199
    await rig.crash()
    await rig.until_event("session.recovered")
    retry = (await rig.session.turn(turn.id).state()).retry
    assert (retry.reason, retry.attempt, len(rig.requests)) == ("transient", 3, 2)
    assert (retry.not_before - second.at).total_seconds() == pytest.approx(300)


async def test_a_retry_after_beyond_the_turns_time_fails_at_once(start):
    rig = await start(http_error(429, retry_after=3600))
    error = (await rig.ask()).error
    assert error.code == "rate_limited"
    assert "3600 s" in error.message


async def test_backoff_grows_with_jitter(start, monkeypatch):
    monkeypatch.setattr(attempts, "_RETRY_PAUSE", 0.008)
    rig = await start(*[http_error(500)] * 4, "Done.")
    await rig.ask()
    delays = [event.delay for event in await rig.events("model.retrying")]
    assert len(delays) == 4
    assert all(0.008 * 2**n <= delay <= 0.016 * 2**n for n, delay in enumerate(delays))


async def test_a_retry_that_falls_due_while_the_rules_are_asked_is_not_missed(start, monkeypatch):
    advance = turns.advance

    def slow_advance(ctx):
        milestones, turn = advance(ctx), ctx.state.turn
        if turn and turn.step.retry and not turn.attempt and not milestones:
            turn.step.retry.not_before = ctx.now  # As if the clock had reached it just now.
        return milestones

    monkeypatch.setattr(turns, "advance", slow_advance)
    rig = await start(http_error(429, retry_after=100), "Done.")
    assert (await rig.ask()).output == "Done."


async def test_a_server_tool_timeout_resets_the_provider_session(start):
    rig = await start("Hello.", server_tool_timeout("Searching"), "Found.", "Bye.")
    await rig.ask()
    assert (await rig.ask("Search.")).output == "Found."
    await rig.restart()
    await rig.ask()
    old, failed, new, later = routes(rig)
    assert old == failed != new == later
    assert rig.requests[1].body == rig.requests[2].body
    assert await retries(rig) == [("server_tool_timeout", 2, True)]
    assert b"Searching" not in rig.stored()


async def test_the_provider_session_is_also_reset_after_the_last_attempt(start):
    rig = await start(server_tool_timeout("a"), server_tool_timeout("b"))
    assert (await rig.ask()).output == ""
    await rig.crash()
    await rig.assert_usable()
    assert len(set(routes(rig))) == 3


async def test_an_overflow_is_compacted_once_a_step(start):
    rig = await start("Noted.", overflow(), "They said a lot.", "Fits now.")
    await rig.ask("word " * 500)
    assert (await rig.ask("More.")).output == "Fits now."
    assert list(map(is_summary, rig.requests)) == [False, False, True, False]
    assert await retries(rig) == [("context_overflow", 2, True)]
    assert "They said a lot." in rig.sent()[0][1]

    rig.scripted.add(overflow(), "Shorter.", overflow())
    error = (await rig.ask("Again.")).error
    assert (error.code, len(rig.requests)) == ("context_overflow", 7)
    await rig.assert_usable()


async def test_a_cut_call_never_runs_and_only_the_next_request_has_a_notice(start, ledger):
    write = tool(lambda text="": ledger.append(text), name="write")
    cut_short = truncated("Writing. ", call("write", text="a long essay"))
    rig = await start(cut_short, call("write", text="short"), "Done.", tools=[write])
    assert (await rig.ask()).output == "Writing. \n\nDone."
    assert ledger == ["short"]
    assert [b"smaller parts" in request.body for request in rig.requests] == [False, True, False]
    assert await retries(rig) == [("truncated", 2, False)]
    assert b"a lo" not in rig.stored()


async def test_effort_drops_for_one_request_when_nothing_came_out(start):
    steps = truncated(), call("look"), truncated(), "Done."
    rig = await start(*steps, tools=[look], model={"reasoning_effort": "high"})
    await rig.ask()
    efforts = [request.json["reasoning_effort"] for request in rig.requests]
    assert efforts == ["high", "medium", "high", "high"]


async def test_cut_text_is_an_answer(start):
    rig = await start(truncated("It began well"))
    state = await rig.ask()
    assert (state.status, state.stop_reason) == ("completed", "truncated")
    assert (state.output, len(rig.requests)) == ("It began well", 1)


async def test_the_truncation_budget_is_for_the_whole_turn(start):
    rig = await start(*[truncated(), call("look")] * 2, truncated(), tools=[look])
    assert (await rig.ask()).error.code == "truncated"


@pytest.mark.parametrize(
    ("step", "limits", "code", "made", "setting", "output"),
    [
        (silence(), {"first_token_timeout": 0.1}, "first_token_timeout", 2, "first_token", ""),
        (stall("a "), {"stall_timeout": 0.1}, "stalled", 2, "stall", "a a "),
        (http_error(503), {}, "transient", 5, "transient", ""),
        (server_tool_timeout("a"), {}, "server_tool_timeout", 2, "server_tool", ""),
        (truncated(), {}, "truncated", 3, "truncation", ""),
    ],
)
async def test_a_spent_budget_says_what_helps(start, step, limits, code, made, setting, output):
    rig = await start(respond=lambda r: "Still here." if b"there?" in r.body else step)
    state = await rig.ask(limits=Limits(**limits))
    assert (state.status, state.error.code, state.output) == ("failed", code, output)
    assert state.error.details["attempts"] == len(await rig.events("model.started")) == made
    for part in ("scripted", f"Limits({setting}_attempts=)", "is kept"):
        assert part in state.error.message
    assert [attempt for _, attempt, _ in await retries(rig)] == list(range(2, made + 1))
    assert (await rig.ask("Are you there?")).output == "Still here."


async def test_budgets_are_separate_and_start_again_after_a_reply(start):
    faults = http_error(500), server_tool_timeout()
    limits = Limits(transient_attempts=2, max_steps=2)
    rig = await start(*faults, call("look"), *faults, "Done.", tools=[look], limits=limits)
    state = await rig.ask()
    assert (state.output, state.stop_reason) == ("Done.", "answer")


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (cut("a "), "connection_lost"),
        (server_tool_timeout(), "server_tool_timeout"),
        (truncated(), "truncated"),
    ],
)
async def test_a_crash_changes_no_request_and_refills_no_budget(start, fault, code):
    limits = Limits(transient_attempts=2, truncation_attempts=2)
    rig = await start(fault, silence(), fault, limits=limits, model={"reasoning_effort": "high"})
    turn = await rig.session.send("Go.")
    await rig.until_requests(2)
    await rig.crash()
    assert (await rig.rest(turn)).error.code == code
    _, before, after = rig.requests
    assert (before.body, routes(rig)[1]) == (after.body, routes(rig)[2])


async def test_text_in_flight_at_a_crash_is_discarded(start):
    rig = await start(stall("Lost"), "Whole.")
    turn = await rig.session.send("Go.")
    await rig.until_shown("Lost")
    await rig.crash()
    assert (await rig.rest(turn)).output == "Whole."
    assert await retries(rig) == [("crash", 2, True)]


async def test_usage_includes_failed_attempts(start):
    rig = await start(
        say(finish="length", usage=Usage(10, 5, reasoning_tokens=5)),
        say("Done.", usage=Usage(20, 2, cached_tokens=10)),
        say("Again.", usage=Usage(100, 1)),
    )
    assert (await rig.ask()).usage == Usage(30, 7, 10, 5)
    await rig.restart()
    assert (await rig.ask()).usage == Usage(100, 1)
    assert (await rig.session.status()).usage == Usage(130, 8, 10, 5)


@pytest.mark.parametrize(
    ("step", "code", "made"),
    [
        (http_error(401, f"Incorrect key {KEY}."), "bad_key", 1),
        (http_error(402, "Out of credit."), "quota_exceeded", 1),
        (http_error(400, f"Bad field near {KEY}."), "bad_request", 1),
        (http_error(400, "Corrupted thought signature."), "bad_signature", 1),
        (raw("<html>Welcome</html>", headers={"content-type": "text/html"}), "bad_endpoint", 1),
        (raw(f"<html><title>{KEY}</title></html>", status=502), "transient", 5),
        (raw(f'data: {{"choices": [{KEY}\n\n'), "malformed_reply", 5),
        (
            raw(itertools.chain([b"data: "], itertools.repeat(b"x" * (1 << 20)))),
            "reply_too_large",
            1,
        ),
    ],
)
async def test_a_bad_reply_is_named_shows_no_key_and_leaves_the_session_usable(
    start, step, code, made
):
    rig = await start(*[step] * made, model={"api_key": KEY})
    state = await rig.ask()
    assert (state.status, state.error.code, len(rig.requests)) == ("failed", code, made)
    assert KEY not in repr(await rig.events())
    assert KEY.encode() not in rig.stored()
    await rig.assert_usable()


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
async def test_a_wire_case_as_a_whole_turn(start, path):
    case, ran = json.loads(path.read_bytes()), []
    expect = case["expect"]

    def add(a: int, b: int) -> int:
        ran.append({"name": "add", "arguments": {"a": a, "b": b}})
        return a + b

    def now() -> str:
        ran.append({"name": "now", "arguments": {}})
        return "noon"

    rig = await start(*(raw(**response) for response in case["responses"]), tools=[add, now])
    state = await rig.ask()
    assert (state.status, state.output) == (expect["status"], expect.get("text", ""))
    assert (ran, len(rig.requests)) == (expect["calls"], expect["requests"])
    assert all(text.encode() in rig.requests[-1].body for text in expect["echo"])


@pytest.mark.parametrize("refusals", [1, 2])
async def test_a_refused_signature_is_left_out_of_one_retry(start, refusals):
    signed = {"id": "c1", "function": {"name": "absent", "arguments": "{}"}}
    signed["extra_content"] = {"google": {"thought_signature": "c2lnbmVk"}}
    choice = {"delta": {"tool_calls": [signed]}, "finish_reason": "tool_calls"}
    rig = await start(
        raw(f"data: {json.dumps({'choices': [choice]})}\n\n"),
        *[http_error(400, "Corrupted thought signature.")] * refusals,
        "Fine.",
    )
    state = await rig.ask()
    assert (state.error.code if state.error else state.output) == ["Fine.", "bad_signature"][
        refusals - 1
    ]
    assert [b"c2lnbmVk" in request.body for request in rig.requests] == [False, True, False]
    assert [event.reason for event in await rig.events("model.retrying")] == ["refused"]
