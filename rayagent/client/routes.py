"""Where things are in the HTTP API, and the request that carries each command."""

import json
import re
import time
from base64 import b64encode
from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import starmap
from typing import Any, NamedTuple
from urllib.parse import quote

from rayagent.core import commands
from rayagent.core.api import filters, inputs
from rayagent.core.api.filters import Conditions
from rayagent.core.api.views import moment
from rayagent.core.commands import Address
from rayagent.core.digests import digest
from rayagent.core.documents import Document
from rayagent.core.images import Image
from rayagent.workspace import archives

_BYTES = "application/octet-stream"
_YEAR_9999 = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


class Request(NamedTuple):
    method: str
    path: str
    options: dict[str, Any]


def of_agent(agent: str) -> str:
    return f"/v1/agents/{_segment(inputs.identifier(agent, 'name of an agent'))}"


def of_session(address: Address, *rest: str) -> str:
    return "/".join([of_agent(address.agent), "sessions", *map(_segment, [address.session, *rest])])


def listing_parameters(tenant: str | None, given: Conditions) -> dict[str, Any]:
    wanted = filters.checked(None, None, given, time.time())
    times = {"since": wanted.since, "until": wanted.until}
    params: dict[str, Any] = {**given, "tenant": tenant}
    params |= {name: moment(at).isoformat() for name, at in times.items() if at is not None}
    params["metadata"] = json.dumps(dict(values)) if (values := given.get("metadata")) else None
    return {name: value for name, value in params.items() if value is not None}


def request_for(address: Address, command: commands.Command) -> Request:
    def post(*path: str, request_id: str = "", **body: Any) -> Request:
        headers = {"idempotency-key": _as_header(request_id)} if request_id else {}
        if isinstance(command, commands.WithSecrets) and command.secrets:
            body["secrets"] = {each.name: command.keys[each.key_id] for each in command.secrets}
        return Request("POST", of_session(address, *path), {"json": body, "headers": headers})

    match command:
        case commands.Send(purpose="compact"):
            return post("compact", request_id=command.request_id)
        case commands.Send(purpose="regenerate" | "retry"):
            return post(command.purpose, **_turn_options(command))
        case commands.Send():
            return post(
                "turns",
                input=[command.text, *_images(command.images), *map(_document, command.documents)],
                when_busy=command.when_busy,
                context=command.context,
                **_turn_options(command),
            )
        case commands.Import(messages, metadata):
            return post("messages", messages=messages, metadata=metadata)
        case commands.Cancel():
            return post("turns", command.turn, "cancel")
        case commands.Decide(call, approve, by, reason):
            return post("calls", call, "decision", approve=approve, by=by, reason=reason)
        case commands.Respond(call, result, by):
            images = _images(result.images)
            return post("calls", call, "result", result=result.text, images=images, by=by)
        case commands.Settle(call, applied, by, reason):
            return post("calls", call, "settlement", applied=applied, by=by, reason=reason)
        case commands.MoveToBackground(call):
            return post("calls", call, "background")
        case commands.CancelCall(call):
            return post("calls", call, "cancel")
        case commands.Schedule():
            return post(
                "timers",
                request_id=command.request_id,
                input=command.text,
                at=None if command.at is None else _as_date(command.at),
                delay=command.delay,
                cron=command.cron or None,
                timezone=command.timezone or None,
                metadata=command.metadata,
            )
        case commands.Unschedule(timer):
            return Request("DELETE", of_session(address, "timers", timer), {})
        case commands.PutFiles():
            return _upload(address, command)
        case commands.DeleteFile(path):
            return Request("DELETE", of_session(address, "files", path), {})
        case commands.Resume():
            return post("resume")
        case commands.Delete(by=by):
            return Request("DELETE", of_session(address), {"params": {"by": by} if by else {}})
    raise TypeError(f"No route takes a {type(command).__name__}.")


def _upload(address: Address, command: commands.PutFiles) -> Request:
    headers = {"content-type": _BYTES, "rayagent-metadata": json.dumps(command.metadata)}
    (path, first), *others = command.files.items()
    if not others and first.kind is None:
        where, content = of_session(address, "files", path), first.data
    else:
        content = b"".join(starmap(archives.packed, command.files.items())) + archives.END
        where = of_session(address, "archive")
    return Request("PUT", where, {"content": content, "headers": headers})


def _turn_options(command: commands.Send) -> dict[str, Any]:
    return {
        "request_id": command.request_id,
        "metadata": command.metadata,
        "model": command.model and command.model["name"],
        "limits": command.limits,
    }


def _images(images: Iterable[Image]) -> list[dict[str, str]]:
    return [
        {"data": b64encode(each.data).decode(), "url": each.url, "media_type": each.media_type}
        for each in images
    ]


def _document(document: Document) -> dict[str, str]:
    return {"name": document.name, "data": b64encode(document.data).decode()}


def _segment(name: str) -> str:
    # As they are, "." and ".." would be resolved away before the request is sent.
    return quote(name, safe="") if name.strip(".") else "%2E" * len(name)


def _as_date(at: float) -> str:
    # An offset can put a time outside what UTC can write. Its meaning is the same at these bounds.
    return datetime.fromtimestamp(min(max(at, 0), _YEAR_9999), UTC).isoformat()


def _as_header(request_id: str) -> str:
    return request_id if re.fullmatch(r"[!-~]([ -~]*[!-~])?", request_id) else digest(request_id)
