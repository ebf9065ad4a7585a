"""Handles on sessions and turns. Making one does no I/O, and dropping one cancels nothing."""

import math
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from secrets import token_hex
from typing import Any, TypeVar, get_args

from rayagent.backend import Backend
from rayagent.core import commands
from rayagent.core.api import inputs
from rayagent.core.api.events import AnyEvent
from rayagent.core.api.schemas import (
    File,
    FileChange,
    Message,
    SessionStatus,
    Timer,
    TurnState,
)
from rayagent.core.api.trajectories import Trajectory
from rayagent.core.commands import Address, WhenBusy
from rayagent.core.images import Image
from rayagent.core.limits import Limits
from rayagent.core.rules import imported_messages, timers
from rayagent.core.workspace import NewFile, canonical_path, file_content, folder_prefix
from rayagent.errors import InvalidInput
from rayagent.models.model import Model
from rayagent.tools.output import to_result
from rayagent.workspace import transfers
from rayagent.workspace.transfers import LocalPath

Secrets = Mapping[str, str] | None
_WithSecrets = TypeVar("_WithSecrets", bound=commands.WithSecrets)


class Turn:
    """One input, through to its answer."""

    def __init__(self, backend: Backend, address: Address, id: str) -> None:
        self._backend, self._address = backend, address
        self.id = id

    def __repr__(self) -> str:
        return f"Turn({self.id!r}, {self._address})"

    def events(self, after: str | None = None) -> AsyncIterator[AnyEvent]:
        """Its events, from the start or after a cursor, until it ends or waits for a person."""
        return self._backend.turn_events(self._address, self.id, after)

    async def state(self) -> TurnState:
        """As it is now."""
        return await self._backend.turn(self._address, self.id)

    async def wait(self, timeout: float | None = None) -> TurnState:
        """Its state once it ends or waits for a person. Raises TimeoutError; the turn goes on."""
        wait = math.inf if timeout is None else timeout
        state = await self._backend.turn(self._address, self.id, wait)
        if not state.at_rest:
            raise TimeoutError(f"Turn {self.id} is still {state.status} after {timeout:g} s.")
        return state

    async def diff(self) -> list[FileChange]:
        """How the session's files changed while it ran, or have so far."""
        return await self._backend.diff(self._address, self.id)

    async def cancel(self) -> None:
        """Stop it, keeping what it has said. Returns once that is stored; `wait` sees it end."""
        state = await self.state()
        while state.finished_at is None:
            target = state.steered_into or self.id
            await self._backend.submit(self._address, commands.Cancel(target))
            # A steer can be taken into the running turn just before the cancel arrives.
            state = await self.state()
            if (state.steered_into or self.id) == target:
                return


