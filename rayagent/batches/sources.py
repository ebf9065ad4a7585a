"""The rows that `Runtime.map` is given, whatever holds them."""

import asyncio
import os
import sys
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

from rayagent.batches import columns as mapping
from rayagent.batches import input_formats
from rayagent.batches.columns import Columns
from rayagent.batches.rows import Row, RowChecker
from rayagent.errors import InvalidInput

if TYPE_CHECKING:
    from ray.data import Dataset

GivenRow = str | Mapping[str, Any]
GivenRows = Union[Iterable[GivenRow], AsyncIterable[GivenRow], "os.PathLike[str]", "Dataset"]


async def checked(rows: Any, columns: Columns | None = None) -> AsyncIterator[Row]:
    """A list is checked whole before its first row is given, and anything else as it is read."""
    columns, checker = mapping.checked(columns), RowChecker()
    is_a_table = isinstance(rows, getattr(sys.modules.get("ray.data"), "Dataset", ()))

    def check(given: object, checker: RowChecker = checker) -> Row:
        if isinstance(given, Row):  # The command line checks a whole file before it begins.
            return given
        number = checker.count + 1
        try:
            if isinstance(given, input_formats.Record):
                return checker.check(given.fields())
            return checker.check(mapping.as_fields(given, columns, is_a_table))
        except InvalidInput as error:
            raise InvalidInput(f"Row {number}: {error.message}", code=error.code) from None

    if is_a_table:
        rows = _of_a_dataset(rows)
    elif isinstance(rows, os.PathLike):
        rows = _of_a_file(Path(rows), columns)
    elif isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable | AsyncIterable):
        raise InvalidInput(
            "rows is a list or an iterator of rows, a Path or a Ray Dataset, not a "
            f"{type(rows).__name__}."
        )
    elif isinstance(rows, Sequence):
        trial = RowChecker()
        for given in rows:
            check(given, trial)
    if isinstance(rows, AsyncIterable):
        async for given in rows:
            yield check(given)
    else:
        for given in rows:
            yield check(given)


def _of_a_file(path: Path, columns: Columns) -> Iterator[input_formats.Record]:
    try:
        with path.open("rb") as file:
            yield from input_formats.records(file, str(path), None, columns)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from None


async def _of_a_dataset(dataset: Any) -> AsyncIterator[dict[str, Any]]:
    batches = iter(dataset.iter_batches(batch_format="pyarrow"))
    while (batch := await asyncio.to_thread(next, batches, None)) is not None:
        for row in batch.to_pylist():
            yield row
