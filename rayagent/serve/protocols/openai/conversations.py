"""An OpenAI request's messages and answers, and the session that they are meant for."""

from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import Any, Literal

from fastapi import Request

from rayagent.core.api import inputs
from rayagent.core.api.inputs import Part
from rayagent.core.digests import digest
from rayagent.errors import InvalidInput
from rayagent.serve.context import AppState, AuthorizedRequest
from rayagent.serve.protocols import intake
from rayagent.serve.protocols.content import (
    INSTRUCTING,
    IncomingMessage,
    as_result,
    incoming_call,
    one_input,
)
from rayagent.serve.protocols.intake import Answer, Message
from rayagent.serve.protocols.openai import ids
from rayagent.serve.protocols.openai.parameters import Parameters, unsupported
from rayagent.serve.protocols.openai.retries import RequestKey
from rayagent.serve.protocols.segments import Segment
from rayagent.serve.protocols.streaming import as_json


@dataclass
class Conversation:
    """A request's history. It resumes a turn if answers follow the last assistant message."""

    incoming: list[IncomingMessage] = field(default_factory=list)
    answers: list[tuple[ids.CallId, Answer]] = field(default_factory=list)
    earlier_answers: list[tuple[ids.CallId, Answer]] = field(default_factory=list)
    new_from: int = 0
    """Where in `incoming` the messages after the last assistant message begin."""

    def say(self, role: str, parts: list[Part], name: str | None = None) -> None:
        self.incoming.append(IncomingMessage(role, parts, name))
        if role == "assistant":
            self.earlier_answers += self.answers
            self.answers, self.new_from = [], len(self.incoming)

    def call(self, tool: object, arguments: object) -> None:
        self.say("assistant", incoming_call(tool, arguments).parts)

    def answer(
        self, kind: Literal["approval", "result"], id: str, value: Any, reason: str | None = None
    ) -> None:
        self.say("tool", value if kind == "result" else [as_json({"approved": value})])
        if call := ids.call(id):
            given = as_result(value) if kind == "result" else value
            self.answers.append((call, Answer(kind, call.call, given, reason)))

    def whole(self) -> list[Part]:
        """All of it as one input. Clients put system messages anywhere, even last."""
        ordered = sorted(self.incoming, key=lambda each: each.role not in INSTRUCTING)
        if not ordered or ordered[-1].role != "user":
            raise InvalidInput(
                "End with a user message, or with answers to calls that this server made, "
                "under the ids that it gave them."
            )
        return one_input(ordered)

    async def resume(self, request: Request, app_state: AppState, body: Parameters) -> Segment:
        """Give the answers to the turn that their ids name."""
        agent, session, turn, _ = self.answers[0][0]
        if any(call[:3] != (body.model, session, turn) for call, _ in self.answers):
            raise InvalidInput(
                f"Not all of these answers belong to one turn of {body.model[:80]!r}. "
                "Answer the calls of one response, under the same model."
            )
        new = self.incoming[self.new_from :]
        parts = [part for each in new if each.role == "user" for part in each.parts]
        action = intake.first_action(parts, [each for _, each in self.answers])
        authorized = await app_state.authorize(request, agent, session, action)
        options = body.turn_options(authorized)
        if body.tool_choice == "none":
            raise unsupported("tool_choice", "The turn that these answers resume keeps its tools.")
        # Its id makes it safe to send twice, as the answers are.
        request_id = digest(self.answers[0][0].call, IncomingMessage("user", parts).text)
        messages = [Message(parts, request_id, **options)] if parts else []
        answers = [*await self._still_awaited(authorized), *(each for _, each in self.answers)]
        return await intake.begin(authorized, messages, answers, turn)

    async def _still_awaited(self, authorized: AuthorizedRequest) -> list[Answer]:
        """Some callers put each result right after its call, and so before the next call."""
        turn = self.answers[0][0][:3]
        earlier = [each for call, each in self.earlier_answers if call[:3] == turn]
        pending = (await authorized.session.status()).pending if earlier else []
        awaited = {(each.kind, each.call_id) for each in pending}
        return [each for each in earlier if (each.kind, each.call_id) in awaited]


async def new_session(
    request: Request, app_state: AppState, key: RequestKey, agent: str, kind: str, *origin: str
) -> AuthorizedRequest:
    """A session whose id comes from the request's key, so that a retry finds the same one.

    The caller may choose a prefix for the id, by which `authorize` can tell whose session it is.
    """

    def authorize() -> Awaitable[AuthorizedRequest]:
        prefix = request.headers.get("rayagent-session-prefix", "")
        id = inputs.identifier(f"{prefix}{kind}-{digest(key.value, *origin)}", "session id")
        return app_state.authorize(request, agent, id, "send")

    # A retry takes over the key of its first attempt, which changes the id. So ask once more.
    await key.share_with_retries(await authorize())
    return await authorize()
