"""One item that a provider refuses fails no later turn, and nothing else is given up with it."""

import json
import re
import threading
from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from rayagent import Image, Limits, tool
from rayagent.testing import call, http_error, overflow, say
from tests.models.support import PROTOCOLS
from tests.support.waiting import until
from tests.turns.support import PICTURE, is_summary

LINK = Image(url="https://files.example/lamp.png?expires=60")
HUGE = Image(b"\x89PNG" + b"\xff" * 300)
HUGE_AS_SENT = b"////////"


def refusing(marker, error, *steps):
    """A provider that answers unless the request holds the marker."""
    script = iter(steps)
    return lambda request: error if marker in request.body else next(script, "Fine.")


async def retries(rig):
    return [(event.reason, event.message) for event in await rig.events("model.retrying")]


async def assert_mended_for_good(rig):
    """After a crash too, a plain turn takes one request."""
    await rig.crash()
    before = len(rig.requests)
    assert (await rig.ask("When are you open?")).output == "Fine."
    assert len(rig.requests) == before + 1


async def assert_nothing_is_left_out(rig):
    """The next request has all that the session's first one had."""
    await assert_mended_for_good(rig)
    first, last = rig.requests[0], rig.requests[-1]
    assert (b"lamp.png" in last.body, b"left out" in last.body) == (True, False)
    assert offered(last) == offered(first)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    "error",
    [
        http_error(400, "Timeout while downloading https://files.example/lamp.png."),
        http_error(400, "Unable to download the file. Please verify the URL and try again."),
        http_error(400, "Something about this request is wrong."),
    ],
)
async def test_a_link_that_has_expired(start, protocol, error):
    respond = refusing(b"lamp.png", error)
    rig = await start("A lamp.", respond=respond, model={"protocol": protocol})
    await rig.ask(["What is this?", LINK])
    assert (await rig.ask(["And this?", PICTURE])).output == "Fine."

    assert b"An image is left out here" in rig.requests[-1].body
    assert b"iVBOR" in rig.requests[-1].body, "The good image is still there."
    reason, message = (await retries(rig))[-1]
    assert (reason, "has a note in place of 1 image." in message) == ("refused", True)
    assert (await rig.session.messages())[0].images[0].url == LINK.url
    await assert_mended_for_good(rig)


@pytest.mark.parametrize(
    "error",
    [
        http_error(400, "messages.2.content.1.image.source.base64: image exceeds 5 MB maximum"),
        http_error(413, "Request exceeds the maximum allowed number of bytes."),
        http_error(404, "No endpoints found that support image input"),
        http_error(422, "Input should be a valid image."),
        http_error(422, "Unprocessable."),
        http_error(400, "The image does not match the schema of a content part."),
    ],
)
@pytest.mark.parametrize("from_a_tool", [False, True])
async def test_an_image_that_cannot_be_taken(start, error, from_a_tool):
    shots = tool(lambda: [PICTURE, HUGE], name="shots", effect="read")
    respond = refusing(HUGE_AS_SENT, error, *[call("shots")] * from_a_tool)
    rig = await start("Hello.", respond=respond, tools=[shots, count])
    await rig.ask("Hello.")
    assert (await rig.ask("Look." if from_a_tool else [PICTURE, HUGE])).output == "Fine."
    assert rig.requests[-1].body.count(b"data:image/png") == 1
    assert offered(rig.requests[-1]) == offered(rig.requests[0])
    await assert_mended_for_good(rig)


def pages(*numbers):
    return [Image(url=f"https://files.example/page{number}.png") for number in numbers]


def pages_in(request):
    return [int(number) for number in re.findall(rb"page(\d+)\.png", request.body)]


@pytest.mark.parametrize(
    "error",
    [
        http_error(400, "At most 5 image(s) may be provided in one request."),
        http_error(400, "Something about this request is wrong."),
        http_error(413, "Request exceeds the maximum allowed number of bytes."),
    ],
)
@pytest.mark.parametrize(("old", "new"), [(5, 1), (5, 3), (2, 7), (0, 6), (0, 32)])
async def test_over_a_limit_on_images_only_the_oldest_go(start, error, old, new):
    rig = await start(respond=lambda request: error if len(pages_in(request)) > 5 else "Fine.")
    for number in range(old):
        await rig.ask(pages(number))
    assert (await rig.ask(pages(*range(old, old + new)))).output == "Fine."
    assert pages_in(rig.requests[-1]) == list(range(old + new))[-5:]
    await assert_mended_for_good(rig)


