"""`--env-file`, which every command takes."""

import os
from functools import cache
from io import StringIO
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand

from rayagent.errors import ConfigError


class WithEnvFile(TyperCommand):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += _options()


@cache
def _options() -> list[Any]:
    """Typer has no other public way to make one than from a command's signature."""
    holder = typer.Typer(add_completion=False)
    option = typer.Option(
        None,
        "--env-file",
        metavar="FILE",
        expose_value=False,
        is_eager=True,  # So that other options find their variables.
        callback=_load,
        help="Set variables from this file, unless they are set already. May be repeated.",
    )

    @holder.command()
    def command(env_file: list[str] | None = option) -> None: ...

    return typer.main.get_command(holder).params


def _load(paths: list[str] | None) -> None:
    for path in reversed(paths or ()):  # A later file wins.
        for name, value in _variables(path).items():
            if value is not None:
                os.environ.setdefault(name, value)


def _variables(path: str) -> dict[str, str | None]:
    from dotenv import dotenv_values, parser

    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"The env file {path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"The env file {path} is not UTF-8. Save it as UTF-8.") from None
    for each in parser.parse_stream(StringIO(text)):
        said = each.original.string
        if each.error or "\0" in said or "=" in (each.key or ""):
            # The line is not quoted, since it may hold a key.
            line = each.original.line + said[: len(said) - len(said.lstrip())].count("\n")
            raise ConfigError(f"Line {line} of {path} cannot be read. Write it as NAME=value.")
    return dotenv_values(stream=StringIO(text))
