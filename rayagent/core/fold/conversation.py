"""Changes to the queue and to the live context."""

from collections.abc import Iterable
from dataclasses import replace

from rayagent.core import milestones as m
from rayagent.core.documents import split, user_message
from rayagent.core.messages import AssistantMessage, DocumentRef, ModelMessage, UserMessage
from rayagent.core.repairs import Repair, marked
from rayagent.core.state import Input, State
from rayagent.core.token_estimates import message_tokens
from rayagent.core.turn_context import preamble

_FROM_A_TIMER = "[A timer that was set earlier sends this. The user may not be present.]\n\n"


def enqueue(state: State, new: Input) -> None:
    state.inputs = new.number
    state.remember_request(new.accepted.request, new.id)
    state.queue.append(new)
    # Stable, so each kind keeps its order: interruptions, then steers, then the rest.
    state.queue.sort(key=lambda each: (not each.accepted.urgent, not each.accepted.steers))


def dequeue(state: State, input_id: str) -> Input:
    found = next(each for each in state.queue if each.id == input_id)
    state.queue.remove(found)
    return found


def admit(state: State, accepted: m.InputAccepted) -> None:
    """Add an input to the conversation."""
    if accepted.purpose != "answer":
        return
    if (failed := state.failed) and (failed.text, failed.images, failed.documents) == (
        accepted.text,
        accepted.images,
        accepted.documents,
    ):
        _mark_as_resent(state, user_message(accepted.text, accepted.images, accepted.documents))
    lead = _FROM_A_TIMER if accepted.timer else preamble(accepted.context, state.context)
    append(state, user_message(lead + accepted.text, accepted.images, accepted.documents))
    state.files |= as_files(accepted.documents)
    state.context = accepted.context or state.context


def add_imported(state: State, messages: Iterable[ModelMessage]) -> None:
    for each in messages:
        if isinstance(each, UserMessage):
            images, documents = split(each.images)
            state.files |= as_files(documents)
            each = user_message(each.text, images, documents)
        append(state, each)


def as_files(documents: Iterable[DocumentRef]) -> dict[str, m.FileWritten]:
    return {each.name: m.FileWritten(each.name, each.blob, each.size) for each in documents}


def drop(state: State, input_id: str) -> None:
    """Remove a queued input. If it is a background call's result, the model gets it as a note."""
    dropped = dequeue(state, input_id)
    if dropped.accepted.call:
        state.notices.append(dropped.accepted.text)
    if dropped.applied_write:
        state.writes_in_notices[dropped.accepted.text] = dropped.applied_write


def append(state: State, message: ModelMessage) -> None:
    state.messages.append(message)
    state.estimated_tokens += message_tokens(message)


def replace_all(state: State, messages: Iterable[ModelMessage]) -> None:
    state.messages = list(messages)
    state.estimated_tokens = sum(map(message_tokens, state.messages))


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
        if write.is_unsettled and write.warned_after is None:
            what = f"Your call to {write.effect.tool} has an unknown outcome"
            state.notices.append(f"{what}: it may have taken effect. Tell the user.")


def unsigned(message: ModelMessage) -> ModelMessage:
    return replace(message, unsigned=True) if isinstance(message, AssistantMessage) else message


def _mark_as_resent(state: State, again: UserMessage) -> None:
    """Only if the model made nothing of the first copy.

    That stays in the list, because stored summaries and repairs refer to messages by index.
    """
    for index in reversed(range(len(state.messages))):
        if not isinstance(earlier := state.messages[index], UserMessage):
            return
        if earlier.text.endswith(again.text) and earlier.images == again.images:
            state.messages[index] = replace(earlier, resent=True)
            return
