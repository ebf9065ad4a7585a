"""The routes of Responses. A response is a segment of a turn, and a chain of them is a session."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic import PositiveInt

from rayagent.core.api import inputs
from rayagent.core.api.content_parts import parts_of
from rayagent.core.digests import digest
from rayagent.errors import Conflict, InvalidInput, RayAgentError
from rayagent.serve import failures
from rayagent.serve.context import AppState, AppStateDep, Route
from rayagent.serve.grants import Action
from rayagent.serve.protocols import intake
from rayagent.serve.protocols import stream_parts as p
from rayagent.serve.protocols.content import IncomingMessage
from rayagent.serve.protocols.ignored import reporting
from rayagent.serve.protocols.intake import Message
from rayagent.serve.protocols.openai import ids, references
from rayagent.serve.protocols.openai.conversations import Conversation, new_session
from rayagent.serve.protocols.openai.parameters import Parameters, unsupported
from rayagent.serve.protocols.openai.response_events import ResponseEvents
from rayagent.serve.protocols.openai.retries import RequestKey, discouraging_retries
from rayagent.serve.protocols.segments import Segment
from rayagent.serve.protocols.streaming import as_json
from rayagent.serve.protocols.translator import translate

router = APIRouter(prefix="/v1/responses", route_class=Route)

_ECHOED = {
    "background",
    "instructions",
    "max_output_tokens",
    "max_tool_calls",
    "metadata",
    "parallel_tool_calls",
    "previous_response_id",
    "temperature",
    "tool_choice",
    "top_p",
}
_NOT_READ = [IncomingMessage("assistant", ["[left out, because the conversation is too long]"])]


class NewResponse(Parameters):
    format_parameter: ClassVar = "text.format"
    effort_parameter: ClassVar = "reasoning.effort"
    limit_parameter: ClassVar = "max_output_tokens"

    input: str | list[dict[str, Any]]
    instructions: str | None = None
    previous_response_id: str | None = None
    conversation: str | dict[str, str] | None = None
    background: bool | None = None
    max_output_tokens: PositiveInt | None = None
    include: list[str] | None = None

    def output_limit(self) -> int | None:
        return self.max_output_tokens

    def items(self) -> list[dict[str, Any]]:
        if isinstance(self.input, str):
            return [{"role": "user", "content": self.input}]
        return self.input

    def named_session(self) -> str | None:
        if self.previous_response_id and self.conversation:
            raise unsupported("conversation", "Send it or previous_response_id, but not both.")
        if self.previous_response_id:
            return ids.response(self.previous_response_id).session
        if self.conversation is None:
            return None
        named = self.conversation
        return inputs.identifier(
            named.get("id") if isinstance(named, dict) else named, "conversation id"
        )


async def _find(request: Request, app_state: AppState, response_id: str, action: Action) -> Segment:
    agent, session, turn, after_wait, until_wait, answer_only = ids.response(response_id)
    authorized = await app_state.authorize(request, agent, session, action)
    segment = Segment(authorized, turn, after_wait, until_wait, answer_only)
    await segment.turn.state()  # An unknown turn is a 404, which a stream could no longer say.
    return segment


@router.post("")
async def create(request: Request, app_state: AppStateDep, body: NewResponse) -> Response:
    # All else that can be included is a detail of some kind of item that we never send.
    if "message.output_text.logprobs" in (body.include or []):
        raise unsupported("include", "An agent's answers have no logprobs. Leave them out.")
    conversation, is_whole = await _with_references(request, app_state, body)
    segment = await _begin(request, app_state, body, conversation)
    segment = replace(segment, answer_only=body.asks_for_json())
    ignored = body.ignored(segment.authorized) + ([] if is_whole else ["input.item_reference"])
    return reporting(await _respond(request, app_state, body, segment), segment.authorized, ignored)


async def _respond(
    request: Request, app_state: AppState, body: NewResponse, segment: Segment
) -> Response:
    echo = body.model_dump(include=_ECHOED, exclude_none=True)
    try:
        events = ResponseEvents(segment, await segment.turn.state(), echo)
        if body.stream:
            return events.stream(translate(segment, app_state.closing))
        if not body.background:
            await _read(events, segment, app_state, follow=True)
    except RayAgentError as error:
        stored = failures.once_stored(error, f"Its id is {ids.of_response(segment)}.")
        raise await discouraging_retries(stored, request, segment) from None
    return JSONResponse(events.response())


@router.get("/{response_id}")
async def retrieve(
    request: Request,
    app_state: AppStateDep,
    response_id: str,
    stream: bool = False,
    starting_after: int = -1,
) -> Response:
    segment = await _find(request, app_state, response_id, "read")
    events = ResponseEvents(segment, await segment.turn.state(), starting_after=starting_after)
    if stream:
        return events.stream(translate(segment, app_state.closing))
    await _read(events, segment, app_state, follow=False)
    return JSONResponse(events.response())


@router.post("/{response_id}/cancel")
async def cancel(request: Request, app_state: AppStateDep, response_id: str) -> Response:
    """A response that has ended stays as it is, and so does the turn that has gone on from it."""
    segment = await _find(request, app_state, response_id, "send")
    turn = await segment.turn.state()
    events = await _read(ResponseEvents(segment, turn), segment, app_state, follow=False)
    if not events.ended:
        await segment.turn.cancel()
        events = await _read(ResponseEvents(segment, turn), segment, app_state, follow=True)
    return JSONResponse(events.response())


async def _read(
    events: ResponseEvents, segment: Segment, app_state: AppState, follow: bool
) -> ResponseEvents:
    async for part in translate(segment, app_state.closing, follow=follow):
        if isinstance(part, p.Broken):
            raise part.error
        list(events.chunks(part))
    return events


async def _begin(
    request: Request, app_state: AppState, body: NewResponse, conversation: Conversation
) -> Segment:
    named = body.named_session()
    if conversation.answers:
        if named and any(call.session != named for call, _ in conversation.answers):
            raise unsupported(
                "previous_response_id" if body.previous_response_id else "conversation",
                "These answers belong to another conversation. Name the one that asked.",
            )
        return await conversation.resume(request, app_state, body)
    key, parts = RequestKey(request, app_state), conversation.whole()
    if body.previous_response_id:
        previous = await _find(request, app_state, body.previous_response_id, "read")
        if previous.authorized.address.agent != body.model:
            raise unsupported("model", "A chain of responses stays with the agent that began it.")
        await key.share_with_retries(previous.authorized)
        message = Message(parts, key.value, **body.turn_options(previous.authorized))
        return await _follow(request, app_state, key, previous, message)
    if named:
        authorized = await app_state.authorize(request, body.model, named, "send")
        await key.share_with_retries(authorized)
    else:
        authorized = await new_session(request, app_state, key, body.model, "response")
    return await intake.begin(
        authorized, [Message(parts, key.value, **body.turn_options(authorized))]
    )


async def _follow(
    request: Request, app_state: AppState, key: RequestKey, previous: Segment, message: Message
) -> Segment:
    """Continue the session if `previous` is still its last turn, and otherwise fork it."""
    agent, session = previous.authorized.address.agent, previous.authorized.address.session
    text = inputs.content(message.parts).text
    # Turns from timers and background calls are no reason to fork, since the caller never saw them.
    if await previous.next_input(only_from_users=True) in (None, text):
        # Of all requests that follow one response, only the first and its retries can have this id.
        request_id = digest("after", session, previous.turn_id)
        # With an Idempotency-Key of any value, the same text counts as a repeat. Without one, each
        # request differs in its variant, so a second one conflicts and gets a fork.
        variant = "" if request.headers.get("idempotency-key") else key.value
        in_place = replace(message, request_id=request_id, variant=variant)
        with suppress(Conflict):
            return await intake.begin(previous.authorized, [in_place])
    origin = session, previous.turn_id
    branch = await new_session(request, app_state, key, agent, "response", *origin)
    await previous.authorized.session.fork(branch.address.session, turn=previous.turn_id)
    return await intake.begin(branch, [message])


async def _with_references(
    request: Request, app_state: AppState, body: NewResponse
) -> tuple[Conversation, bool]:
    """The conversation, and whether it has all that it needs of the items that it refers to."""
    conversation = _conversation(body, {})
    given = [each for each in map(_reference, body.items()) if each is not None]
    # Answers go to a turn that has its history already.
    if conversation.answers or not given:
        return conversation, True
    found = await references.resolve(request, app_state, given)
    return _conversation(body, found), found.keys() == set(given)


def _conversation(body: NewResponse, found: Mapping[str, list[IncomingMessage]]) -> Conversation:
    conversation, seen = Conversation(), set()
    if body.instructions:
        conversation.say("system", [body.instructions])
    for item in body.items():
        if (reference := _reference(item)) is None:
            _add(conversation, item)
        elif reference not in seen:  # A client may refer to a call once more for its result.
            seen.add(reference)
            for each in found.get(reference, _NOT_READ):
                conversation.say(each.role, each.parts)
    return conversation


def _reference(item: dict[str, Any]) -> str | None:
    """A reference may leave out its type."""
    is_bare = item.keys() <= {"id", "type"} and item.get("type") is None
    return str(item.get("id")) if is_bare or item.get("type") == "item_reference" else None


def _add(conversation: Conversation, item: dict[str, Any]) -> None:
    match item:
        case {"role": "user" | "assistant" | "system" | "developer" as role, "content": content}:
            conversation.say(role, parts_of(content))
        case {"type": "function_call_output", "call_id": str(call_id), "output": output}:
            conversation.answer("result", call_id, parts_of(output))
        case {
            "type": "mcp_approval_response",
            "approval_request_id": str(request_id),
            "approve": bool(approve),
        }:
            reason = inputs.note(item.get("reason"), "reason")
            conversation.answer("approval", request_id, approve, reason)
        case {"type": "function_call" | "mcp_call" | "mcp_approval_request", "name": name}:
            conversation.call(name, item.get("arguments"))
            if item.get("output") is not None:
                conversation.say("tool", parts_of(item["output"]))
            elif item.get("error"):
                conversation.say("tool", [as_json({"error": item["error"]})])
        case {"type": "reasoning" | "mcp_list_tools"}:
            pass  # These go back only to the model that they came from, and ours has its own.
        case _:
            raise InvalidInput(
                f"An input item ({str(item.get('type', 'message'))[:40]}) is malformed or cannot "
                "be used. Send messages, function_call_output and mcp_approval_response.",
                code="unsupported_content",
                param="input",
            )
