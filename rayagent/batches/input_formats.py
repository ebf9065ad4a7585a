"""The records of a file, one at a time: JSON Lines, a JSON array, CSV, TSV or Parquet."""

import csv
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from itertools import islice, zip_longest
from pathlib import PurePath
from typing import IO, Any, Literal, NamedTuple, TextIO

from rayagent.batches import columns as mapping
from rayagent.batches.columns import Columns
from rayagent.core.api.inputs import MAX_TEXT_BYTES
from rayagent.errors import ConfigError, InvalidInput

Format = Literal["json", "csv", "parquet"]

_BY_SUFFIX: dict[str, Format] = {".csv": "csv", ".tsv": "csv", ".tab": "csv", ".parquet": "parquet"}
_SEPARATORS = (",", "\t", ";", "|")
_ROWS_ABOVE_THE_HEADER = 10
_AT_ONCE = 256


class Record(NamedTuple):
    place: str
    """Such as "line 7"."""
    fields: Callable[[], object]
    """Raises `InvalidInput` if this one is bad. The next can still be read."""


def records(
    file: IO[bytes], name: str, format: Format | None, columns: Columns
) -> Iterator[Record]:
    start = os.pread(file.fileno(), 4096, 0)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise InvalidInput(f"{name} is a workbook or is compressed. Save it as CSV, or unpack it.")
    format = format or _BY_SUFFIX.get(PurePath(name).suffix.lower())
    if format == "parquet" or (start.startswith(b"PAR1") and not format):
        return _parquet(file, name, columns)
    return _csv(file, name, columns) if format == "csv" else _json(file, name, columns)


def numbered_lines(file: IO[bytes], name: str) -> Iterator[tuple[int, str]]:
    """Those that are not blank."""
    with _as_text(file, name) as text:
        yield from ((number, line) for number, line in enumerate(text, 1) if line.strip())


def parse(line: str) -> object:
    try:
        # As bytes, it may open with a byte-order mark, as at the seam of files that were joined.
        return json.loads(line.rstrip().encode())
    except UnicodeError:
        raise _not_utf8() from None
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
    except (ValueError, RecursionError):
        cause = "A number is too long, or the nesting too deep"
    raise InvalidInput(
        f'This is not JSON. {cause}. Put each row on one line, as in {{"input": "Hello"}}, or say '
        "--input-format csv."
    )


def pyarrow() -> Any:
    if find_spec("pyarrow") is None:
        raise ConfigError("Parquet and Ray Data need pyarrow: pip install 'rayagent[data]'")
    import pyarrow.parquet

    return pyarrow


@contextmanager
def _as_text(file: IO[bytes], name: str, newline: str | None = None) -> Iterator[TextIO]:
    """Bad bytes become surrogates, so that their line can be named."""
    descriptor = file.fileno()
    encoding = json.detect_encoding(os.pread(descriptor, 4, 0))
    options: Any = {"encoding": encoding, "errors": "surrogateescape", "newline": newline}
    try:
        with os.fdopen(descriptor, closefd=False, **options) as text:
            text.seek(0)
            yield text
    except UnicodeError:
        raise InvalidInput(f"{name} is not text. Save it in UTF-8.") from None


def _not_utf8() -> InvalidInput:
    return InvalidInput('This is not UTF-8. Save the file in that encoding ("CSV UTF-8" in Excel).')


def _json(file: IO[bytes], name: str, columns: Columns) -> Iterator[Record]:
    def fields(line: str) -> object:
        return mapping.as_fields(parse(line), columns, is_a_table=False)

    with _as_text(file, name) as text:
        start = text.read(4096).lstrip()
    # A row is never a list, so a file that begins with one is an array of rows.
    if start.startswith("[") and not start[1:].lstrip().startswith("["):
        yield from _json_array(file, name, columns)
        return
    heading = start.partition("\n")[0].strip()
    if mapping.find(f'"{columns.get("input", "input")}"', [heading]):
        raise InvalidInput(f"{name} begins with the heading {heading}. Say --input-format csv.")
    for number, line in numbered_lines(file, name):
        yield Record(f"line {number}", partial(fields, line))


