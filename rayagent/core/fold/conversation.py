"""Changes to the queue and to the live context."""

from dataclasses import replace

from rayagent.core import milestones as m
from rayagent.core.messages import AssistantMessage, ModelMessage, UserMessage
from rayagent.core.repairs import Repair, marked
from rayagent.core.state import Input, State
from rayagent.core.text import message_tokens
from rayagent.core.turn_context import preamble

_FROM_A_TIMER = "[A timer that was set earlier sends this. The user may not be present.]\n\n"


def enqueue(state: State, new: Input) -> None:
    state.inputs = new.number
    state.remember_request(new.accepted.request, new.id)
    state.queue.append(new)
    # Stable, so each kind keeps its order: interruptions, then steers, then the rest.
    state.queue.sort(key=lambda each: (not each.accepted.urgent, not each.accepted.steers))


def admit(state: State, input_id: str) -> Input:
    """Move an input from the queue into the conversation."""
    admitted = next(each for each in state.queue if each.id == input_id)
    state.queue.remove(admitted)
    accepted = admitted.accepted
    if accepted.purpose == "answer":
        lead = _FROM_A_TIMER if accepted.timer else preamble(accepted.context, state.context)
        append(state, UserMessage(lead + accepted.text, accepted.images))
        state.context = accepted.context or state.context
    return admitted


def drop(state: State, input_id: str) -> None:
    """Remove a queued input. If it is a background call's result, the model gets it as a note."""
    dropped = next(each for each in state.queue if each.id == input_id)
    state.queue.remove(dropped)
    if dropped.accepted.call:
        state.notices.append(dropped.accepted.text)


def append(state: State, message: ModelMessage) -> None:
    state.messages.append(message)
    state.estimated_tokens += message_tokens(message)


def take_back_answer(state: State) -> list[ModelMessage]:
    """Remove and return the last answer. It is several messages if its stream broke off."""
    answer: list[ModelMessage] = []
    while state.messages and isinstance(state.messages[-1], AssistantMessage):
        answer.insert(0, state.messages.pop())
        state.estimated_tokens -= message_tokens(answer[0])
    return answer


def compact(state: State, compacted: m.Compacted) -> None:
    before, recent = state.estimated_tokens, state.messages[compacted.cut :]
    state.messages, state.estimated_tokens, state.summary_overflows = [], 0, 0
    append(state, UserMessage(compacted.summary))
    for message in recent:
        append(state, unsigned(message))
    state.unseen_tokens = state.unseen_tokens * min(before, state.estimated_tokens) // before


def keep_repair(state: State, repair: Repair, model: str) -> None:
    state.messages = marked(state.messages, repair, model)
    state.reduced_schemas |= repair.tools
    # A message that is gone may have told of an unknown effect, which the user has yet to hear
    # of. Its arguments may be what was refused, so they are not quoted.
    for write in state.unknown_writes.values() if repair.messages else ():
        if write.status == "unknown" and write.warned_after is None:
            what = f"Your call to {write.effect.tool} has an unknown outcome"
            state.notices.append(f"{what}: it may have taken effect. Tell the user.")


def unsigned(message: ModelMessage) -> ModelMessage:
    return replace(message, unsigned=True) if isinstance(message, AssistantMessage) else message
