"""A stateless OpenAI-compatible streaming mock on loopback.

After a user message it streams one call to add(a=1, b=2). After a tool result it streams 20 text
chunks. The last one is the number of messages received, so a caller can check for lost history.
A conversation that opens with AT_ONCE is spared the delays.
"""

import argparse
import asyncio
import json
import uuid
from typing import Any

from aiohttp import web

TEXT_CHUNKS = 20
JUST_ANSWER = "Answer without a tool."
AT_ONCE = "Answer without delay."


def event(delta: dict[str, Any], finish_reason: str | None = None) -> bytes:
    chunk = {
        "id": "chatcmpl-ID",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": "mock",
        "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}],
    }
    return f"data: {json.dumps(chunk)}\n\n".encode()


FUNCTION = {"name": "add", "arguments": '{"a": 1, "b": 2}'}
CALL = {"index": 0, "id": "call-ID", "type": "function", "function": FUNCTION}
TOOL_CALL = event({"role": "assistant", "tool_calls": [CALL]})
WORDS = [event({"role": "assistant", "content": "word "})]
WORDS += [event({"content": "word "})] * (TEXT_CHUNKS - 2)


def make_app(first_delay: float, chunk_delay: float) -> web.Application:
    async def complete(request: web.Request) -> web.StreamResponse:
        body = await request.json()
        if not body.get("stream"):
            raise web.HTTPBadRequest(text="only streaming is supported")
        messages = body["messages"]
        if messages[-1]["role"] == "tool" or messages[-1]["content"] == JUST_ANSWER:
            chunks, reason = [*WORDS, event({"content": str(len(messages))})], "stop"
        else:
            chunks, reason = [TOOL_CALL], "tool_calls"
        is_hurried = any(each["content"] == AT_ONCE for each in messages[:2])
        unique = b"-" + uuid.uuid4().hex.encode()
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for index, chunk in enumerate(chunks):
            if (delay := chunk_delay if index else first_delay) and not is_hurried:
                await asyncio.sleep(delay)
            await response.write(chunk.replace(b"-ID", unique))
        await response.write_eof(event({}, reason).replace(b"-ID", unique) + b"data: [DONE]\n\n")
        return response

    app = web.Application(client_max_size=64 << 20)
    app.router.add_post("/v1/chat/completions", complete)
    return app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--first-delay", type=float, default=0, help="seconds to first token")
    parser.add_argument("--chunk-delay", type=float, default=0, help="seconds between chunks")
    args = parser.parse_args()
    app = make_app(args.first_delay, args.chunk_delay)
    web.run_app(app, host="127.0.0.1", port=args.port, backlog=4096, access_log=None, print=None)


if __name__ == "__main__":
    main()
