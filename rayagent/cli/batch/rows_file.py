"""The input of a batch, which is checked whole before any of it runs."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from rayagent.batches.rows import Row, RowChecker
from rayagent.cli.batch.lines import numbered_lines, parse
from rayagent.errors import InvalidInput

_MISTAKES_SHOWN = 5


@contextmanager
def open_rows(source: str) -> Iterator["RowsFile"]:
    """Reads from a copy, so that a pipe can be read again and an edit cannot reach a run."""
    name = "Standard input" if source == "-" else source
    with TemporaryFile() as copy:
        try:
            with sys.stdin.buffer if source == "-" else Path(source).open("rb") as original:
                shutil.copyfileobj(original, copy)
            copy.flush()
        except OSError as error:
            raise InvalidInput(f"{name} cannot be read: {error.strerror}.") from None
        yield RowsFile(copy, name)


class RowsFile:
    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self.name = file, name
        self.count = self._check()

    def __iter__(self) -> Iterator[Row]:
        checker = RowChecker()
        return (checker.check(parse(line)) for _, line in numbered_lines(self._file, self.name))

    def _check(self) -> int:
        checker, mistakes = RowChecker(), []
        for number, line in numbered_lines(self._file, self.name):
            try:
                checker.check(parse(line))
            except InvalidInput as error:
                mistakes.append(f"{self.name}, line {number}: {error.message}")
        if mistakes:
            unshown = len(mistakes) - _MISTAKES_SHOWN
            more = [f"{unshown:,} more lines are wrong."] if unshown > 0 else []
            raise InvalidInput("\n".join([*mistakes[:_MISTAKES_SHOWN], *more, "Nothing was run."]))
        if not checker.count:
            raise InvalidInput(f'{self.name} has no rows. Write one a line: {{"input": "Hello"}}.')
        return checker.count
