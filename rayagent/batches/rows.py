"""The rows of a batch: checked, and each given a key that a later run arrives at again."""

import unicodedata
from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from rayagent.core.api import inputs
from rayagent.core.digests import digest
from rayagent.errors import InvalidInput

GivenRow = str | Mapping[str, Any]
GivenRows = Iterable[GivenRow] | AsyncIterable[GivenRow]

MAX_TURNS = 100
_FIELDS = ("id", "input", "turns", "metadata", "context")
_MARKUP, _INVISIBLE = '<>[]{}`*#|~"\\', ("Cc", "Cf", "Cs", "Co")


@dataclass(frozen=True, slots=True)
class Row:
    id: str
    key: str
    """Follows what the row says and not where it stands, so a row that moves keeps its session."""
    turns: Sequence[inputs.Input]
    metadata: dict[str, Any]
    context: dict[str, str]

    def session_in(self, batch: str) -> str:
        return f"{batch}-{self.key}"


class RowChecker:
    """Takes the rows of one batch, in order."""

    def __init__(self) -> None:
        self.count = 0
        self._ids: set[str] = set()
        self._copies: Counter[str] = Counter()

    def check(self, given: object) -> Row:
        self.count += 1
        fields = _fields(given)
        turns, own_id = _turns(fields), _id(fields.get("id"))
        said = [_comparable(turn) for turn in turns]
        metadata = inputs.metadata(fields.get("metadata"))
        context = inputs.context(fields.get("context"))

        id = own_id or str(self.count)
        if id in self._ids:
            raise InvalidInput(
                f"An earlier row has the id {id!r} too. Give each row its own; one without an id "
                "goes by its number."
            )
        self._ids.add(id)
        # Asking the same thing several times is how answers are sampled.
        content = digest(own_id, said, metadata, _comparable_context(fields.get("context") or {}))
        self._copies[content] += 1
        return Row(id, digest(content, self._copies[content]), turns, metadata, context)


async def checked(rows: GivenRows) -> AsyncIterator[Row]:
    """A list is checked whole before its first row is given, and anything else as it is read."""
    if isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable | AsyncIterable):
        raise InvalidInput(f"rows is a list or an iterator of rows, not a {type(rows).__name__}.")
    checker = RowChecker()

    def check(given: GivenRow) -> Row:
        try:
            return checker.check(given)
        except InvalidInput as error:
            raise InvalidInput(f"Row {checker.count}: {error.message}", code=error.code) from None

    if isinstance(rows, AsyncIterable):
        async for given in rows:
            yield check(given)
    else:
        for row in list(map(check, rows)) if isinstance(rows, Sequence) else map(check, rows):
            yield row


def _fields(given: object) -> Mapping[str, Any]:
    if isinstance(given, str):
        return {"input": given}
    if not isinstance(given, Mapping):
        raise InvalidInput('A row is a string, or an object such as {"input": "Hello"}.')
    for name in given:
        if name not in _FIELDS:
            raise InvalidInput(
                f"The field {name!r:.80} is unknown. A row has input or turns, and may have id, "
                "metadata and context. Put your own fields in metadata."
            )
    return given


def _turns(fields: Mapping[str, Any]) -> Sequence[inputs.Input]:
    input, turns = fields.get("input"), fields.get("turns")
    if (input is None) == (turns is None):
        raise InvalidInput("A row needs either input, or turns for several inputs, and not both.")
    if input is not None:
        return [input]
    if not isinstance(turns, list | tuple) or not 0 < len(turns) <= MAX_TURNS:
        raise InvalidInput(f"turns is a list of 1 to {MAX_TURNS} inputs.")
    return list(turns)


def _id(given: object) -> str | None:
    if given is None:
        return None
    return inputs.identifier(str(given) if type(given) is int else given, "row id")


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
