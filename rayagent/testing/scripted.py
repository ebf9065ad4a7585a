"""The scripted model: which step answers a request, and which requests it refuses."""

from collections import deque
from collections.abc import Callable
from typing import Any, Self

import orjson

from rayagent.errors import ConfigError
from rayagent.models.model import Model
from rayagent.testing.server import Request, Response, Server
from rayagent.testing.steps import Step, http_error, perform, raw

_SCRIPT_FAILED = 422
"""A status that no client retries, and that is not mistaken for a refused history."""


class ScriptedModel:
    """A model server on loopback that answers each request with the next step, in its protocol.

    Requests beyond the steps go to `respond`, which runs on the server's only thread and must not
    block. `context_window` and `max_output_tokens` are listed in its catalog, but not enforced.
    """

    def __init__(
        self,
        *steps: Step,
        respond: Callable[[Request], Step] | None = None,
        context_window: int | None = None,
        max_output_tokens: int | None = None,
    ) -> None:
        self.requests: list[Request] = []
        """Every model call so far, the rejected ones too."""
        self.rejected: list[str] = []
        """Why each malformed history got its 400. Such a request uses up no step."""
        self._steps = deque(steps)
        self._respond = respond
        self._limits = {"context_window": context_window, "max_output_tokens": max_output_tokens}
        self._names = ["scripted"]
        self._server: Server | None = None

    def __enter__(self) -> Self:
        self._server = Server(self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._server:
            self._server.stop()

    @property
    def url(self) -> str:
        """The base URL, which ends in `/v1`."""
        if not self._server:
            raise ConfigError("The scripted model has not started. Use it in a `with` block.")
        return f"http://127.0.0.1:{self._server.port}/v1"

    def model(self, name: str = "scripted", **settings: Any) -> Model:
        """A `Model` that calls this server, with any other settings."""
        if name not in self._names:
            self._names.append(name)
        return Model(name, **{"base_url": self.url, **settings})

    def add(self, *steps: Step) -> None:
        self._steps.extend(steps)

    def _handle(self, request: Request) -> Response:
        try:
            return perform(self._choose(request), request)
        except Exception as error:
            return http_error(_SCRIPT_FAILED, f"The script raised {error!r}.")(request)

    def _choose(self, request: Request) -> Step:
        if request.method == "GET":
            is_catalog = request.path.partition("?")[0] == "/v1/models"
            return self._catalog() if is_catalog else http_error(404, "Not found.")
        self.requests.append(request)
        if request.protocol != "messages" and (flaw := _flaw(request.messages)):
            self.rejected.append(flaw)
            return http_error(400, flaw)
        if self._steps:
            return self._steps.popleft()
        if self._respond:
            return self._respond(request)
        return http_error(
            _SCRIPT_FAILED,
            f"The script has run out: there is no step for request {len(self.requests)}. "
            "Give ScriptedModel more steps, or a respond function.",
        )

    def _catalog(self) -> Step:
        entries = [{"id": name, "object": "model", **self._limits} for name in self._names]
        body = orjson.dumps({"object": "list", "data": entries})
        return raw(body, headers={"content-type": "application/json"})


def _flaw(messages: list[dict[str, Any]]) -> str | None:
    """Why a strict provider would refuse this history."""
    if not messages:
        return "messages must not be empty."
    unanswered: list[str] = []
    for position, message in enumerate(messages):
        if message["role"] == "tool":
            if message.get("tool_call_id") not in unanswered:
                return f"messages[{position}] is a tool result that answers no open tool call."
            unanswered.remove(message["tool_call_id"])
        elif unanswered:
            break
        else:
            unanswered = [call["id"] for call in message.get("tool_calls") or ()]
    if unanswered:
        return f"Tool calls must be followed by tool messages; none for {', '.join(unanswered)}."
    if messages[-1]["role"] == "assistant":
        return "The conversation must not end with an assistant message."
    return None
