"""The rows of a batch: checked, and each given a key that a later run arrives at again."""

import os
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

from rayagent.batches.disk_dict import DiskDict
from rayagent.core.api import inputs
from rayagent.core.api.content_parts import parts_of
from rayagent.core.digests import digest
from rayagent.core.rules import imported_messages
from rayagent.core.workspace import NewFile, canonical_path, content_digest, file_content
from rayagent.errors import ConfigError, InvalidInput
from rayagent.models.model import SAMPLING, Model

MAX_TURNS = 100
FIELDS = (
    *("id", "input", "turns", "messages", "instructions"),
    *("metadata", "context", "files", "model", "sampling"),
)
SETTINGS = (*SAMPLING, "max_output_tokens", "reasoning_effort")
_MARKUP, _INVISIBLE = '<>[]{}`*#|~"\\', ("Cc", "Cf", "Cs", "Co")


@dataclass(frozen=True, slots=True)
class Row:
    id: str
    key: str
    """Follows what the row says and not where it stands, so a row that moves keeps its session."""
    turns: Sequence[inputs.Input]
    metadata: dict[str, Any]
    context: dict[str, str]
    messages: list[dict[str, Any]] = field(default_factory=list)
    """Those that come before its first input."""
    instructions: str = ""
    files: dict[str, NewFile] | Path = field(default_factory=dict)
    model: Model | None = None
    sampling: dict[str, Any] = field(default_factory=dict)
    has_own_id: bool = False

    def session_in(self, batch: str, sample: int = 0) -> str:
        return f"{batch}-{self.key}_{sample}" if sample else f"{batch}-{self.key}"


def group_of(session: str) -> str:
    """The same for all samples of a row."""
    batch, _, key = session.rpartition("-")
    return f"{batch}-{key.partition('_')[0]}"


class RowChecker:
    """Takes the rows of one batch, in order."""

    def __init__(self) -> None:
        self.count = 0
        self._ids, self._copies = DiskDict(), DiskDict()

    def check(self, given: object) -> Row:
        self.count += 1
        fields = _fields(given)
        instructions, messages, turns = _conversation(fields)
        own_id = _id(fields.get("id"))
        said = [_comparable(turn) for turn in turns]
        metadata = inputs.metadata(fields.get("metadata"))
        context = inputs.context(fields.get("context"))
        files, (model, sampling) = _files(fields.get("files")), _model_settings(fields)

        id = own_id or str(self.count)
        if self._ids.get(id):
            raise InvalidInput(
                f"An earlier row has the id {id!r} too. Give each row its own; one without an id "
                "goes by its number."
            )
        self._ids[id] = "taken"
        content = digest(own_id, said, metadata, _comparable_context(fields.get("context") or {}))
        # A model's address and version are left out, since they may change between two runs.
        more = messages, instructions, _comparable_files(files), model and model.name, sampling
        content = digest(content, more) if any(more) else content
        # Asking the same thing several times is one way to sample answers.
        copy = int(self._copies.get(content) or 0) + 1
        self._copies[content] = str(copy)
        key = digest(content, copy)
        return Row(
            id,
            key,
            turns,
            metadata,
            context,
            messages,
            instructions,
            files,
            model,
            sampling,
            bool(own_id),
        )


def _fields(given: object) -> Mapping[str, Any]:
    if isinstance(given, str):
        return {"input": given}
    if not isinstance(given, Mapping):
        raise InvalidInput('A row is a string, or an object such as {"input": "Hello"}.')
    for name in given:
        if name not in FIELDS:
            raise InvalidInput(
                f"The field {name!r:.80} is unknown. A row has {', '.join(FIELDS)}. Put your own "
                "fields in metadata, or name the input's column, and the others become metadata: "
                "--input-column NAME, or columns={'input': NAME}."
            )
    return given


