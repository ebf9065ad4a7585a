"""Translates a segment's events into stream parts, whether live or read from the journal."""

import logging
from collections.abc import AsyncGenerator, AsyncIterator, Iterator

from rayagent.core.api import events as e
from rayagent.core.api.schemas import Call, Pending
from rayagent.core.messages import Usage
from rayagent.errors import Conflict, RayAgentError
from rayagent.serve.closing import Closing
from rayagent.serve.protocols import stream_parts as p
from rayagent.serve.protocols.segments import Segment

logger = logging.getLogger(__name__)

ANSWER_STEP = "answer"
"""The id of the step that holds the text of a segment that is `answer_only`."""


async def translate(
    segment: Segment, closing: Closing, *, follow: bool = True
) -> AsyncIterator[p.StreamPart]:
    """Ends with `Paused`, `Finished`, `Stuck` or `Broken`, unless it is told not to follow."""
    parts = _Translator(segment).parts(follow)
    try:
        while True:
            async with closing.interrupts():
                part = await anext(parts, None)
            if part is None:
                return
            for each in _answer_only(part) if segment.answer_only else [part]:
                yield each
            if isinstance(part, p.Paused | p.Finished | p.Stuck):
                return
    except RayAgentError as error:
        yield p.Broken(error)
    except Exception:
        logger.exception("A response about the %s broke off.", segment.authorized.address)
        message = "The server failed. Its log has the cause."
        yield p.Broken(RayAgentError(message, code="internal_error"))
    finally:
        await parts.aclose()


def _answer_only(part: p.StreamPart) -> list[p.StreamPart]:
    match part:
        case p.Opened("text") | p.Wrote("text") | p.Closed("text") | p.Retracted():
            return []
        case p.Finished(turn) if part.declined:
            return [p.StepStarted(ANSWER_STEP), p.Declined(turn.output), part]
        case p.Finished(turn) if turn.status == "completed":
            text = p.Opened("text"), p.Wrote("text", turn.output), p.Closed("text")
            return [p.StepStarted(ANSWER_STEP), *text, part]
    return [part]


def needs_operator(segment: Segment, pending: Pending) -> Conflict:
    if pending.kind == "secrets":
        return Conflict(
            f"The {segment.authorized.address} lost its secrets in a restart, and its call to "
            f"{pending.tool} waits for them. POST them to the session's /resume, and the turn "
            "goes on.",
            code="needs_secrets",
        )
    return Conflict(
        f"The {segment.authorized.address} waits for the {pending.kind} of its call to "
        f"{pending.tool} ({pending.call_id}), which this protocol cannot carry. Give it in the "
        "console or through the native API, and the turn goes on.",
        code="needs_operator",
    )


