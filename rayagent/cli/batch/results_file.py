"""The output of a batch: a line a row, which is also how a later run knows what is left.

A line that a crash loses costs nothing, since its row is then answered from the store.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple, TextIO

from pydantic import ValidationError

from rayagent.batches.disk_dict import DiskDict
from rayagent.batches.input_formats import numbered_lines, parse
from rayagent.batches.results import RowResult
from rayagent.batches.rows import Row, group_of
from rayagent.batches.running import batch_name
from rayagent.batches.summary import Summary
from rayagent.cli.batch.rows_file import RowsFile
from rayagent.cli.terminal import as_json
from rayagent.errors import ConfigError, Conflict, InvalidInput

_OPENING = '{"batch": '


class Wanted(NamedTuple):
    """What a result must be to stand."""

    agent: str
    attempts: int
    samples: int
    scorer: str | None


class ResultsFile:
    def __init__(self, path: Path, batch: str, samples: int) -> None:
        self.path, self.batch, self._samples = path, batch, samples
        self.summary = Summary(samples)
        self.most_attempts = 0
        """The most that any failed row in the file has used."""
        self.with_unknown_effects = 0
        self._sessions = DiskDict()

    def has(self, session: str) -> bool:
        return self._sessions.get(session) is not None

    def lacks_any_of(self, row: Row) -> bool:
        return not all(self.has(row.session_in(self.batch, n)) for n in range(self._samples))

    def add(self, result: RowResult) -> None:
        with _writing(self.path), self.path.open("a", encoding="utf-8") as file:
            file.write(f"{as_json(result.model_dump(mode='json'))}\n")
        self.count(result)

    def count(self, result: RowResult) -> None:
        self._sessions[result.session] = result.status
        self.summary.add(result)
        self.with_unknown_effects += bool(result.unknown_effects)
        if result.status == "failed":
            self.most_attempts = max(self.most_attempts, result.attempts)


@contextmanager
def open_results(
    path: Path, rows: RowsFile, name: str | None, wanted: Wanted
) -> Iterator[ResultsFile]:
    """Lock the file, and leave in it only the results that stand."""
    with ExitStack() as held:
        with _writing(path):
            if path.exists() and not path.is_file():
                raise InvalidInput(f"{path} is not a plain file. Name one with --output.")
            label = held.enter_context(_locked_label(path))
            results = ResultsFile(path, _settle_name(path, label, name), wanted.samples)
            _keep_what_stands(results, rows, wanted)
        yield results


@contextmanager
def _locked_label(path: Path) -> Iterator[TextIO]:
    """Beside the output, it holds the batch's name from before there is a result to say it."""
    with Path(f"{path.resolve()}.batch").open("a+", encoding="utf-8") as label:
        try:
            fcntl.flock(label, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Conflict(
                f"Another batch is writing {path}. Wait for it, or choose another --output."
            ) from None
        yield label


def _settle_name(path: Path, label: TextIO, given: str | None) -> str:
    label.seek(0)
    labelled, earlier = label.read().strip() or None, None
    # Whoever deletes the output wants new answers.
    if path.exists():
        earlier = next((result.batch for _, _, result in _read(path)), labelled)
    name = batch_name(earlier if given is None else given)
    if name != labelled:
        label.truncate(0)
        print(name, file=label, flush=True)
        os.fsync(label.fileno())
    path.touch()
    return name


def _keep_what_stands(results: ResultsFile, rows: RowsFile, wanted: Wanted) -> None:
    path, groups = results.path.resolve(), DiskDict()
    for row in rows:
        groups[row.id] = row.session_in(results.batch)
    draft = Path(f"{path}.new")
    try:
        with draft.open("w", encoding="utf-8") as file:
            for place, line, result in _read(results.path):
                if (result.batch, result.agent) != (results.batch, wanted.agent):
                    raise Conflict(
                        f"{place} is from the batch {result.batch!r} of the agent "
                        f"{result.agent!r}. Choose another --output."
                    )
                if groups.get(result.id) != group_of(result.session):
                    raise Conflict(
                        f"{place} answers row {result.id!r}, which has since been changed, moved "
                        f"or removed in {rows.name}. Undo that, or give another --output with "
                        f"--name {results.batch}, which runs only the new and changed rows."
                    )
                if result.sample >= wanted.samples:
                    raise Conflict(
                        f"{place} is from a run with more samples. Give --samples as it had them, "
                        "or another --output."
                    )
                if _is_final(result, wanted) and not results.has(result.session):
                    print(line.strip(), file=file)
                    results.count(result)
        shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _is_final(result: RowResult, wanted: Wanted) -> bool:
    if result.status == "failed":
        return result.attempts >= wanted.attempts
    if result.status == "completed" and wanted.scorer:
        return result.scorer == wanted.scorer and result.score is not None
    return result.status != "waiting"


def _read(path: Path) -> Iterator[tuple[str, str, RowResult]]:
    with path.open("rb") as file:
        for number, line in numbered_lines(file, str(path)):
            place = f"{path}, line {number}"
            try:
                yield place, line, RowResult.model_validate(parse(line))
            except (InvalidInput, ValidationError):
                if not _is_torn(line):
                    raise InvalidInput(
                        f"{place} is not the result of a batch. Remove that line, or choose "
                        "another --output."
                    ) from None


def _is_torn(line: str) -> bool:
    """Whether a crash cut it short. A power cut can leave zeros in place of what was lost."""
    return not line.endswith("\n") and _OPENING.startswith(line.rstrip("\0")[: len(_OPENING)])


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(
            f"{path} cannot be written: {error.strerror}. Mend that and run the command again, "
            "or choose another --output."
        ) from None