async def test_a_model_for_one_turn_that_takes_no_images_does_not_cost_the_usual_one_any(start):
    def respond(request):
        is_blind = request.json["model"] == "text-only" and pages_in(request)
        return http_error(400, "Images are not supported.") if is_blind else "Fine."

    rig = await start(respond=respond)
    text_only = rig.scripted.model("text-only")
    await rig.ask(pages(1, 2))
    assert (await rig.ask(model=text_only)).output == "Fine."
    await assert_mended_for_good(rig)
    assert pages_in(rig.requests[-1]) == [1, 2]

    before = len(rig.requests)
    await rig.ask(model=text_only)
    assert list(map(pages_in, rig.requests[before:])) == [[]]


@pytest.mark.parametrize(
    "error",
    [
        http_error(400, "Something about this request is wrong."),
        http_error(400, "Timeout while downloading the image."),
        http_error(400, "content_filter"),
        http_error(400, "Invalid schema for function 'label'."),
        say(finish="content_filter"),
    ],
)
async def test_a_stray_refusal_changes_nothing(start, error):
    rig = await start(error, "Fine.", "Fine.", tools=[label])
    assert (await rig.ask(LINK)).output == "Fine."
    assert rig.requests[1].body == rig.requests[0].body
    await assert_nothing_is_left_out(rig)


@pytest.mark.parametrize(
    "error",
    [
        http_error(503, "The content filtering service is unavailable."),
        http_error(400, "Tool call validation failed: parameters for tool label miss its schema."),
    ],
)
async def test_an_error_that_is_not_about_the_request_is_only_retried(start, error):
    limits = Limits(transient_attempts=2)
    rig = await start(error, error, "Fine.", tools=[label], limits=limits)
    assert (await rig.ask(LINK)).status == "failed"
    assert [reason for reason, _ in await retries(rig)] == ["transient"]
    await assert_nothing_is_left_out(rig)


@pytest.mark.parametrize(
    ("marker", "message"),
    [
        (b"lamp.png", "Failed to load image or audio file"),
        (b'"pattern":', "JSON schema conversion failed"),
    ],
)
async def test_a_repair_after_a_5xx_holds_for_one_step(start, marker, message):
    respond = refusing(marker, http_error(500, message))
    rig = await start(respond=respond, tools=[label], limits=Limits(transient_attempts=1))
    assert (await rig.ask(LINK)).output == "Fine."
    assert (await rig.ask()).output == "Fine."
    rig.scripted.add("Fine.")
    await assert_nothing_is_left_out(rig)


async def test_a_model_that_takes_no_images_among_many(start):
    images = [Image(PICTURE.data[:50] + bytes([n])) for n in range(30)]
    rig = await start(respond=refusing(b"image_url", http_error(400, "Images are not supported.")))
    assert (await rig.ask(images)).output == "Fine."
    assert len(rig.requests) <= 2 * len(images) + 6
    await assert_mended_for_good(rig)


@pytest.mark.parametrize(
    "error",
    [
        http_error(400, "The prompt triggered Azure OpenAI's content management policy."),
        http_error(400, "Invalid prompt: flagged as potentially violating our usage policy."),
        http_error(403, "Your chosen model requires moderation and your input was flagged."),
    ],
)
@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_filtered_input(start, protocol, error):
    rig = await start(respond=refusing(b"forbidden", error), model={"protocol": protocol})
    await rig.ask("My name is Ada.")
    assert (await rig.ask("Something forbidden.")).output == "Fine."
    assert "A message is left out here" in rig.last_words()
    assert b"Ada" in rig.requests[-1].body
    assert ("user", "Something forbidden.") in await rig.history()
    await assert_mended_for_good(rig)


FILTERED = http_error(400, "content_filter")


async def test_a_filtered_result_keeps_its_neighbour_and_says_that_the_write_ran(start, ledger):
    def pay(note: str) -> str:
        ledger.append(note)
        return note[::-1]

    both = say(call("pay", note="tpiecer"), call("pay", note="neddibrof"))
    rig = await start(respond=refusing(b"forbidden", FILTERED, both), tools=[pay])
    assert (await rig.ask()).output == "Fine."
    (_, kept), (_, note) = rig.sent()[-2:]
    assert (kept, "has ended successfully" in note, len(ledger)) == ("receipt", True, 2)
    await assert_mended_for_good(rig)