def _conversation(
    fields: Mapping[str, Any],
) -> tuple[str, list[dict[str, Any]], list[inputs.Input]]:
    """The instructions, the earlier messages and the inputs."""
    input, turns, given = fields.get("input"), fields.get("turns"), fields.get("messages")
    if (input is None) == (turns is None) and not (given and input is None):
        raise InvalidInput("A row needs either input, or turns for several inputs, and not both.")
    if turns is not None and not (isinstance(turns, list | tuple) and 0 < len(turns) <= MAX_TURNS):
        raise InvalidInput(f"turns is a list of 1 to {MAX_TURNS} inputs.")
    messages = imported_messages.checked(given) if given else []
    is_system = [each["role"] in ("system", "developer") for each in messages]
    told = [_text(each) for each, yes in zip(messages, is_system, strict=True) if yes]
    messages = [each for each, yes in zip(messages, is_system, strict=True) if not yes]
    if input is None and turns is None:
        if not messages or messages[-1]["role"] != "user":
            raise InvalidInput(
                "With no input, a row's messages must end with the user's. Move any expected "
                "answer to a column of its own."
            )
        input = _parts(messages.pop())
    if not isinstance(own := fields.get("instructions") or "", str):
        raise InvalidInput("A row's instructions are a string.")
    instructions = inputs.content("\n\n".join(filter(None, [own, *told])), may_be_empty=True).text
    return instructions, messages, list(turns or [input])


def _parts(message: dict[str, Any]) -> list[inputs.Part]:
    return list(parts_of(message.get("content")))


def _text(message: dict[str, Any]) -> str:
    return "\n".join(each for each in _parts(message) if isinstance(each, str))


def _id(given: object) -> str | None:
    if given is None:
        return None
    return inputs.identifier(str(given) if type(given) is int else given, "row id")


def _files(given: object) -> dict[str, NewFile] | Path:
    """A string is never taken for a local path, or a dataset could read the machine's files."""
    if isinstance(given, os.PathLike):
        if not Path(given).is_dir():
            raise InvalidInput(f"A row's files are a folder, and there is none at {given}.")
        return Path(given)
    if not isinstance(given, Mapping | None):
        raise InvalidInput('A row\'s files are paths with their contents, as in {"a.txt": "Hi"}.')
    present = {path: data for path, data in (given or {}).items() if data is not None}
    return {canonical_path(path): NewFile(file_content(data)) for path, data in present.items()}


def _model_settings(fields: Mapping[str, Any]) -> tuple[Model | None, dict[str, Any]]:
    model, sampling = fields.get("model"), fields.get("sampling") or {}
    if not isinstance(sampling, Mapping) or not sampling.keys() <= set(SETTINGS):
        raise InvalidInput(f"A row's sampling is an object with any of {', '.join(SETTINGS)}.")
    try:
        settings = Model("checked", **sampling).to_json() if sampling else {"name": ""}
        model = model if isinstance(model, Model | None) else Model(model)
    except ConfigError as error:
        raise InvalidInput(error.message) from None
    del settings["name"]
    return model, settings


def _comparable_files(files: dict[str, NewFile] | Path) -> object:
    if isinstance(files, Path):
        return str(files)
    return sorted((path, content_digest(each.data)) for path, each in files.items())


def _comparable(turn: inputs.Input) -> list[str]:
    text, images, documents = inputs.content(turn)
    return [
        text,
        *(image.url or sha256(image.data).hexdigest() for image in images),
        *(f"{each.name} {sha256(each.data).hexdigest()}" for each in documents),
    ]


def _comparable_context(context: Mapping[str, object]) -> dict[str, str]:
    """Stored sessions are named after this form, so to change it would run their rows again."""
    return {_plain(key): _plain(value) for key, value in context.items() if value is not None}


def _plain(value: object) -> str:
    text = unicodedata.normalize("NFKC", str(value)[:4080])
    kept = (
        char
        for char in text
        if char.isspace() or not (char in _MARKUP or unicodedata.category(char) in _INVISIBLE)
    )
    return " ".join("".join(kept).split())[:255]