def _json_array(file: IO[bytes], name: str, columns: Columns) -> Iterator[Record]:
    import ijson

    class Utf8:
        def read(self, size: int) -> bytes:
            return text.read(size).encode()

    number = 0
    with _as_text(file, name) as text:
        try:
            for number, item in enumerate(ijson.items(Utf8(), "item", use_float=True), 1):
                yield Record(f"row {number}", partial(mapping.as_fields, item, columns, False))
        except ijson.JSONError as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise InvalidInput(f"{name}, after row {number}: This is not JSON ({cause}).") from None


def _csv(file: IO[bytes], name: str, columns: Columns) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT_BYTES))
    with _as_text(file, name, newline="") as text:
        separator, above, is_spaced = _layout(text, name, columns)
        text.seek(0)
        lines, number = islice(text, above, None), 0
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=is_spaced, strict=True)
        try:
            header = [each.strip() for each in next(reader)]
            if twice := [each for each in header if each and header.count(each) > 1]:
                raise InvalidInput(f"{name} has two columns named {twice[0]!r:.60}. Rename one.")
            number = reader.line_num
            for cells in reader:
                place, number = f"line {above + number + 1}", reader.line_num
                # Files that were joined repeat their header. A single word may well be an input.
                is_a_header = len(header) > 1 and [each.strip() for each in cells] == header
                if any(map(str.strip, cells)) and not is_a_header:
                    yield Record(place, partial(_cells_as_fields, header, cells, columns))
        except csv.Error as error:
            raise InvalidInput(
                f"{name}, line {above + number + 1}: This is not CSV ({error}). A quote inside a "
                "quoted cell is written twice."
            ) from None


def _layout(text: TextIO, name: str, columns: Columns) -> tuple[str, int, bool]:
    """The separator, how many lines come before the header, and whether spaces follow separators.

    The header is found by its input. A title above it is narrower: a line that is as wide is the
    true header, and the match only a cell that happens to have that name.
    """
    wanted = [columns[each] for each in mapping.INPUTS if each in columns] or ["input"]
    lines = list(islice(text, _ROWS_ABOVE_THE_HEADER + 1))
    splits = [
        (above, separator, next(csv.reader([line.rstrip("\r\n")], delimiter=separator), []))
        for above, line in enumerate(lines)
        for separator in _SEPARATORS
    ]
    for above, separator, cells in splits:
        before = (each for n, _, each in splits if n < above and not lines[n].startswith("sep="))
        widest_before = max((_width(each) for each in before), default=0)
        if mapping.find(wanted[0], cells) and widest_before < _width(cells):
            is_tsv = len(cells) == 1 and name.lower().endswith((".tsv", ".tab"))
            is_spaced = len(cells) > 1 and all(each.startswith(" ") for each in cells[1:])
            return "\t" if is_tsv else separator, above, is_spaced
    if not (filled := [cells for _, _, cells in splits if any(cells)]):
        raise InvalidInput(f"{name} has no rows.")
    widest = max(filled[: len(_SEPARATORS)], key=len)
    raise InvalidInput(f"{name}: {mapping.no_column(wanted[0], widest).message}")


def _width(cells: list[str]) -> int:
    return sum(bool(each.strip()) for each in cells)


def _cells_as_fields(header: list[str], cells: list[str], columns: Columns) -> object:
    try:
        "".join(cells).encode()
    except UnicodeError:
        raise _not_utf8() from None
    pairs = list(zip_longest(header, cells, fillvalue=""))
    if any(cell.strip() for cell in cells[len(header) :]):
        raise InvalidInput(
            f"It has {len(cells)} cells, and the header has {len(header)}. Put a cell that holds "
            "the separator in quotes."
        )
    named = {name or f"column {n}": cell for n, (name, cell) in enumerate(pairs, 1) if name or cell}
    return mapping.as_fields(named, columns, is_a_table=True)


def _parquet(file: IO[bytes], name: str, columns: Columns) -> Iterator[Record]:
    arrow = pyarrow()
    try:
        table = arrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        batches = table.iter_batches(_AT_ONCE, use_threads=False)
        for number, item in enumerate((row for each in batches for row in each.to_pylist()), 1):
            yield Record(f"row {number}", partial(mapping.as_fields, item, columns, True))
    except (arrow.ArrowException, OSError) as error:
        raise InvalidInput(f"{name} cannot be read as Parquet: {error}") from None