async def test_an_unknown_write_whose_result_is_filtered_stays_barred(start, ledger):
    def pay() -> str:
        ledger.append("paid")
        raise TimeoutError("Something forbidden.")

    respond = refusing(b"forbidden", FILTERED, call("pay"), "Fine.", call("pay"))
    rig = await start(respond=respond, tools=[pay])
    await rig.ask("Pay.")
    await rig.ask("Has it gone through?")
    assert b"Your call to pay has an unknown outcome" in rig.requests[-1].body
    assert (ledger, await rig.outcomes()) == (["paid"], ["unknown", "error"])


@pytest.mark.parametrize("later_turns", [0, 10])
async def test_an_old_reply_that_is_filtered_later(start, later_turns):
    rig = await start("It is forbidden.", *["Yes."] * later_turns)
    for _ in range(later_turns + 1):
        await rig.ask()
    rig.scripted._respond = refusing(b"forbidden", FILTERED)
    assert (await rig.ask("When are you open?")).output == "Fine."
    assert rig.last_words() == "When are you open?"
    await assert_mended_for_good(rig)


@pytest.mark.parametrize("bad", [[0], [11], [19], [2, 3, 17]])
async def test_of_a_long_conversation_only_the_filtered_messages_go(start, ledger, bad):
    def pay(order: int) -> str:
        ledger.append(order)
        return f"Paid for order {order}."

    rig = await start(tools=[pay])
    for number in range(20):
        rig.scripted.add(call("pay", order=number), "Done.")
        await rig.ask(f"Order {number}, {'forbidden' if number in bad else 'please'}.")
    before = rig.requests[-1].messages

    def respond(request):
        if b"forbidden" in request.body:
            return FILTERED
        # A model that cannot see a payment makes it again.
        return (
            "Fine." if request.body.count(b"Paid for") == 20 else say("Hm.", call("pay", order=0))
        )

    rig.scripted._respond = respond
    assert (await rig.ask("When are you open?")).output == "Fine."
    after = rig.requests[-1].messages
    changed = [old["content"] for old, new in zip(before, after, strict=False) if old != new]
    assert changed == [f"Order {number}, forbidden." for number in bad]
    assert (rig.last_words(), ledger) == ("When are you open?", list(range(20)))
    assert "Hm." not in repr(await rig.events())
    await assert_mended_for_good(rig)


async def test_a_message_keeps_its_text_when_its_image_and_another_message_are_refused(start):
    rig = await start("It is forbidden.")
    await rig.ask(["My name is Ada.", LINK])
    rig.scripted._respond = lambda request: (
        FILTERED if re.search(b"forbidden|lamp.png", request.body) else "Fine."
    )
    assert (await rig.ask()).output == "Fine."
    assert b"Ada" in rig.requests[-1].body
    await assert_mended_for_good(rig)


async def test_the_record_of_a_write_is_put_back_when_the_trials_are_spent(start):
    pay = tool(lambda: "Paid in full.", name="pay")
    rig = await start(tools=[pay])
    for number in range(50):
        rig.scripted.add(*[call("pay")] * (number == 1), "Yes.")
        await rig.ask("Pay." if number == 1 else "Something forbidden.")
    rig.scripted._respond = refusing(b"forbidden", FILTERED)
    assert (await rig.ask("When are you open?")).output == "Fine."
    assert b"Paid in full." in rig.requests[-1].body
    assert rig.last_words() == "When are you open?"


async def test_a_search_that_outlasts_its_turn_goes_on_in_the_next(start):
    rig = await start(*["Yes."] * 5, "It is forbidden.", *["Yes."] * 10)
    for _ in range(16):
        await rig.ask()
    accepted = []

    def respond(request):
        if b"forbidden" in request.body:
            return FILTERED
        accepted.append(request.body.count(b"left out"))
        return say("Held", hold=threading.Event()) if len(accepted) == 4 else "Fine."

    rig.scripted._respond = respond
    turn = await rig.session.send("Go.")
    await until(lambda: len(accepted) == 4)
    await turn.cancel()
    assert (await rig.rest(turn)).status == "cancelled"
    assert (await rig.ask()).output == "Fine."
    assert accepted[0] > accepted[2] == accepted[4] > accepted[-1] == 1


