"""The `rayagent` executable and its commands."""

from importlib.metadata import version
from typing import Annotated

import typer

from rayagent.cli import sessions
from rayagent.cli.batch import batch
from rayagent.cli.chat import chat
from rayagent.cli.demo import demo
from rayagent.cli.doctor import doctor
from rayagent.cli.env_file import WithEnvFile
from rayagent.cli.run import run
from rayagent.cli.serve import serve
from rayagent.cli.terminal import errors_reported

app = typer.Typer(
    name="rayagent", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
for command in (demo, run, chat, batch, serve, doctor):
    app.command(cls=WithEnvFile)(command)
app.add_typer(sessions.app, name="sessions")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"rayagent {version('rayagent')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Run LLM agents as durable sessions on Ray."""


def main() -> None:
    with errors_reported():
        app(prog_name="rayagent")
