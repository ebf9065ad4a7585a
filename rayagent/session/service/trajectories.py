"""A session's trajectory, read from its journal."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rayagent.core import milestones as m
from rayagent.core.api import views
from rayagent.core.api.trajectories import Segment, Step, Trajectory
from rayagent.core.fold import apply
from rayagent.core.messages import AssistantMessage, ModelMessage
from rayagent.core.replies import Prompt
from rayagent.core.rules import forks, prompts
from rayagent.core.state import State
from rayagent.core.token_ids import Tokens
from rayagent.models.chat.request import chat_request
from rayagent.models.history import GO_ON
from rayagent.models.model import Model
from rayagent.session.service.history import since_opening
from rayagent.storage.journal import Journal

_ANY_SERVER = Model("any", base_url="http://any.invalid", protocol="chat")


async def read(journal: Journal) -> Trajectory:
    records = await since_opening(journal)
    reader = _Reader()
    dropped = forks.dropped_in(records)
    for record in records:
        reader.add(record, is_dropped=any(each.covers(record.position) for each in dropped))
    request = await _as_a_request(reader.messages, reader.offered, journal)
    return Trajectory(
        row=views.batch_row(reader.state),
        messages=request["messages"],
        tools=request.get("tools", []),
        steps=reader.steps,
        segments=reader.segments,
    )


class _Reader:
    def __init__(self) -> None:
        self.state, self.offered = State(), m.Offered("", ())
        self.messages: list[ModelMessage] = []
        self.steps: list[Step] = []
        self.segments: list[Segment] = []
        self._last: list[int] = []
        """The ids of the last prompt and its reply."""
        self._reason: Any = "start"
        """Why the next step must begin a segment, if it must."""

    def add(self, record: m.Record, is_dropped: bool) -> None:
        fact, count = record.milestone, len(self.state.messages)
        model = self.state.turn.model if self.state.turn else ""
        apply(self.state, record)
        if isinstance(fact, m.Compacted):
            self._reason = self._reason or "compaction"
        elif isinstance(fact, m.Rewound):
            self.messages = list(self.state.messages)
        else:
            del self.messages[len(self.messages) - max(0, count - len(self.state.messages)) :]
            self.messages += self.state.messages[count:]
        if isinstance(fact, m.ModelReplied):
            self._add_reply(fact, model, is_dropped)

    def _add_reply(self, reply: m.ModelReplied, model: str, is_dropped: bool) -> None:
        kept = reply.for_training or m.ForTraining()
        self.offered = kept.offered or self.offered
        self.messages[-1] = AssistantMessage(
            reply.text,
            tuple(replace(call, native=None) for call in reply.calls),
            {"reasoning_content": kept.reasoning} if kept.reasoning else None,
            _ANY_SERVER.identity,
        )
        where = self._add_tokens(kept.tokens, is_dropped) if kept.tokens else {}
        if not is_dropped:
            facts: Any = {"version": kept.version, "text": reply.text, "finish": reply.finish}
            self.steps.append(Step(turn_id=reply.turn, model=model, **facts, **where))

    def _add_tokens(self, tokens: Tokens, is_dropped: bool) -> dict[str, Any]:
        if tokens.shared < len(self._last) or is_dropped:
            self._reason = self._reason or "prompt_changed"
        self._last[tokens.shared :] = tokens.prompt
        between = tokens.prompt
        if self._reason and not is_dropped:
            self.segments.append(
                Segment(
                    reason=self._reason,
                    prompt_ids=list(self._last),
                    response_ids=[],
                    loss_mask=[],
                    logprobs=[],
                )
            )
            self._reason, between = None, ()
        self._last += tokens.reply
        if is_dropped:
            return {}
        segment = self.segments[-1]
        segment.response_ids.extend([*between, *tokens.reply])
        segment.loss_mask.extend([0] * len(between) + [1] * len(tokens.reply))
        segment.logprobs.extend([0.0] * len(between) + list(tokens.logprobs))
        end = len(segment.response_ids)
        return {"segment": len(self.segments) - 1, "span": (end - len(tokens.reply), end)}


async def _as_a_request(
    messages: Sequence[ModelMessage], offered: m.Offered, journal: Journal
) -> dict[str, Any]:
    pictured = (each for each in messages if not isinstance(each, AssistantMessage))
    names = {image.blob for each in pictured for image in each.images if image.blob}
    blobs = {name: await journal.blob(name) or b"" for name in names}
    prompt = Prompt(offered.instructions, list(messages), "", 1, offered.tools, blobs=blobs)
    prompt = prompts.without_images(prompt, {name for name in names if not blobs[name]})
    request = chat_request(_ANY_SERVER, prompt)
    # A request may not end with a reply, so one that would is given a further message.
    ends_with_a_reply = messages and isinstance(messages[-1], AssistantMessage)
    if ends_with_a_reply and request["messages"][-1:] == [{"role": "user", "content": GO_ON}]:
        request["messages"].pop()
    return request