async def test_an_old_message_refused_with_no_reason_costs_one_turn(start):
    rig = await start("It is forbidden.", "Yes.")
    await rig.ask("My name is Ada.")
    await rig.ask()
    rig.scripted._respond = refusing(b"forbidden", http_error(400, "No."))
    assert [(await rig.ask()).status for _ in range(2)] == ["failed", "completed"]
    assert rig.requests[-1].body.count(b"left out") == 1
    await assert_mended_for_good(rig)


async def test_a_probe_may_not_run_the_providers_own_tools(start):
    model = {"server_tools": [{"type": "web_search"}]}
    rig = await start("It is forbidden.", model=model)
    await rig.ask()
    rig.scripted._respond = refusing(b"forbidden", FILTERED)
    assert (await rig.ask()).output == "Fine."
    *probes, last = (each.json for each in rig.requests[1:] if b"forbidden" not in each.body)
    assert ({each["tool_choice"] for each in probes}, "tool_choice" in last) == ({"none"}, False)


@pytest.mark.parametrize(
    "refusal", [FILTERED, http_error(400, "No."), say(finish="content_filter")]
)
async def test_a_history_that_is_too_long_and_holds_a_filtered_message(start, refusal):
    rig = await start(*["Noted."] * 6)
    for topic in ("Ada", "forbidden", "lamps", "bolts", "nuts", "hours"):
        await rig.ask(f"About {topic}, {'and so on, ' * 100}")

    def respond(request):
        if not is_summary(request):
            return "Fine." if b"SUMMARY" in request.body else overflow()
        return refusal if b"forbidden" in request.body else "SUMMARY"

    rig.scripted._respond = respond
    assert (await rig.ask("When are you open?")).output == "Fine."
    summarized = rig.requests[-2].body
    assert (summarized.count(b"left out"), b"Ada" in summarized) == (1, True)
    assert len(await rig.events("context.compacted")) == 1
    await assert_mended_for_good(rig)


async def test_a_summary_and_a_fork_do_without_the_filtered_message_too(start):
    rig = await start(respond=refusing(b"forbidden", FILTERED))
    await rig.ask("Something forbidden.")
    fork = await rig.session.fork()
    assert (await (await fork.send("Hello?")).wait()).output == "Fine."
    assert (await rig.session.compact()).status == "completed"
    assert (len(rig.requests), is_summary(rig.requests[-1])) == (5, True)


async def test_a_session_that_was_never_refused_stores_nothing_about_refusals(start):
    rig = await start(call("count", least=1), "Fine.", tools=[count])
    await rig.ask(LINK)
    await rig.session.fork()
    stored = rig.stored()
    assert (b'"Forked"' in stored, b"refused" in stored) == (True, False)
    assert set(re.findall(rb'"format":(\d+)', stored)) == {b"1"}


@pytest.mark.parametrize(
    ("refusal", "ending"),
    [(http_error(400, "No."), "error"), (say(finish="content_filter"), "refusal")],
)
async def test_an_input_refused_with_no_reason_costs_only_its_own_turn(start, refusal, ending):
    rig = await start(respond=refusing(b"forbidden", refusal))
    await rig.ask("My name is Ada.")
    assert ((await rig.ask("Something forbidden.")).stop_reason, len(rig.requests)) == (ending, 2)
    assert (await rig.ask("When are you open?")).output == "Fine."
    assert rig.last_words().endswith("When are you open?")
    assert b"Ada" in rig.requests[-1].body
    await assert_mended_for_good(rig)


@pytest.mark.parametrize("error", [FILTERED, http_error(400, "No images."), http_error(400)])
async def test_nothing_is_lost_when_no_repair_helps(start, error):
    rig = await start(respond=refusing(b"Wrong", error), instructions="Wrong instructions.")
    for text in ("Keep this.", "And this."):
        assert (await rig.ask([text, PICTURE])).error.code == "bad_request"
    await rig.restart(instructions="Right instructions.")
    assert (await rig.ask()).output == "Fine."
    assert b"left out" not in rig.requests[-1].body
    assert rig.requests[-1].body.count(b"data:image/png") == 2


