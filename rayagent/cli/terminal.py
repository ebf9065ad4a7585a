"""Writing to a terminal. Text from users, models and tools is data, and must stay text."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TextIO

from rich.console import Console
from rich.text import Text

from rayagent.core.text import UNUSUAL, inert
from rayagent.errors import RayAgentError

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def one_line(text: str, width: int = 160) -> str:
    line = inert(" ".join(text.split()))
    return line if len(line) <= width else f"{line[: width - 1]}…"


def as_json(value: object) -> str:
    """Exact and on one line, with nothing in it that a terminal would hide or obey."""
    return UNUSUAL.sub(
        lambda match: match[0] if match[0].isprintable() else json.dumps(match[0])[1:-1],
        json.dumps(value, ensure_ascii=False),
    )


def note(text: str, style: str = "dim") -> None:
    """A remark on standard error, which leaves standard output to the answer."""
    err.print(Text(inert(text), style))


def complain(message: str) -> None:
    err.print(Text.assemble(("Error: ", "bold red"), inert(message)))


def reserve_stdout() -> TextIO:
    """Standard output, for the caller alone. What anything else prints goes to standard error."""
    reserved = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return reserved


@contextmanager
def progress(message: str) -> Iterator[None]:
    """A spinner while the block runs, or one plain line if standard error is no terminal."""
    if err.is_terminal:
        with err.status(Text(message, "dim")):
            yield
    else:
        note(message)
        yield


@contextmanager
def counter(what: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """A progress bar on a terminal. Call what this gives with each further amount."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = what, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:
        yield partial(bar.advance, bar.add_task(what, total=total))


@contextmanager
def errors_reported() -> Iterator[None]:
    """An expected failure is one message and exit status 1. A bug keeps its traceback."""
    try:
        yield
    except RayAgentError as error:
        complain(error.message)
        sys.exit(1)
