"""The input of a batch, which is checked whole before any of it runs."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from rayagent.batches import input_formats
from rayagent.batches.columns import Columns
from rayagent.batches.rows import Row, RowChecker
from rayagent.errors import InvalidInput

_MISTAKES_SHOWN = 5


@contextmanager
def open_rows(
    source: str, format: input_formats.Format | None = None, columns: Columns | None = None
) -> Iterator["RowsFile"]:
    """Reads from a copy, so that a pipe can be read again and an edit cannot reach a run."""
    name = "Standard input" if source == "-" else source
    with TemporaryFile() as copy:
        try:
            with sys.stdin.buffer if source == "-" else Path(source).open("rb") as original:
                shutil.copyfileobj(original, copy)
            copy.flush()
        except OSError as error:
            raise InvalidInput(f"{name} cannot be read: {error.strerror}.") from None
        yield RowsFile(copy, name, format, columns or {})


class RowsFile:
    def __init__(
        self, file: IO[bytes], name: str, format: input_formats.Format | None, columns: Columns
    ) -> None:
        self.name, self._records = name, partial(input_formats.records, file, name, format, columns)
        self.count = self._check()

    def __iter__(self) -> Iterator[Row]:
        checker = RowChecker()
        return (checker.check(each.fields()) for each in self._records())

    def _check(self) -> int:
        checker, mistakes, wrong = RowChecker(), [], 0
        for record in self._records():
            try:
                checker.check(record.fields())
            except InvalidInput as error:
                wrong += 1
                if wrong <= _MISTAKES_SHOWN:
                    mistakes.append(f"{self.name}, {record.place}: {error.message}")
        if mistakes:
            more = (
                [f"{wrong - len(mistakes):,} more lines are wrong."]
                if wrong > len(mistakes)
                else []
            )
            raise InvalidInput("\n".join([*mistakes, *more, "Nothing was run."]))
        if not checker.count:
            raise InvalidInput(f'{self.name} has no rows. Write one a line: {{"input": "Hello"}}.')
        return checker.count
