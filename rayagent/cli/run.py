"""`rayagent run`: one turn."""

import secrets
from pathlib import Path
from typing import Annotated

import typer

from rayagent.cli import options
from rayagent.cli.terminal import as_json, note, reserve_stdout
from rayagent.core.api.inputs import Part, content, identifier
from rayagent.core.documents import Document
from rayagent.core.images import Image
from rayagent.errors import Conflict, InvalidInput


def run(
    target: options.TargetOrName,
    input: Annotated[
        str, typer.Argument(metavar="INPUT", help="What to send, or - for standard input.")
    ],
    session_id: options.SessionId = None,
    tenant: options.Tenant = None,
    store: options.Store = options.DEFAULT_STORE,
    model: options.ModelName = None,
    local: options.Local = False,
    url: options.Url = None,
    images: Annotated[
        list[str] | None,
        typer.Option("--image", metavar="FILE|URL", help="A picture to send. May be repeated."),
    ] = None,
    files: Annotated[
        list[str] | None,
        typer.Option("--file", metavar="FILE", help="A document to send. May be repeated."),
    ] = None,
    upload: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER", exists=True, file_okay=False, help="Put its files in the workspace."
        ),
    ] = None,
    exclude: options.Exclude = None,
    json: options.Json = False,
) -> None:
    """Send one input to an agent and stream its answer. Ctrl-C cancels the turn."""
    from rayagent.cli import endings
    from rayagent.cli.chat_target import choose
    from rayagent.cli.conversation import Conversation

    # First, because the agent's file may print as it is imported.
    json_output = reserve_stdout() if json else None
    agent = choose(target, url, store, model, local, tenant)
    parts: list[Part] = [options.text_or_stdin(input), *map(_read_image, images or ())]
    parts += map(_read_document, files or ())
    # Refused now, and not after Ray has started.
    content(parts)
    chosen_id = secrets.token_hex(4) if session_id is None else identifier(session_id, "session id")

    with agent.reach() as thread:
        session = thread.runtime.session(agent.name, chosen_id, tenant=tenant)
        if upload:
            thread.wait(session.upload_folder(upload, exclude=exclude or ()))
        try:
            turn = Conversation(thread, session, quiet=json).send(parts, agent.turn_model)
        except Conflict:
            endings.explain_questions(thread.wait(session.status()), agent.flags)
            raise
        if json_output:
            print(as_json(turn.model_dump(mode="json")), file=json_output, flush=True)
        endings.report(turn)
        endings.explain_questions(thread.wait(session.status()), agent.flags)
        if session_id is None:
            note(f"Continue with --session {session.id}")
    raise typer.Exit(endings.EXIT_STATUS[turn.status])


def _read_image(source: str) -> Image:
    try:
        if source.startswith(("http://", "https://")):
            return Image(url=source)
        return Image(Path(source).read_bytes())
    except OSError as error:
        raise InvalidInput(f"The image {source} cannot be read: {error.strerror}.") from None
    except InvalidInput as error:
        raise InvalidInput(f"{source}: {error.message}") from None


def _read_document(source: str) -> Document:
    try:
        return Document(Path(source).read_bytes(), name=Path(source).name)
    except OSError as error:
        raise InvalidInput(f"The file {source} cannot be read: {error.strerror}.") from None