class Session:
    """One durable conversation with an agent. The first input creates it."""

    _variant = ""

    def __init__(self, backend: Backend, agent: str, id: str, *, tenant: str | None = None) -> None:
        self._backend = backend
        self._address = Address(agent, inputs.identifier(id, "session id"), inputs.tenant(tenant))
        self.agent, self.id, self.tenant = agent, id, tenant

    def __repr__(self) -> str:
        return f"Session({self.agent!r}, {self.id!r})"

    async def send(
        self,
        input: inputs.Input,
        *,
        request_id: str | None = None,
        when_busy: WhenBusy = "queue",
        metadata: Mapping[str, Any] | None = None,
        context: Mapping[str, object] | None = None,
        model: Model | str | None = None,
        limits: Limits | None = None,
        secrets: Secrets = None,
    ) -> Turn:
        """Hand over text, an `Image`, a `Document` or a list of those. Returns once it is stored.

        Args:
            request_id: Sending one of the session's last 1,000 again returns its first turn.
            when_busy: Wait in the `queue`, `steer` the running turn at its next step,
                `interrupt` it, or `reject` this input with a Conflict.
            metadata: Stored, and given to tools and hooks. The model never sees it.
            context: Short facts for the model, such as a page's title, shown as inert text.
            model: For this turn alone. A bare name is a model on the agent's own server.
            limits: Those set here replace the agent's, for this turn alone.
            secrets: Given to this turn's tools, hooks and sub-agents, and never stored.
        """
        if when_busy not in get_args(WhenBusy):
            raise InvalidInput("when_busy must be 'queue', 'steer', 'interrupt' or 'reject'.")
        text, images, documents = inputs.content(input)
        command = commands.Send(
            request_id=_request_id(request_id),
            text=text,
            images=images,
            documents=documents,
            variant=self._variant,
            when_busy=when_busy,
            metadata=inputs.metadata(metadata),
            context=inputs.context(context),
        )
        return await self._send(with_secrets(command, secrets), model, limits)

    async def regenerate(
        self,
        *,
        request_id: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        model: Model | str | None = None,
        limits: Limits | None = None,
        secrets: Secrets = None,
    ) -> Turn:
        """Ask again for the last answer. Tool results stand, and the new turn may only read."""
        return await self._again("regenerate", request_id, metadata, model, limits, secrets)

    async def retry(
        self,
        *,
        request_id: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        model: Model | str | None = None,
        limits: Limits | None = None,
        secrets: Secrets = None,
    ) -> Turn:
        """Go on from where the last turn failed, with its metadata. No call of it is made again."""
        return await self._again("retry", request_id, metadata, model, limits, secrets)

    async def import_messages(
        self, messages: Sequence[Any], *, metadata: Mapping[str, Any] | None = None
    ) -> None:
        """Begin with a conversation in OpenAI's message format. Its system messages are left out.

        Importing the same again changes nothing.
        """
        await self._submit(
            commands.Import(imported_messages.checked(messages), inputs.metadata(metadata))
        )

    async def fork(
        self,
        id: str | None = None,
        *,
        turn: str | None = None,
        before: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> "Session":
        """A new session that is this one as it was when a turn ended, by default the last.

        With `before`, the id of a turn or of a message, it is this one as it was before that. It
        has the conversation, the files and the unknown effects, and no timer. Making the same fork
        again returns it as it is.
        """
        if turn is not None and before is not None:
            raise InvalidInput("A fork starts after a turn or before one. Pass turn= or before=.")
        before = None if before is None else inputs.identifier(before, "turn or message id")
        id = token_hex(8) if id is None else id
        fork = Session(self._backend, self.agent, id, tenant=self.tenant)
        turn_id = None if turn is None else inputs.identifier(turn, "turn id")
        await self._backend.fork(
            self._address, turn_id, fork._address, inputs.metadata(metadata), before
        )
        return fork

    async def schedule(
        self,
        input: str,
        *,
        at: datetime | None = None,
        delay: float | None = None,
        cron: str | None = None,
        timezone: str | None = None,
        request_id: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> str:
        """Have text sent `at` a time, after a `delay` in seconds, or on a `cron` schedule.

        Returns the id of the timer. `timezone`, such as "Europe/Paris", applies to `cron` and to
        an `at` that has none.
        """
        text, images, documents = inputs.content(input)
        if images or documents:
            raise InvalidInput("A timer's input is text, without images or documents.")
        command = timers.request(_request_id(request_id), text, at, delay, cron, timezone)
        return await self._submit(replace(command, metadata=inputs.metadata(metadata)))

    async def timers(self) -> list[Timer]:
        """Those that are set, soonest first."""
        return (await self.status()).timers

    async def cancel_timer(self, id: str) -> None:
        """It is no error if the timer has fired or was cancelled."""
        await self._submit(commands.Unschedule(inputs.identifier(id, "timer id")))

    def turn(self, id: str) -> Turn:
        """A handle on one of its turns, such as one that another process sent."""
        return Turn(self._backend, self._address, inputs.identifier(id, "turn id"))

    def events(self, after: str | None = None, *, follow: bool = True) -> AsyncIterator[AnyEvent]:
        """Every event, from the start or after a cursor. Endless, unless `follow` is False."""
        return self._backend.events(self._address, after, follow)

    async def messages(self) -> list[Message]:
        """The full history, whatever has been compacted."""
        return (await self._backend.messages(self._address))[0]

    async def image(self, blob: str) -> Image:
        """An image of a message or an event, by the `blob` that it has there."""
        return await self._backend.image(self._address, inputs.identifier(blob, "blob"))

    async def trajectory(self) -> Trajectory:
        """Its messages and steps, with their token ids if the model has `record_tokens`."""
        return await self._backend.trajectory(self._address)

    async def status(self) -> SessionStatus:
        """What it is doing and waiting for. Asking does not wake it."""
        return await self._backend.status(self._address)

    async def files(self) -> list[File]:
        """The workspace, with any tool output that was too long to show the model."""
        return await self._backend.files(self._address)

    async def file(self, path: str) -> bytes:
        """The content of a file in the workspace."""
        return await self._backend.file(self._address, canonical_path(path))

    async def put_file(
        self, path: str, data: bytes | str, *, metadata: Mapping[str, Any] | None = None
    ) -> None:
        """Store a file in the workspace. If that creates the session, it gets the `metadata`."""
        files = {canonical_path(path): NewFile(file_content(data))}
        await self._submit(commands.PutFiles(files, inputs.metadata(metadata)))

    async def upload_folder(
        self,
        source: LocalPath,
        folder: str = "",
        *,
        exclude: Sequence[str] = (),
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        """Store what is in a local folder, in a `folder` of the workspace or else at its top.

        Other files stay. If it is interrupted, call it again.

        Args:
            exclude: Patterns for names or paths to leave out, such as ".venv" or "*.log".
        """
        async for files in transfers.read(source, folder_prefix(folder), exclude):
            await self._submit(commands.PutFiles(files, inputs.metadata(metadata)))

    async def download_folder(self, target: LocalPath, folder: str = "") -> None:
        """Write the workspace, or a `folder` of it, into a local folder. Other files there stay."""
        await transfers.write(target, self._backend.folder(self._address, folder_prefix(folder)))

    async def delete_file(self, path: str) -> None:
        """It is no error if the workspace has no such file."""
        await self._submit(commands.DeleteFile(canonical_path(path)))

    async def approve(
        self,
        call_id: str,
        *,
        by: str | None = None,
        reason: str | None = None,
        secrets: Secrets = None,
    ) -> None:
        """Let a waiting call run, exactly as it was shown. An answer may bring the turn secrets."""
        command = commands.Decide(_call_id(call_id), True, *_signed(by, reason))
        await self._submit(with_secrets(command, secrets))

    async def deny(
        self,
        call_id: str,
        *,
        by: str | None = None,
        reason: str | None = None,
        secrets: Secrets = None,
    ) -> None:
        """Refuse a waiting call. The model is given the reason."""
        command = commands.Decide(_call_id(call_id), False, *_signed(by, reason))
        await self._submit(with_secrets(command, secrets))

    async def respond(
        self, call_id: str, result: Any, *, by: str | None = None, secrets: Secrets = None
    ) -> None:
        """Give a client-side tool or a deferred job its result: anything a tool may return."""
        command = commands.Respond(_call_id(call_id), to_result(result), inputs.note(by, "by"))
        await self._submit(with_secrets(command, secrets))

    async def settle(
        self,
        call_id: str,
        applied: bool,
        *,
        by: str | None = None,
        reason: str | None = None,
        secrets: Secrets = None,
    ) -> None:
        """Say whether a write with an unknown outcome took effect. The model is told."""
        await self._submit(settlement(call_id, applied, by, reason, secrets))

    async def move_to_background(self, call_id: str) -> None:
        """Let the model carry on without a running call. Its result arrives later, as input."""
        await self._submit(commands.MoveToBackground(_call_id(call_id)))

    async def cancel_call(self, call_id: str) -> None:
        """Stop a call that is in the background, or stop waiting for its outside job."""
        await self._submit(commands.CancelCall(_call_id(call_id)))

    async def compact(self) -> TurnState:
        """Summarize the older messages now. This takes its place in the queue like any turn."""
        command = commands.Send(_request_id(None), purpose="compact")
        return await self.turn(await self._submit(command)).wait()

    async def resume(self, *, secrets: Secrets = None) -> None:
        """Carry on any interrupted work now, giving the active turn the secrets that it lost.

        Without secrets, only a runtime that does not sweep needs this.
        """
        await self._submit(with_secrets(commands.Resume(), secrets))

    async def delete(self, *, by: str | None = None) -> None:
        """Stop the session and erase its contents. Its id can then start a new one."""
        await self._submit(commands.Delete(by=inputs.note(by, "by")))

    async def _again(
        self,
        purpose: commands.Purpose,
        request_id: str | None,
        metadata: Mapping[str, Any] | None,
        model: Model | str | None,
        limits: Limits | None,
        secrets: Secrets,
    ) -> Turn:
        command = commands.Send(
            _request_id(request_id),
            purpose=purpose,
            when_busy="reject",
            metadata=inputs.metadata(metadata),
        )
        return await self._send(with_secrets(command, secrets), model, limits)

    async def _send(
        self, command: commands.Send, model: Model | str | None, limits: Limits | None
    ) -> Turn:
        if not isinstance(limits, Limits | None):
            raise InvalidInput(f"limits is a Limits(...), not a {type(limits).__name__}.")
        if limits:
            command = replace(command, limits=limits.model_dump(exclude_unset=True))
        if model:
            command = self._backend.with_model(self.agent, command, model)
        return self.turn(await self._submit(command))

    async def _submit(self, command: commands.Command) -> str:
        return await self._backend.submit(self._address, command)


def settlement(
    call_id: str, applied: bool, by: str | None, reason: str | None, secrets: Secrets
) -> commands.Settle:
    if not isinstance(applied, bool):
        raise InvalidInput("applied must be True or False.")
    return with_secrets(commands.Settle(_call_id(call_id), applied, *_signed(by, reason)), secrets)


def with_secrets(command: _WithSecrets, secrets: Secrets, by: str | None = None) -> _WithSecrets:
    values = inputs.secrets(secrets)
    new = [commands.Secret(name, token_hex(8), by) for name in values]
    return replace(
        command,
        secrets=(*command.secrets, *new),
        keys=command.keys | {each.key_id: values[each.name] for each in new},
    )


def _call_id(given: str) -> str:
    return inputs.identifier(given, "call id")


def _request_id(given: str | None) -> str:
    """Every input has one, so that the runtime can send it again when an actor dies."""
    return token_hex(16) if given is None else inputs.identifier(given, "request id")


def _signed(by: str | None, reason: str | None) -> tuple[str | None, str | None]:
    return inputs.note(by, "by"), inputs.note(reason, "reason")