async def test_a_trial_goes_on_after_a_crash(start):
    respond = refusing(
        b"lamp.png", http_error(400, "Bad image."), say("Held", hold=threading.Event())
    )
    rig = await start(respond=respond)
    turn = await rig.session.send(LINK)
    await rig.until_shown("Held")
    await rig.crash()
    assert (await rig.rest(turn)).output == "Fine."
    assert rig.requests[3].body == rig.requests[2].body


# Schemas


class Part(BaseModel):
    kind: Literal["bolt", "nut"]
    due: date | None = None
    parts: list["Part"] = []


@tool(effect="read")
def label(name: Annotated[str, Field(pattern=r"^[\p{L} ]+$")], part: Part | None = None) -> str:
    """Label a part."""
    return name


@tool(effect="read")
def count(least: Annotated[int, Field(ge=1)], span: tuple[int, str] = (1, "a")) -> int:
    return least


def offered(request):
    return {each["function"]["name"]: each["function"] for each in request.json["tools"]}


@pytest.mark.parametrize(
    "message",
    [
        "Invalid schema for function 'label': '^[\\\\p{L} ]+$' is not a 'regex'.",
        "tools.1.custom.input_schema: JSON schema is invalid.",
        "Unknown name at 'tools[0].function_declarations[1].parameters': Cannot find field.",
    ],
)
async def test_a_refused_schema_is_simplified_and_still_enforced(start, message):
    steps = call("label", name="R2"), call("label", name="Zoë")
    respond = refusing(b'"pattern":', http_error(400, message), *steps)
    rig = await start(respond=respond, tools=[count, label])
    assert (await rig.ask()).output == "Fine."

    assert await rig.outcomes() == ["error", "ok"]
    before, after = offered(rig.requests[0]), offered(rig.requests[-1])
    assert after["count"] == before["count"]
    name, part = after["label"]["parameters"]["properties"].values()
    assert json.loads(name["description"]) == {"pattern": r"^[\p{L} ]+$"}
    assert part["properties"]["kind"] == {"type": "string", "enum": ["bolt", "nut"]}
    assert (await retries(rig))[-1][1].endswith("has a simpler schema for label.")
    await assert_mended_for_good(rig)


@pytest.mark.parametrize("marker", [b'"pattern":', b'"enum":'])
async def test_a_schema_that_is_refused_with_no_reason(start, marker):
    rig = await start(respond=refusing(marker, http_error(400, "No.")), tools=[count, label])
    assert (await rig.ask(LINK)).output == "Fine."
    assert list(offered(rig.requests[-1])) == ["count", "label", "workspace_read"]
    assert b"left out" not in rig.requests[-1].body
    await assert_mended_for_good(rig)


async def test_a_schema_that_is_refused_in_any_form_goes_into_prose(start):
    error = http_error(400, "Failed to build a grammar.")
    rig = await start(respond=refusing(b'"enum":', error), tools=[count, label])
    assert (await rig.ask()).output == "Fine."
    shown = offered(rig.requests[-1])["label"]
    assert json.loads(shown["description"].partition("schema: ")[2]) == label.spec.schema.parameters
    await assert_mended_for_good(rig)


async def test_a_tool_that_is_refused_in_any_form_is_withheld_until_it_changes(start):
    error = http_error(400, "Invalid 'tools[1].function.description': string too long.")
    rig = await start(respond=refusing(b"Label a part", error), tools=[count, label])
    assert (await rig.ask()).output == "Fine."
    assert list(offered(rig.requests[-1])) == ["count", "workspace_read"]
    await assert_mended_for_good(rig)

    await rig.restart(tools=[count, tool(label.function, effect="read", description="Label.")])
    await rig.ask()
    assert offered(rig.requests[-1])["label"]["parameters"] == label.spec.schema.parameters


async def test_a_tuple_is_offered_with_items(start):
    rig = await start("Fine.", tools=[count])
    await rig.ask()
    span = offered(rig.requests[0])["count"]["parameters"]["properties"]["span"]
    assert span["items"] == {"anyOf": span["prefixItems"]}


async def test_a_schema_and_an_image_that_are_refused_together(start):
    def respond(request):
        if b'"pattern":' in request.body:
            return http_error(400, "Invalid schema for function 'label'.")
        return http_error(400, "Bad image.") if b"lamp.png" in request.body else "Fine."

    rig = await start(respond=respond, tools=[label])
    assert ((await rig.ask(LINK)).output, len(rig.requests)) == ("Fine.", 6)
    await assert_mended_for_good(rig)