class _Translator:
    def __init__(self, segment: Segment) -> None:
        self._segment = segment
        self._waits = self._steps = 0
        self._spent = Usage()
        self._spent_before = Usage()
        self._attempt: e.ModelStarted | None = None
        self._open: p.Channel | None = None
        self._text = ""
        self._calls: dict[str, Call] = {}
        self._running: set[str] = set()
        self._pending: dict[str, Pending] = {}
        self._asked: set[tuple[str, str]] = set()

    async def parts(self, follow: bool) -> AsyncGenerator[p.StreamPart, None]:
        segment = self._segment
        # Earlier segments are read but not sent: they name the calls that end in this one.
        async for event in segment.turn.events() if follow else segment.events_so_far():
            if event.type == "turn.finished":
                for part in self._finish(event, await self._kept_text()):
                    yield part
                return
            for part in self._on_event(event):
                if self._waits >= segment.after_wait:
                    yield part
            if self._waits == segment.until_wait:
                break
        else:
            if not follow:
                return
        for part in self._pause():
            yield part

    def _on_event(self, event: e.AnyEvent) -> Iterator[p.StreamPart]:
        if getattr(event, "parent_call_id", None) and not isinstance(event, e.InputRequired):
            return  # The calls that a script makes are not shown.
        match event:
            case e.ModelStarted(purpose="reply"):
                self._attempt = event
                yield self._next_step()
            case e.TextDelta() if self._attempt:
                yield from self._write("text", event.text)
            case e.ReasoningDelta() if self._attempt and not self._text:
                yield from self._write("reasoning", event.text)
            case e.ModelRetrying():
                self._spent += event.usage
                if self._attempt:
                    yield from self._end_attempt(None if event.discarded else event.text)
            case e.ContextCompacted():
                self._spent += event.usage
            case e.ModelReplied():
                self._spent += event.usage
                self._calls |= {call.call_id: call for call in event.calls}
                yield from self._end_attempt(event.text)
            case e.ToolStarted() if event.call_id in self._calls:
                yield from self._run(self._calls[event.call_id])
            case e.ToolFinished() if event.call_id in self._calls:
                yield from self._return(self._calls[event.call_id], event.outcome, event.output)
            case e.InputRequired():
                self._pending[event.call_id] = event
                self._asked.add((event.kind, event.call_id))
                yield p.Asked(event)
            case e.InputReceived(kind="secrets"):
                self._pending = {
                    k: each for k, each in self._pending.items() if each.kind != "secrets"
                }
            case e.InputReceived() if event.call_id in self._pending:
                answered = self._pending.pop(event.call_id)
                # A sub-agent's or a script's call ends out of sight, so its answer stands in.
                if answered.call_id not in self._calls and answered.kind != "settlement":
                    outcome = "denied" if event.answer is False else "ok"
                    yield from self._return(answered, outcome, f"The {answered.kind} was given.")
            case e.TurnWaiting():
                self._waits += 1
                if self._waits == self._segment.after_wait:
                    self._spent_before, self._running = self._spent, set()

    def _next_step(self) -> p.StepStarted:
        self._steps += 1
        return p.StepStarted(self._step_id)

    @property
    def _step_id(self) -> str:
        """An AG-UI client sends it back as a message's id, which then tells us the turn."""
        return f"{self._segment.turn_id}.{self._steps}"

    def _write(self, channel: p.Channel, text: str) -> Iterator[p.StreamPart]:
        if not text:
            return
        if self._open != channel:
            yield from self._close()
            self._open = channel
            yield p.Opened(channel)
        if channel == "text":
            self._text += text
        yield p.Wrote(channel, text)

    def _close(self) -> Iterator[p.StreamPart]:
        if self._open:
            yield p.Closed(self._open)
        self._open = None

    def _end_attempt(self, stands: str | None) -> Iterator[p.StreamPart]:
        """Bring what was sent in line with the attempt's final text.

        Deltas are not stored, so this reader may have missed some or all of that text.

        Args:
            stands: That text, or None if it was discarded.
        """
        if stands is None or not stands.startswith(self._text):
            if self._open == "reasoning":
                yield from self._close()
            self._open, self._text = None, ""
            yield p.Retracted()
        yield from self._write("text", (stands or "").removeprefix(self._text))
        yield from self._close()
        self._attempt, self._text = None, ""

    def _run(self, call: Call) -> Iterator[p.StreamPart]:
        if call.call_id not in self._running:
            self._running.add(call.call_id)
            yield p.Called(call, needed_approval=("approval", call.call_id) in self._asked)

    def _return(self, call: Call, outcome: str, output: str) -> Iterator[p.StreamPart]:
        self._pending.pop(call.call_id, None)
        if not (by_client := ("result", call.call_id) in self._asked):
            yield from self._run(call)
        yield p.Returned(call, outcome, output, by_client)

    def _pause(self) -> Iterator[p.StreamPart]:
        pending = list(self._pending.values())
        answerable = [each for each in pending if each.kind in ("approval", "result")]
        if pending and not answerable:
            yield p.Stuck(needs_operator(self._segment, pending[0]))
            return
        # Clients resume once every call of the last step is answered, and the call that holds a
        # sub-agent's is still running. So the sub-agent's gets a step of its own.
        if any(each.call_id not in self._calls for each in answerable):
            yield p.StepStarted(f"{self._step_id}w{self._waits}")
        yield p.Paused(answerable, self._since(self._spent))

    def _finish(self, turn: e.TurnFinished, kept: str) -> Iterator[p.StreamPart]:
        if self._attempt:
            yield from self._end_attempt(kept)
        if turn.stop_reason in ("final_tool", "blocked"):
            yield self._next_step()
            yield from self._end_attempt(turn.output)
        yield p.Finished(turn, self._since(turn.usage))

    async def _kept_text(self) -> str:
        """The text kept from an attempt that was cut off by its turn's end. No event carries it."""
        if self._attempt is None:
            return ""
        authorized = self._segment.authorized
        found, _ = await authorized.caller.messages(
            authorized.address, self._attempt.cursor, limit=1
        )
        ours = (each for each in found if each.turn_id == self._attempt.turn_id)
        return "".join(each.content for each in ours if each.role == "assistant")

    def _since(self, spent: Usage) -> Usage:
        """The tokens of this segment alone. These protocols carry no cost."""
        before = self._spent_before
        return Usage(
            spent.input_tokens - before.input_tokens,
            spent.output_tokens - before.output_tokens,
            spent.cached_tokens - before.cached_tokens,
            spent.reasoning_tokens - before.reasoning_tokens,
            cache_write_tokens=spent.cache_write_tokens - before.cache_write_tokens,
        )
