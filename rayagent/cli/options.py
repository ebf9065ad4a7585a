"""The arguments and options that several commands share."""

import sys
from typing import Annotated

import typer

Target = Annotated[
    str,
    typer.Argument(
        metavar="TARGET",
        envvar="RAYAGENT_TARGET",
        help="Where the agent is defined: file.py, file.py:name or module:name.",
    ),
]
TargetOrName = Annotated[
    str,
    typer.Argument(
        metavar="TARGET",
        envvar="RAYAGENT_TARGET",
        help="file.py, file.py:name or module:name. With --url, the name of a served agent.",
    ),
]
Store = Annotated[
    str,
    typer.Option(
        "--store",
        envvar="RAYAGENT_STORE",
        metavar="URL",
        is_eager=True,
        help="A folder, or s3://bucket/prefix, gs://… or az://….",
    ),
]
DEFAULT_STORE = ".rayagent"

Local = Annotated[
    bool,
    typer.Option(
        "--local", envvar="RAYAGENT_LOCAL", is_eager=True, help="Run in this process, without Ray."
    ),
]


def _unless_overruled(context: typer.Context, url: str | None) -> str | None:
    """A typed option beats a variable, or `delete --store` could erase a session on the server.

    Its rivals are eager, so that they have been read by now.
    """
    rival = next((each for each in ("store", "local", "run") if is_typed(context, each)), None)
    if rival and url and is_typed(context, "url"):
        raise typer.BadParameter(f"The server runs and stores its sessions. Leave --{rival} out.")
    return None if rival else url or None


Url = Annotated[
    str | None,
    typer.Option(
        "--url",
        envvar="RAYAGENT_URL",
        metavar="URL",
        callback=_unless_overruled,
        help="Use the sessions of this `rayagent serve`. Its key is read from RAYAGENT_API_KEY.",
    ),
]
ModelName = Annotated[
    str | None,
    typer.Option(
        "--model",
        envvar="RAYAGENT_MODEL",
        metavar="MODEL",
        help="Replaces the agent's model, such as openai:gpt-6.2-sol.",
    ),
]
SessionId = Annotated[
    str | None,
    typer.Option(
        "--session",
        envvar="RAYAGENT_SESSION",
        metavar="ID",
        help="The session to continue or create. A new one unless given.",
    ),
]
StoredSession = Annotated[str, typer.Argument(metavar="SESSION", help="The session's id.")]
AgentName = Annotated[
    str | None,
    typer.Option(
        "--agent", envvar="RAYAGENT_AGENT", metavar="NAME", help="Only this agent's sessions."
    ),
]
Tenant = Annotated[
    str | None,
    typer.Option(
        "--tenant",
        envvar="RAYAGENT_TENANT",
        metavar="NAME",
        help="The tenant whose sessions to use.",
    ),
]
Exclude = Annotated[
    list[str] | None,
    typer.Option(metavar="PATTERN", help="Names or paths not to upload. May be repeated."),
]
Json = Annotated[
    bool, typer.Option("--json", envvar="RAYAGENT_JSON", help="Print JSON, for programs.")
]
By = Annotated[
    str | None,
    typer.Option(
        "--by",
        envvar=["RAYAGENT_BY", "USER"],
        metavar="NAME",
        help="Who is recorded as having done it.",
    ),
]


def is_typed(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"


def is_given(context: typer.Context, name: str) -> bool:
    """Whether the option was typed or is in the environment, even with its default value."""
    source = context.get_parameter_source(name)
    return source is not None and source.name != "DEFAULT"


def flags(**settings: str | bool | None) -> list[str]:
    """Settings as they would be typed again, for a command that we suggest."""
    if settings.get("url"):
        settings = {name: settings.get(name) for name in ("agent", "tenant", "url")}
    words = []
    for name, value in settings.items():
        if value and (name, value) != ("store", DEFAULT_STORE):
            words += [f"--{name}"] if value is True else [f"--{name}", value]
    return words


def text_or_stdin(argument: str) -> str:
    if argument != "-":
        return argument
    # Bytes that are no UTF-8 become surrogates, as they do in an argument, and meet the same check.
    return sys.stdin.buffer.read().decode(errors="surrogateescape")
