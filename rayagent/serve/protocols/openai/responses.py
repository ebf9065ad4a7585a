"""The routes of Responses. A response is a leg, and a chain of them is a session."""

from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import JSONResponse
from pydantic import NonNegativeInt, PositiveInt

from rayagent.core import inputs
from rayagent.core.digests import digest
from rayagent.errors import Conflict, InvalidInput, RayAgentError
from rayagent.serve import failures, overrides
from rayagent.serve.context import Front, TheFront, Visit
from rayagent.serve.protocols import beats as b
from rayagent.serve.protocols import intake
from rayagent.serve.protocols.content import parts_of
from rayagent.serve.protocols.intake import Message
from rayagent.serve.protocols.legs import Leg
from rayagent.serve.protocols.narration import narrate
from rayagent.serve.protocols.openai import ids
from rayagent.serve.protocols.openai.conversations import (
    Conversation,
    idempotency_key,
    new_session_id,
)
from rayagent.serve.protocols.openai.parameters import Parameters, unsupported
from rayagent.serve.protocols.openai.response_events import ResponseEvents

router = APIRouter(prefix="/v1/responses")

_ECHOED = {
    "background",
    "instructions",
    "max_output_tokens",
    "max_tool_calls",
    "metadata",
    "previous_response_id",
    "temperature",
    "top_p",
}


class NewResponse(Parameters):
    input: str | list[dict[str, Any]]
    instructions: str | None = None
    previous_response_id: str | None = None
    conversation: str | dict[str, str] | None = None
    background: bool | None = None
    max_output_tokens: PositiveInt | None = None
    max_tool_calls: NonNegativeInt | None = None

    def output_limit(self) -> int | None:
        return self.max_output_tokens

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

    def turn_options(self, visit: Visit) -> dict[str, Any]:
        asked = self.model_dump(include={"max_tool_calls"}, exclude_none=True)
        ceiling = visit.service.roster.agents[visit.address.agent].limits
        return super().turn_options(visit) | {"limits": overrides.lowered(ceiling, asked)}


async def _find(request: Request, front: TheFront, response_id: str) -> Leg:
    agent, session, turn, after_wait, until_wait = ids.response(response_id)
    leg = Leg(await front.visit(request, agent, session), turn, after_wait, until_wait)
    await leg.turn.state()  # An unknown turn is a 404, which a stream could no longer say.
    return leg


Found = Annotated[Leg, Depends(_find)]


@router.post("")
async def create(request: Request, front: TheFront, body: NewResponse) -> Response:
    leg = await _begin(request, front, body)
    echo = body.model_dump(include=_ECHOED, exclude_none=True)
    try:
        events = ResponseEvents(leg, await leg.turn.state(), echo)
        if body.stream:
            return events.stream(narrate(leg, front.closing))
        if not body.background:
            await _read(events, leg, front, follow=True)
    except RayAgentError as error:
        raise failures.once_stored(error, f"Its id is {ids.of_response(leg)}.") from None
    return JSONResponse(events.response())


@router.get("/{response_id}")
async def retrieve(
    leg: Found, front: TheFront, stream: bool = False, starting_after: int = -1
) -> Response:
    events = ResponseEvents(leg, await leg.turn.state(), starting_after=starting_after)
    if stream:
        return events.stream(narrate(leg, front.closing))
    await _read(events, leg, front, follow=False)
    return JSONResponse(events.response())


@router.post("/{response_id}/cancel")
async def cancel(leg: Found, front: TheFront) -> Response:
    """A response that has ended stays as it is, and so does the turn that has gone on from it."""
    turn = await leg.turn.state()
    events = await _read(ResponseEvents(leg, turn), leg, front, follow=False)
    if not events.ended:
        await leg.turn.cancel()
        events = await _read(ResponseEvents(leg, turn), leg, front, follow=True)
    return JSONResponse(events.response())


async def _read(events: ResponseEvents, leg: Leg, front: Front, follow: bool) -> ResponseEvents:
    async for beat in narrate(leg, front.closing, follow=follow):
        if isinstance(beat, b.Broken):
            raise beat.error
        list(events.chunks(beat))
    return events


async def _begin(request: Request, front: Front, body: NewResponse) -> Leg:
    named, conversation = body.named_session(), _conversation(body)
    if conversation.answers:
        if named and any(call.session != named for call, _ in conversation.answers):
            raise unsupported(
                "previous_response_id" if body.previous_response_id else "conversation",
                "These answers belong to another conversation. Name the one that asked.",
            )
        return await conversation.resume(request, front, body)
    message = Message(conversation.whole(), idempotency_key(request))
    if body.previous_response_id:
        previous = await _find(request, front, body.previous_response_id)
        if previous.visit.address.agent != body.model:
            raise unsupported("model", "A chain of responses stays with the agent that began it.")
        message = replace(message, **body.turn_options(previous.visit))
        return await _follow(request, front, previous, message)
    visit = await front.visit(request, body.model, named or new_session_id(request, "response"))
    return await intake.begin(visit, [replace(message, **body.turn_options(visit))])


async def _follow(request: Request, front: Front, previous: Leg, message: Message) -> Leg:
    """Go on in the same session if nothing else has, and otherwise in a fork."""
    agent, session = previous.visit.address.agent, previous.visit.address.session
    text, _ = inputs.content(message.parts)
    # The caller has not left a timer's or a background call's turn behind: it never saw them.
    successor = await previous.next_input(only_from_users=True)
    is_repeat = message.request_id and successor == text
    if successor is None or is_repeat:
        # Of two requests that race to follow one response, only one can have this id.
        in_place = replace(message, request_id=digest("after", session, previous.turn_id))
        with suppress(Conflict):
            return await intake.begin(previous.visit, [in_place])
    branch_id = new_session_id(request, "response", session, previous.turn_id)
    branch = await front.visit(request, agent, branch_id)
    await previous.visit.session.fork(branch_id, turn=previous.turn_id, metadata=branch.metadata())
    return await intake.begin(branch, [message])


def _conversation(body: NewResponse) -> Conversation:
    conversation = Conversation()
    if body.instructions:
        conversation.say("system", [body.instructions])
    items = [{"role": "user", "content": body.input}] if isinstance(body.input, str) else body.input
    for item in items:
        _add(conversation, item)
    return conversation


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
        case {"type": "reasoning"}:
            pass  # It goes back only to the model that wrote it, and ours has its own.
        case _:
            raise InvalidInput(
                f"An input item ({str(item.get('type', 'message'))[:40]}) is malformed or cannot "
                "be used. Send messages, function_call_output and mcp_approval_response.",
                code="unsupported_content",
                param="input",
            )
