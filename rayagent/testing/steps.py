"""What a scripted model can do with one request: answer, call tools, or fail."""

import json
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import orjson

from rayagent.core.messages import Usage
from rayagent.testing.server import Break, Part, Request, Response
from rayagent.testing.streams import Call, event, stream_for

_EVENT_STREAM = {"content-type": "text/event-stream"}
_BYTES_A_TOKEN = 4

Action = Callable[[Request], Response]
Step = str | Call | Action
"""Text to answer with, a lone `call`, or what any other function of this module returns."""


def call(tool: str, /, **arguments: Any) -> Call:
    """A tool call: a step by itself, or one of several inside `say`."""
    # orjson knows dates, UUIDs and dataclasses, but no integer beyond 64 bits.
    text = json.dumps(arguments, ensure_ascii=False, separators=(",", ":"), default=_plain)
    return Call(tool, text)


def say(
    text: str | Call = "",
    *calls: Call,
    reasoning: str = "",
    finish: str | None = None,
    usage: Usage | None = None,
    delay: float = 0,
    hold: threading.Event | None = None,
) -> Action:
    """Stream reasoning and text a word at a time, then the calls.

    `finish` is the finish reason, `stop` or `tool_calls` unless given. `usage` is estimated from
    the sizes unless given. `delay` is the seconds between chunks. With `hold`, the stream pauses
    after its text until the event is set.
    """
    if isinstance(text, Call):
        return say(
            "",
            text,
            *calls,
            reasoning=reasoning,
            finish=finish,
            usage=usage,
            delay=delay,
            hold=hold,
        )
    output = reasoning + text + "".join(each.name + each.arguments for each in calls)

    def parts(request: Request) -> Iterator[Part]:
        stream = stream_for(request)
        yield from stream.start()
        yield from _paced([*stream.reasoning(reasoning), *stream.text(text)], delay)
        if hold:
            yield hold
        for index, each in enumerate(calls):
            yield from _paced(stream.call(index, each), delay)
        spent = usage or Usage(_tokens(len(request.body)), _tokens(len(output)))
        yield stream.end(finish or ("tool_calls" if calls else "stop"), spent)

    return lambda request: Response(parts(request), headers=_EVENT_STREAM)


def truncated(text: str = "", call: Call | None = None) -> Action:
    """Run into the output limit after the text, or halfway through the call's arguments."""
    calls = [Call(call.name, call.arguments[: len(call.arguments) // 2])] if call else []
    return say(text, *calls, finish="length")


def silence() -> Action:
    """Accept the request and never produce a token."""
    return stall("")


def stall(text: str = "") -> Action:
    """Stream the text, then nothing more."""
    return _stream(text, Break.HANG)


def cut(text: str = "") -> Action:
    """Stream the text, then drop the connection."""
    return _stream(text, Break.DROP)


def server_tool_timeout(text: str = "") -> Action:
    """Stream the text, then report that a provider-side tool timed out."""
    message = "Server tool request failed"
    error = {"code": 504, "message": message, "metadata": {"error_type": "timeout"}}
    return _stream(text, event({"error": error}))


def overflow() -> Action:
    """Refuse the prompt as too long for the context window."""
    return http_error(400, "This model's maximum context length is less than the prompt needs.")


def http_error(
    status: int, message: str = "A scripted error.", *, retry_after: float | None = None
) -> Action:
    headers = {"content-type": "application/json"}
    if retry_after is not None:
        headers["retry-after"] = f"{retry_after:g}"
    body = orjson.dumps({"error": {"message": message, "code": status}})
    return raw(body, status=status, headers=headers)


def raw(
    body: str | bytes | Iterable[bytes],
    *,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
) -> Action:
    """Send exactly this body. An iterable is sent an item a chunk, and may be endless."""
    data = body.encode() if isinstance(body, str) else body
    parts = [data] if isinstance(data, bytes) else data
    return lambda request: Response(parts, status, _EVENT_STREAM if headers is None else headers)


def perform(step: Step, request: Request) -> Response:
    return (say(step) if isinstance(step, str | Call) else step)(request)


def _stream(text: str, ending: Part) -> Action:
    def respond(request: Request) -> Response:
        stream = stream_for(request)
        return Response([*stream.start(), *stream.text(text), ending], headers=_EVENT_STREAM)

    return respond


def _paced(chunks: Iterable[bytes], delay: float) -> Iterator[Part]:
    for chunk in chunks:
        yield chunk
        if delay:
            yield delay


def _tokens(size: int) -> int:
    return -(-size // _BYTES_A_TOKEN)


def _plain(value: object) -> Any:
    return orjson.loads(orjson.dumps(value))
